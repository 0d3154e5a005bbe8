"""Contact sheets on which the truth lies beside what the model says."""

from collections.abc import Sequence

from PIL import Image, ImageOps
from torch import Tensor

from tunekit.training.drawing import INK, class_colours, contact_sheet, with_legend

PAIRS, TILES = 6, 8

_SIDE, _COLUMNS = 320, 4


def as_picture(image: Tensor) -> Image.Image:
    """From (3, height, width), from 0 to 255, to the size of a tile."""
    picture = Image.fromarray(image.clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy())
    return ImageOps.contain(picture, (_SIDE, _SIDE))


def sheet(
    title: str, tiles: Sequence[tuple[Image.Image, str]], classes: Sequence[str]
) -> Image.Image:
    """Each tile has a caption."""
    pictures, captions = [tile for tile, _ in tiles], [[(text, INK)] for _, text in tiles]
    size = max(p.width for p in pictures), max(p.height for p in pictures)
    key = dict(zip(classes, class_colours(len(classes)), strict=True))
    return with_legend(contact_sheet(title, pictures, captions, size, _COLUMNS), key)
