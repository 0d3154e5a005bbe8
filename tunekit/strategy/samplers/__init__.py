"""The Optuna samplers that choose the configuration of each new trial."""

from tunekit.strategy.samplers.expected_improvement import ExpectedImprovementSampler

__all__ = ["ExpectedImprovementSampler"]
