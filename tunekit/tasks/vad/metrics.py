"""How well scores tell anomalous videos and frames from normal ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.metrics import average_precision_score, roc_auc_score

from tunekit.contract import Metrics

ALARM = 0.5

_TOP_SHARE, _QUANTILES, _BANDWIDTH = 1 / 16, 512, 0.25


class Outcome(NamedTuple):
    is_anomalous: bool
    scores: np.ndarray
    """For each frame."""
    truth: np.ndarray | None
    """For each frame, where that is known. It always is for a normal video."""


def measure(outcomes: Sequence[Outcome], smooth_by_frame: bool = False) -> Metrics:
    """Those metrics that the labels define."""
    videos, frames, found = by_video(outcomes), by_frame(outcomes), {}
    smoothed = frames if smooth_by_frame else videos
    if smoothed and _has_both(smoothed[0]):
        found["smooth_auc"] = smooth_auc(*smoothed)
    if _has_both(videos[0]):
        found["video_auc"] = roc_auc_score(*videos)
    if frames:
        found["frame_auc"] = roc_auc_score(*frames)
        found["frame_ap"] = average_precision_score(*frames)
    if normal := [outcome.scores for outcome in outcomes if not outcome.is_anomalous]:
        found["false_alarm_rate"] = float(np.mean(np.concatenate(normal) > ALARM))
    return {name: float(value) for name, value in found.items()}


def video_score(frames: np.ndarray) -> float:
    """A maximum would grow with the length, so it is the top's mean."""
    return float(np.sort(frames)[-max(1, round(len(frames) * _TOP_SHARE)) :].mean())


def by_video(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """Labels and scores."""
    scores = [video_score(outcome.scores) for outcome in outcomes]
    return np.array([outcome.is_anomalous for outcome in outcomes]), np.array(scores)


def by_frame(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray] | None:
    """Labels and scores of all frames together, if all are labelled and both kinds occur."""
    truths = [outcome.truth for outcome in outcomes if outcome.truth is not None]
    if len(truths) < len(outcomes) or not _has_both(labels := np.concatenate(truths)):
        return None
    return labels, np.concatenate([outcome.scores for outcome in outcomes])


def smooth_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """An AUC in which a pair counts by its margin, and not only by its order.

    Margins are those of the logits, in units of their spread within the classes. So it goes on
    rising once the classes are apart, but not when a model merely grows more confident.
    """
    logits = logit(scores.clip(1e-15, 1 - 1e-15))
    anomalous, normal = _thinned(logits[labels]), _thinned(logits[~labels])
    spread = np.sqrt(anomalous.var() + normal.var()) or 1.0
    margins = (anomalous[:, None] - normal) / (_BANDWIDTH * spread)
    return float(0.5 + np.arctan(margins).mean() / np.pi)  # A sigmoid would soon round to 1.


def _thinned(values: np.ndarray) -> np.ndarray:
    if len(values) <= _QUANTILES:
        return values
    return np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)


def _has_both(labels: np.ndarray) -> bool:
    return bool(labels.any() and not labels.all())
