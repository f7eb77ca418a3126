"""A MONAI Label app for any model. `app`, `tasks` and `server` import MONAI Label, and run only in its environment."""
