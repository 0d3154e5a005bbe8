"""Runs jobs on Ray Tune.

Besides the adapter for Tune's code, no other package imports Ray,
and only `compat` touches what Ray does not document.
"""
