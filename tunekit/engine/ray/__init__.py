"""Runs jobs on Ray Tune. No other package imports Ray."""
