"""A built-in task's trainer in this process, as a trial has it."""

import torch

from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.driver.specs import fit_defaults, prepare, read_spec


def trial_of(source, overrides, data):
    """What `build` needs, as plain data."""
    spec = fit_defaults(read_spec(source, overrides, data))
    prepared = prepare(spec)
    context = Context(epochs=prepared.epochs, cache=cache_folder(), settings=prepared.settings)
    return prepared.trainer, spec.space.baseline(), context


def build(trainer, params, context):
    torch.set_num_threads(1)
    return trainer.load()(params, context)
