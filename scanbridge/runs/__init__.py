"""Running a method's stages as MONAI workflows, and the folders that they leave."""
