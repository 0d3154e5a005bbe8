"""The scores of predicted values against true ones."""

from sklearn.metrics import mean_absolute_error, r2_score


def measure(predicted, true):
    return {"r2": r2_score(true, predicted), "mae": mean_absolute_error(true, predicted)}
