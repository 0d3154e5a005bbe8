"""Readers of the formats in which people keep labelled data."""
