"""Decides the next job, as plain logic over the ledger's state.

An Optuna sampler chooses which configuration to try, a scheduler chooses how far each trial trains,
and the confirmation trains the best trials again on fresh seeds.
"""
