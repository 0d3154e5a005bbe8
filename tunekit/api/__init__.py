"""The public functions and their results, with a module for each command."""
