"""Runs jobs on Ray Tune.

No other package imports Ray, and only `compat` touches what Ray does not document.
"""
