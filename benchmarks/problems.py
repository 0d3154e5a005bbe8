"""Standard test functions of the unit cube. All are minimised, and a constraint is met up to 0."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Problem:
    function: Callable
    """Returns a regret, or a list of the objectives followed by the constraints."""
    dimensions: int
    trials: int
    reference: tuple = ()
    """With several objectives, the point from which the hypervolume is measured."""


def _branin(x):
    a, b = 15 * x[0] - 5, 15 * x[1]
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def branin(x):
    return _branin(x) - 5 / (4 * np.pi)


_HARTMANN_WIDTHS = [
    [10, 3, 17, 3.5, 1.7, 8],
    [0.05, 10, 17, 0.1, 8, 14],
    [3, 3.5, 1.7, 10, 17, 8],
    [17, 8, 0.05, 10, 0.1, 14],
]
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x):
    wells = np.exp(-(_HARTMANN_WIDTHS * (x - _HARTMANN_CENTRES) ** 2).sum(1))
    return 3.3223681 - wells @ [1, 1.2, 3, 3.2]


def rosenbrock(x):
    z = 4 * x - 2
    return (100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2).sum()


def styblinski_tang(x):
    z = 10 * x - 5
    return ((z**4 - 16 * z**2 + 5 * z) / 2 + 39.1661658).sum()


def ackley(x):
    z = 15 * x - 5
    bowl = 20 - 20 * np.exp(-0.2 * np.sqrt(np.mean(z**2)))
    return bowl + np.e - np.exp(np.mean(np.cos(2 * np.pi * z)))


def ellipsoid(x):
    return (np.cumsum(x - np.linspace(0.15, 0.8, len(x))) ** 2).sum()


def branin_currin(x):
    a, b = x[0], max(x[1], 1e-9)
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return [_branin(x), (1 - np.exp(-1 / (2 * b))) * ratio]


def zdt1(x):
    g = 1 + 9 * x[1:].mean()
    return [x[0], g * (1 - np.sqrt(x[0] / g))]


def dtlz2(x):
    radius, (a, b) = 1 + ((x[2:] - 0.5) ** 2).sum(), x[:2] * np.pi / 2
    return [radius * np.cos(a) * np.cos(b), radius * np.cos(a) * np.sin(b), radius * np.sin(a)]


def binh_korn(x):
    a, b = 5 * x[0], 3 * x[1]
    limits = [(a - 5) ** 2 + b**2 - 25, 7.7 - (a - 8) ** 2 - (b + 3) ** 2]
    return [4 * a**2 + 4 * b**2, (a - 5) ** 2 + (b - 5) ** 2, *limits]


def tanaka(x):
    a, b = np.pi * x
    outside = 1 + 0.1 * np.cos(16 * np.arctan2(a, b)) - a**2 - b**2
    return [a, b, outside, (a - 0.5) ** 2 + (b - 0.5) ** 2 - 0.5]


ONE_OBJECTIVE = [
    Problem(branin, 2, 30),
    Problem(styblinski_tang, 3, 50),
    Problem(rosenbrock, 4, 60),
    Problem(ackley, 5, 80),
    Problem(hartmann, 6, 80),
    Problem(ellipsoid, 10, 200),
]
SEVERAL_OBJECTIVES = [
    Problem(branin_currin, 2, 40, (18, 6)),
    Problem(zdt1, 5, 40, (1.1, 5)),
    Problem(dtlz2, 5, 40, (1.5, 1.5, 1.5)),
    Problem(binh_korn, 2, 40, (140, 50)),
    Problem(tanaka, 2, 40, (1.2, 1.2)),
]
