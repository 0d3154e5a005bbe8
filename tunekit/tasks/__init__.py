"""The tasks: what they share in `base`, which there are in `registry`, and a package for each."""
