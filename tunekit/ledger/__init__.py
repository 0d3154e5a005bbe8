"""The record of a search: its events, the state that they add up to, and their folder."""
