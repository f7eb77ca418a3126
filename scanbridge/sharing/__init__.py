"""Finding, opening and exporting models. Of a model, only its data is ever read: never its configs."""
