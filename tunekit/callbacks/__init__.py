"""Callbacks by which a framework's own loop reports to a search. Each needs its library.

They work in a function and in a command's script alike, and do nothing outside a search.
"""
