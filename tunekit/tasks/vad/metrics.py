"""How well scores tell anomalous videos and frames from normal ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.metrics import average_precision_score, roc_auc_score

from tunekit.contract import Metrics

ALARM = 0.5
"""The score above which a frame counts as anomalous."""

_TOP_SHARE, _QUANTILES, _BANDWIDTH = 1 / 16, 512, 0.25
_RANKS, _RANKS_IN_A_MOMENT = 32, 8


class Outcome(NamedTuple):
    """The label, the scores and any frame labels of one video."""

    is_anomalous: bool
    scores: np.ndarray
    """The score of each frame, from 0 to 1."""
    truth: np.ndarray | None
    """Whether each frame is anomalous, if that is known. It always is for a normal video."""


def measure(outcomes: Sequence[Outcome], smooth_by_frame: bool = False) -> Metrics:
    """Return those metrics that the labels of `outcomes` define."""
    videos, frames = by_video(outcomes), by_frame(outcomes)
    found = {}
    smoothed = frames if smooth_by_frame else videos
    if smoothed and _has_both(smoothed[0]):
        found["smooth_auc"] = smooth_auc(*smoothed)
        found["moment_auc"] = found["smooth_auc"]
        if not smooth_by_frame:
            found["moment_auc"] = (found["smooth_auc"] + _auc_of_own_moments(outcomes)) / 2
    if _has_both(videos[0]):
        found["video_auc"] = roc_auc_score(*videos)
    if frames:
        found["frame_auc"] = roc_auc_score(*frames)
        found["frame_ap"] = average_precision_score(*frames)
        found["label_only_auc"] = roc_auc_score(frames[0], _spread_labels(outcomes))
    if within := by_frame([outcome for outcome in outcomes if outcome.is_anomalous]):
        found["anomalous_auc"] = roc_auc_score(*within)
    if normal := [outcome.scores for outcome in outcomes if not outcome.is_anomalous]:
        found["false_alarm_rate"] = float(np.mean(np.concatenate(normal) > ALARM))
    return {name: float(value) for name, value in found.items()}


def video_score(frames: np.ndarray) -> float:
    """Return the mean of a video's highest frame scores. A maximum would grow with its length."""
    return float(np.sort(frames)[-max(1, round(len(frames) * _TOP_SHARE)) :].mean())


def by_video(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """Return the label and the score of each video."""
    scores = [video_score(outcome.scores) for outcome in outcomes]
    return np.array([outcome.is_anomalous for outcome in outcomes]), np.array(scores)


def by_frame(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the labels and scores of all frames, if all are labelled and both kinds occur."""
    truths = [outcome.truth for outcome in outcomes if outcome.truth is not None]
    if not 0 < len(truths) == len(outcomes) or not _has_both(labels := np.concatenate(truths)):
        return None
    return labels, np.concatenate([outcome.scores for outcome in outcomes])


def smooth_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return an AUC in which a pair counts by its margin, and not only by its order.

    Margins are those of the logits, in units of their spread within the classes. So it goes on
    rising once the classes are apart, but not when a model merely grows more confident.
    """
    logits = logit(scores.clip(1e-15, 1 - 1e-15))
    anomalous, normal = _as_quantiles(logits[labels]), _as_quantiles(logits[~labels])
    spread = np.sqrt(anomalous.var() + normal.var()) or 1.0
    margins = (anomalous[:, None] - normal) / (_BANDWIDTH * spread)
    return float(0.5 + np.arctan(margins).mean() / np.pi)  # A sigmoid would soon round to 1.


def _auc_of_own_moments(outcomes: Sequence[Outcome]) -> float:
    """Return the frame AUC if each anomalous video's highest quarter of frames were its anomaly.

    Every video counts alike. Scores that are flat within videos do badly, but noise does well, so
    this means something only beside an AUC over videos.
    """
    levels = (np.arange(_RANKS) + 0.5) / _RANKS
    scores = np.stack([np.quantile(outcome.scores, levels) for outcome in outcomes])
    is_anomalous = np.array([outcome.is_anomalous for outcome in outcomes])
    is_moment = is_anomalous[:, None] & (np.arange(_RANKS) >= _RANKS - _RANKS_IN_A_MOMENT)
    return roc_auc_score(is_moment.ravel(), scores.ravel())


def _spread_labels(outcomes: Sequence[Outcome]) -> np.ndarray:
    """Return the scores of a model that knows each video's label, and nothing about time."""
    return np.repeat([o.is_anomalous for o in outcomes], [len(o.scores) for o in outcomes])


def _as_quantiles(values: np.ndarray) -> np.ndarray:
    if len(values) <= _QUANTILES:
        return values
    return np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)


def _has_both(labels: np.ndarray) -> bool:
    return bool(labels.any() and not labels.all())
