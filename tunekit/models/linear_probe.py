"""Logistic regression on a frozen backbone's features, with many penalties fitted at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tunekit.data.folds import strata_of
from tunekit.models.cross_entropy import cross_entropy

_PENALTIES = torch.tensor([2.0, 10, 50, 250, 1250])
"""The weights of half the squared norm beside the sum of the losses, as scikit-learn's 1/C."""
_EXTRA_WEIGHTS = (1, 1 / 8)
"""All extra features together may weigh so much beside all the others."""
_FOLDS, _ENOUGH_HELD_OUT, _MOST_FOR_CHOOSING = 5, 800, 10_000
"""A penalty is chosen on as many folds as hold enough samples, and on a sample of large data."""
_CURVATURE = 0.02
"""About the mean of p (1 - p) near the solution, by which the features are preconditioned."""
_PATH_ITERATIONS, _MOST_ITERATIONS = 50, 500
"""The path only has to rank the penalties. The head that is kept converges."""
_HISTORY, _TOLERANCE = 10, 1e-5
_VARIANCE_FLOOR = 0.01
"""This share of the mean variance is added to each, so that a nearly dead feature stays small."""
_LOG_TEMPERATURES = (-3, 3)


@dataclass(frozen=True)
class LinearProbe:
    """A linear layer for features as they are: the standardisation is folded into it."""

    weight: Tensor
    """Its shape is (classes, features)."""
    bias: Tensor
    penalty: float


def fit_probe(
    features: Tensor, labels: Tensor, classes: int, balanced: bool = False, extra: int = 0
) -> LinearProbe:
    """Fit a head to `features` (samples, features), with a penalty that held-out ones choose.

    The probabilities are calibrated on those too. With `balanced`, all classes weigh the same.
    The last `extra` features help only on some data, so their penalty is chosen too.
    `labels` are class numbers, or tags as `cross_entropy` takes them.
    """
    features = features.float()
    if not features.isfinite().all():
        raise FloatingPointError("the backbone's features are not finite")
    mean = features.mean(0)
    centred = features - mean
    groups = centred.tensor_split([-extra] if extra else [], dim=1)
    main, *others = map(_principal_axes, groups)
    axes = torch.block_diag(main, *others)
    inputs = functional.pad(centred @ axes, (0, 1), value=1)
    ratios = [extra / len(main) / weight for weight in _EXTRA_WEIGHTS] if extra else [0.0]
    path = _penalty_path(main.shape[1], axes.shape[1], ratios).to(inputs.device)
    strata = torch.from_numpy(strata_of(labels.cpu().numpy())).to(labels.device)
    weights = torch.ones_like(strata, dtype=torch.float32)
    if balanced:
        weights /= strata.bincount()[strata]
        weights /= weights.mean()

    every = slice(None, None, math.ceil(len(labels) / _MOST_FOR_CHOOSING))
    penalty, temperature = _choose_penalty(
        inputs[every], labels[every], strata[every], weights[every], path, classes
    )
    [head] = _fit_heads(inputs, labels, weights[None], penalty[None], classes) / temperature
    weight = (axes @ head[:-1]).T
    return LinearProbe(weight, head[-1] - weight @ mean, float(penalty[0]))


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the divisor that gives `logits` (samples, classes) the least cross-entropy.

    The labels are smoothed as in Platt scaling, or a model without mistakes would become certain.
    """
    from scipy.optimize import minimize_scalar  # It is slow to load, and few trials need it.

    logits, smoothing = logits.float(), 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature)
        return float(cross_entropy(scaled, labels, smoothing))

    return math.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, options={"xatol": 1e-3}).x)


def _principal_axes(centred: Tensor) -> Tensor:
    """Return the matrix that standardises `centred` features, and turns them to their own axes.

    Along those, a problem is well conditioned by scaling alone.
    """
    variance = centred.square().mean(0)
    deviation = (variance + _VARIANCE_FLOOR * variance.mean() + 1e-12).sqrt()
    inputs = centred / deviation
    scatter = inputs.T @ inputs
    scatter = scatter.cpu() if scatter.is_mps else scatter  # Apple's GPUs have no float64.
    axes = torch.linalg.eigh(scatter.double()).eigenvectors[:, -len(inputs) :]
    return axes.to(deviation.device, torch.float32) / deviation[:, None]


def _penalty_path(main: int, width: int, ratios: list[float]) -> Tensor:
    """Return the penalties to try, as (heads, `width` features and the bias, which has none).

    Those of the features after the `main` ones are multiplied by each of `ratios` in turn.
    """
    shapes = torch.tensor([[1.0] * main + [ratio] * (width - main) + [0] for ratio in ratios])
    return (shapes[:, None] * _PENALTIES[:, None]).flatten(0, 1)


def _choose_penalty(
    inputs: Tensor, labels: Tensor, strata: Tensor, weights: Tensor, penalties: Tensor, classes: int
) -> tuple[Tensor, float]:
    """Return the penalty with the least calibrated loss on held-out folds, and its temperature."""
    folds = _consecutive_folds(strata)
    count = min(_FOLDS, math.ceil(_ENOUGH_HELD_OUT * _FOLDS / len(labels)))
    is_held = folds == torch.arange(count, device=folds.device)[:, None]
    if not is_held.any():  # Each class has one sample.
        return penalties[0], 1.0
    trained = (weights * ~is_held).repeat_interleave(len(penalties), 0)
    heads = _fit_heads(
        inputs, labels, trained, penalties.repeat(count, 1), classes, _PATH_ITERATIONS
    )
    by_fold = list(zip(is_held, heads.split(len(penalties)), strict=True))
    logits = torch.cat([inputs[held] @ path for held, path in by_fold], dim=1)
    truth = torch.cat([labels[held] for held, _ in by_fold])
    temperatures = [fit_temperature(each, truth) for each in logits]
    scaled = (each / temperature for each, temperature in zip(logits, temperatures, strict=True))
    best = int(torch.stack([cross_entropy(each, truth) for each in scaled]).argmin())
    return penalties[best], temperatures[best]


def _consecutive_folds(labels: Tensor) -> Tensor:
    """Return each sample's fold, or -1 for the only one of its class.

    A fold is a run of each class. So neighbouring files, which are often alike, stay together.
    """
    counts, order = labels.bincount(), labels.argsort(stable=True)
    places = order.argsort() - (counts.cumsum(0) - counts)[labels]
    return torch.where(counts[labels] > 1, places * _FOLDS // counts[labels], -1)


@torch.enable_grad()
def _fit_heads(
    inputs: Tensor,
    labels: Tensor,
    weights: Tensor,
    penalties: Tensor,
    classes: int,
    iterations: int = _MOST_ITERATIONS,
) -> Tensor:
    """Return fitted heads (heads, features, classes), which one matrix product runs together.

    `weights` (heads, samples) says how much each head counts each sample, and `penalties` is
    (heads, features).
    """
    samples, width = inputs.shape
    decay = penalties.T / samples
    scales = (_CURVATURE * inputs.square().mean(0)[:, None] + decay).rsqrt()[:, None]
    free = inputs.new_zeros(width, classes, len(penalties), requires_grad=True)
    targets = labels[..., None].expand(*labels.shape, len(penalties))
    optimizer = torch.optim.LBFGS(
        [free],
        max_iter=iterations,
        history_size=_HISTORY,
        tolerance_change=_TOLERANCE * 1e-2,
        tolerance_grad=_TOLERANCE,
        line_search_fn="strong_wolfe",
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        heads = free * scales
        logits = (inputs @ heads.flatten(1)).view(samples, classes, -1)
        losses = cross_entropy(logits, targets, per_sample=True) * weights.T
        total = losses.sum() / samples + (decay[:, None] * heads.square()).sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    return (free.detach() * scales).permute(2, 0, 1)
