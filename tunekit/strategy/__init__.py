"""Decides the next job, as plain logic over the ledger's state."""
