"""Runs jobs: on Ray, or one at a time in a child process."""
