"""Searches whose folder is on object storage, or was copied from there."""
