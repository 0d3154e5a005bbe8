"""Searches whose folder is on object storage, or was copied from there.

A driver takes the `lease` and works in a local copy. A `replica` sends its changes as `versions`
and `checkpoints`, and a `manifest` says which of those are the search. Other packages use all this
through `folders`.
"""
