"""Readers of the formats in which people keep labelled data.

`reader` defines what a reader is, `listing` what it gives, and `registry` chooses one for a folder.
"""
