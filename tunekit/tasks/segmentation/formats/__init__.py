"""Readers for segmentation data: which mask goes with which image, and what its values mean."""

from dataclasses import dataclass
from pathlib import Path

from tunekit.data.files import reading
from tunekit.data.store import Listing
from tunekit.errors import UserError
from tunekit.tasks.dense.listing import base_table
from tunekit.tasks.dense.tree import ARRAY_SUFFIXES, Tree
from tunekit.tasks.segmentation.formats.lists import listed_pairs
from tunekit.tasks.segmentation.settings import SegmentationData


@dataclass(frozen=True)
class Pairs:
    tree: Tree
    images: Listing
    masks: list[str]
    """The file of each image's mask, by its name in `tree`."""
    are_volumes: bool


def read_pairs(path: Path, data: SegmentationData) -> Pairs:
    if not path.is_dir():
        raise UserError(f"{path} is a file; give the folder that holds the images and the masks")
    with reading(path):
        tree = Tree(path)
        roster, notes = listed_pairs(tree, data.masks)
    if not roster:
        raise UserError(
            f"{path} holds no image with a mask. Expected files of one name in folders such as "
            "images and masks, names such as 1.jpg and 1_mask.png, or lists of pairs. "
            "data.masks can name the text that only the masks' paths hold"
        )
    names, splits, masks = zip(*roster, strict=True)
    arrays = [name for name in names if name.lower().endswith(ARRAY_SUFFIXES)]
    if 0 < len(arrays) < len(names):
        raise UserError(f"{path} has both images and volumes, such as {arrays[0]}; give one kind")
    files, table = list(map(tree.path, names)), base_table(names, splits, data.group)
    listing = Listing(table, lambda: files, files, notes + roster.notes(), whole=True)
    return Pairs(tree, listing, list(masks), bool(arrays))
