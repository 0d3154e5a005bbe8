"""The scores of predicted values against true ones."""

import numpy as np


def measure(predicted, true):
    """Return each metric of the schema, for one value a sample."""
    errors = np.asarray(predicted, float) - true
    return {"r2": float(1 - np.mean(errors**2) / true.var()), "mae": float(np.abs(errors).mean())}
