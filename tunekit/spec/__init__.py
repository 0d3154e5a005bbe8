"""Turns YAML, as people type it, into a typed spec and its search space."""
