"""Baal scores a pool with the network that it is given, at the fastest of its settings.

It runs in an environment of its own: python scoring_with_baal.py FILE PASSES
FILE holds the network, the normalised images, and probabilities for the heuristics, whose scores
are written beside it.
"""

import copy
import json
import sys
import timeit
from itertools import product

import numpy as np
import torch
from baal.active import heuristics
from baal.bayesian.caching_utils import MCCachingModule
from baal.bayesian.dropout import MCDropoutModule
from baal.modelwrapper import ModelWrapper, TrainingArgs
from torch.utils.data import TensorDataset

TRIED_IMAGES = 1024


def milliseconds(network, images, passes, batch_size, layout, repeat):
    """Return the time for each image. Baal's cache only works where passes are looped."""
    model = MCCachingModule(MCDropoutModule(copy.deepcopy(network).to(memory_format=layout)))
    settings = TrainingArgs(batch_size=batch_size, workers=0, replicate_in_memory=False)
    wrapper, pool = ModelWrapper(model, settings), TensorDataset(images)

    def score():
        predictions = wrapper.predict_on_dataset_generator(pool, passes, verbose=False)
        heuristics.BALD().get_uncertainties_generator(predictions)

    return min(timeit.repeat(score, number=1, repeat=repeat)) / len(images) * 1e3


def scores_of(probabilities):
    """Turned so that they compare: Baal ranks the last two from the lowest."""
    return {
        "bald": heuristics.BALD().get_uncertainties(probabilities),
        "entropy": heuristics.Entropy().get_uncertainties(probabilities),
        "variance": heuristics.Variance().get_uncertainties(probabilities),
        "margin": 1 - heuristics.Margin().get_uncertainties(probabilities),
        "least_confidence": 1 - heuristics.Certainty().get_uncertainties(probabilities),
        "batch_bald": heuristics.BatchBALD(2).get_ranks(probabilities)[0][:3],
    }


def main(file, passes):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network, images, probabilities = torch.load(file, weights_only=False)
    np.savez(f"{file}.npz", **scores_of(probabilities.permute(1, 2, 0).numpy()))
    settings = product([16, 32, 64, 128, 256], [torch.contiguous_format, torch.channels_last])
    best = min(settings, key=lambda s: milliseconds(network, images[:TRIED_IMAGES], passes, *s, 1))
    print(json.dumps({"ms": milliseconds(network, images, passes, *best, 3), "with": str(best)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
