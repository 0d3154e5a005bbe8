"""Mirrors the ledger into MLflow, from a process of its own, so that it never holds up a search."""
