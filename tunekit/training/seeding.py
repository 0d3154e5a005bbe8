"""Seed the global random generators.

The loop seeds each epoch, so a resumed run equals an uninterrupted one with no state to save.
"""

import random
import sys

import numpy as np


def seed_everything(*entropy: int, rank: int = 0) -> None:
    """Seed Python's and NumPy's global generators, and torch's if it is in use."""
    seed = int(np.random.SeedSequence([len(entropy), *entropy]).generate_state(rank + 1)[rank])
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
