"""Samplers choose the configuration of each new trial."""
