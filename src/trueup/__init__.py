"""Turn a model or a coding agent into a typed function that can be replayed."""
