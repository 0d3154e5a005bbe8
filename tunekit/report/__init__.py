"""The HTML report of a search, and other plots."""
