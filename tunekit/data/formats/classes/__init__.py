"""The readers of a class, or of tags, for each image."""
