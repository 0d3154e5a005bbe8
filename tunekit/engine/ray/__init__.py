"""Runs jobs on Ray Tune.

Besides the adapter for Tune's code, no other package imports Ray. Only `compat` touches what Ray
does not document.
"""
