"""Read images that have a mask file for each of their objects."""

import re
from collections import Counter, defaultdict
from functools import cached_property

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import comparable
from tunekit.data.formats.masks.names import PairCandidate
from tunekit.data.formats.reader import MASKS
from tunekit.data.formats.shapes.annotations import Annotations, ShapeReader
from tunekit.data.formats.shapes.geometry import Labels, Painted
from tunekit.data.formats.tree import folder_of, stem_of

_NUMBERED = re.compile(r"(.+?)(?:[-_ ](?:mask|obj|object|instance)s?)?[-_ ]\d{1,4}")
_MASK_WORDS = re.compile(r"(?i)masks?|objects?|obj|instances?")
_UNNAMED = "foreground"


class ObjectMasksReader(ShapeReader):
    """Reads `x.png` with `x_mask_1.png`, `masks/x/*.png` or `x/masks/*.png`, and joins the masks.

    Masks that have the same few names for many images, such as `liver.png`, name their classes.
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
        return any(self._are_objects(image, masks) for image, masks in self._masks.items())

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
