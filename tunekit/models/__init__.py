"""Backbones, the freezing of their layers, and the cache of their features."""
