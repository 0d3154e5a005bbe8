"""Tell what the numbers in YOLO's rows are. One row cannot show that, but all together can."""

from collections.abc import Sequence

import numpy as np

from tunekit.data.formats.shapes.geometry import Polygons, Rectangle, Shape, TurnedBox

_FURTHEST = 2
"""A box may stick out of its image, but a number past this is a pixel and not a fraction."""
_SURE_SHARE = 0.9
_SLACK = 0.02


def numbers_in_use(rows: Sequence[np.ndarray]) -> tuple[slice, list[str]]:
    """Return which numbers of each row, after its class, are its shape, and a note on the rest."""
    lengths = set(map(len, rows))
    if len(lengths) == 1 and min(lengths) > 5 and _are_poses(np.stack(rows)):
        return slice(4), ["The labels hold keypoints after each box, which are not used"]
    if lengths and all(length > 4 and length % 2 for length in lengths):
        return slice(-1), ["Each label ends with a confidence or a track's id, which is not used"]
    return slice(None), []


def shape_of(numbers: np.ndarray) -> Shape:
    """Return a box or a polygon, in fractions of its image. Raises `ValueError` for neither."""
    values = numbers.tolist()
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"{len(values) + 1} numbers; expected a class id and then a box's centre, width and "
            "height, or a polygon's points"
        )
    if max(map(abs, values)) > _FURTHEST:
        raise ValueError(f"{max(values, key=abs):g} is not a fraction of the image's size")
    if len(values) == 4:
        return Rectangle.around(*values)
    return (TurnedBox if _is_turned_box(values) else Polygons)([numbers.reshape(-1, 2)])


def _is_turned_box(values: list[float]) -> bool:
    """Whether a polygon is a parallelogram that is not upright."""
    if len(values) != 8 or len(set(values[::2])) < 3:
        return False
    return all(abs(a + c - b - d) < 1e-3 for a, b, c, d in (values[::2], values[1::2]))


def _are_poses(rows: np.ndarray) -> bool:
    """Whether rows of one length are boxes with keypoints, and not polygons."""
    rest = rows[:, 4:]
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():
        return True  # Every third number says whether a point is visible.
    if rest.shape[1] % 2 or _are_outlines(rows.reshape(len(rows), -1, 2)).mean() > _SURE_SHARE:
        return False
    points = rest.reshape(len(rows), -1, 2)
    centres, halves = rows[:, None, :2], rows[:, None, 2:4] / 2
    are_within = (abs(points - centres) <= halves + _SLACK).all(2) | (points == 0).all(2)
    is_in_image = (abs(centres - 0.5) + halves <= 0.5 + _SLACK).all(axis=(1, 2))
    return are_within.mean() > _SURE_SHARE and is_in_image.mean() > _SURE_SHARE


def _are_outlines(points: np.ndarray) -> np.ndarray:
    """Whether each row of (rows, points, 2) goes around something.

    A few points then turn one way. Many turn once in all, and the second lies near the others, as
    a box's size would not.
    """
    corners = points @ [1, 1j]
    edges = np.roll(corners, -1, axis=1) - corners
    turns = np.angle(np.roll(edges, -1, axis=1) * edges.conj())
    if points.shape[1] <= 4:
        return (turns >= 0).all(1) | (turns <= 0).all(1)
    is_simple = np.isclose(abs(turns.sum(1)), 2 * np.pi) | (edges == 0).any(1)
    return is_simple & (abs(edges[:, :2]).max(1) <= 2 * abs(edges[:, 2:]).max(1))
