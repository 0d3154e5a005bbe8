"""Read images that have a mask file for each of their objects."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property

import numpy as np

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import comparable, split_called
from tunekit.data.formats.masks.files import read_painted
from tunekit.data.formats.masks.names import PairCandidate
from tunekit.data.formats.reader import MASKS
from tunekit.data.formats.shapes.annotations import Annotations, ShapeReader
from tunekit.data.formats.shapes.geometry import Labels, Painted
from tunekit.data.formats.tree import folder_of, stem_of

_NUMBERED = re.compile(r"(.+?)(?:[-_ ](?:mask|obj|object|instance)s?)?[-_ ]\d{1,4}")
_MASK_WORDS = re.compile(r"(?i)masks?|objects?|obj|instances?")
_UNNAMED = "foreground"
_COMPARED_IMAGES, _MOST_OVERLAP = 20, 0.3


class ObjectMasksReader(ShapeReader):
    """Reads `x.png` with `x_mask_1.png`, `masks/x/*.png` or `x/masks/*.png`, and joins the masks.

    Masks that have the same few names for many images, such as `liver.png`, name their classes.
    So do the folders in `masks/liver/x.png` and `masks/kidney/x.png`.
    """

    name = "objects"
    description = "a mask file for each object"
    kinds = (MASKS,)
    priority = 2  # Pairing by name would take each image's first object, and leave out the rest.

    def find(self) -> list[str]:
        if self.request.options.masks or not self.request.path.is_dir():
            return []
        return [mask for masks in self._masks.values() for mask in masks] if self._is_own else []

    def annotate(self, found: list[str], annotations: Annotations) -> None:
        tree, classes = self.request.tree, self._classes()
        for image, masks in self._masks.items():
            labels = Labels([])
            for mask in masks:
                annotations.add(labels, Painted(tree.path(mask)), classes.get(mask, _UNNAMED))
            annotations.images.add(image, tree.split_of(image), labels)

    @cached_property
    def _masks(self) -> dict[str, list[str]]:
        """The masks of each image that has any."""
        tree = self.request.tree
        files = list(map(PairCandidate.of, tree.ending(*IMAGE_SUFFIXES)))
        images = defaultdict(list)
        for file in (file for file in files if not _is_marked(file)):
            images[file.stem].append(file)
        masks = defaultdict(list)
        for mask in filter(_is_marked, files):
            numbered = _NUMBERED.fullmatch(mask.stem)
            folders = map(comparable, reversed(folder_of(mask.name).split("/")))
            for key in (mask.stem, mask.bare, *(numbered.groups() if numbered else ()), *folders):
                if owners := images.get(key):
                    owner = max(owners, key=lambda image: len(image.place & mask.place))
                    masks[owner.name].append(mask.name)
                    break
        return masks

    @property
    def _is_own(self) -> bool:
        """Whether an image has several masks in one folder, under names that differ by a number.

        Masks that differ otherwise are versions of one, such as its colours and its indexes.
        """
        are_objects = (self._are_objects(image, masks) for image, masks in self._masks.items())
        return any(are_objects) or self._has_class_folders

    @cached_property
    def _has_class_folders(self) -> bool:
        """Whether images have masks in several folders within that of masks, which differ much.

        Two people's tracings of one object overlap, as do its colours and its indexes.
        """
        several = [
            masks
            for image, masks in self._masks.items()
            if len(masks) > 1 and all(stem_of(mask).startswith(stem_of(image)) for mask in masks)
        ]
        folders = {folder_of(mask) for masks in several for mask in masks}
        parents = set(map(folder_of, folders))
        names = {folder.rpartition("/")[2] for folder in folders}
        if len(names) < 2 or any(map(split_called, names)) or any(map(_MASK_WORDS.search, names)):
            return False
        if not all(PairCandidate.of(f"{parent}/x.png").marks for parent in parents):
            return False
        shared = joined = 0
        for masks in several[:: len(several) // _COMPARED_IMAGES + 1]:
            with suppress(Exception):  # The store names the masks that cannot be read.
                covers = np.sum([read_painted(self.request.tree.path(m)) for m in masks], axis=0)
                shared, joined = shared + (covers > 1).sum(), joined + (covers > 0).sum()
        return bool(shared < _MOST_OVERLAP * joined)

    def _are_objects(self, image: str, masks: list[str]) -> bool:
        if len(masks) < 2 or len(set(map(folder_of, masks))) > 1:
            return False
        own = comparable(stem_of(image))
        stems = [comparable(stem_of(mask)) for mask in masks]
        has_folder = own in comparable(folder_of(masks[0])).split("/")
        return has_folder or any(
            (found := _NUMBERED.fullmatch(stem)) and found[1] == own for stem in stems
        )

    def _classes(self) -> dict[str, str]:
        """Return the class that each mask's name holds, if all of them hold one that recurs."""
        if self._has_class_folders:
            every = (mask for masks in self._masks.values() for mask in masks)
            return {mask: folder_of(mask).rpartition("/")[2] for mask in every}
        names = {
            mask: _class_in(stem_of(mask), stem_of(image))
            for image, masks in self._masks.items()
            for mask in masks
        }
        images = Counter(
            name for masks in self._masks.values() for name in {names[m] for m in masks}
        )
        recur = sum(count > 1 for count in images.values()) > len(images) / 2
        return names if recur and all(images) and len(images) > 1 else {}


def _is_marked(file: PairCandidate) -> bool:
    return bool(file.marks or re.search(r"[-_ ]mask[-_ ]\d+$", file.stem))


def _class_in(mask: str, image: str) -> str:
    """Return what a mask's stem has besides its image's stem, numbers and the word `mask`."""
    rest = re.sub(rf"(?<![^\W_]){re.escape(image)}(?![^\W_])", " ", mask)
    words = re.findall(r"[^\W\d_]+", rest)
    return " ".join(word for word in words if not _MASK_WORDS.fullmatch(word))
