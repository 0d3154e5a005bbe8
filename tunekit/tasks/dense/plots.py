"""Contact sheets that show the truth beside a detector's or a segmenter's predictions."""

from collections.abc import Sequence

from PIL import Image

from tunekit.training.drawing import INK, class_colours, contact_sheet, with_legend

PAIRS, TILES = 6, 8
"""The number of images that are shown with their predictions, and of augmented images."""

_COLUMNS = 4


def sheet(
    title: str, tiles: Sequence[tuple[Image.Image, str]], classes: Sequence[str]
) -> Image.Image:
    """Return a contact sheet of `tiles`, each a picture and its caption, with a class legend."""
    pictures = [tile for tile, _ in tiles]
    captions = [[(text, INK)] for _, text in tiles]
    size = max(p.width for p in pictures), max(p.height for p in pictures)
    legend = dict(zip(classes, class_colours(len(classes)), strict=True))
    return with_legend(contact_sheet(title, pictures, captions, size, _COLUMNS), legend)
