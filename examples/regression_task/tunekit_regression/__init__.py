"""Image regression as a tunekit task. The data is a CSV with the columns `path` and `value`."""
