"""From YAML as people type it to a typed spec and its search space."""
