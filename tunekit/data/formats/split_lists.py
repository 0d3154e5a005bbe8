"""Read files such as `train.txt`, which say what belongs to a split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tunekit.data.files import comparable, noted, numbered_lines, split_called
from tunekit.data.formats.tree import FileTree, stem_of

T = TypeVar("T")

_RANKS = {None: 0, "train": 1, "val": 2, "test": 3}


def split_lists(names: Iterable[str]) -> dict[str, str | None]:
    """Return those of `names` that are lists, each with its split. `trainval` has none."""
    stems = {name: stem_of(name).lower().removesuffix("_list") for name in names}
    return {
        name: split_called(stem)
        for name, stem in stems.items()
        if stem == "trainval" or split_called(stem)
    }


def listed_splits(tree: FileTree, lists: Mapping[str, str | None]) -> dict[str, list[str | None]]:
    """Return for each comparable stem the splits whose `lists` name it."""
    found = defaultdict(list)
    for name, split in lists.items():
        for _, line in numbered_lines(tree.path(name)):
            found[comparable(stem_of(line.replace("\\", "/")))].append(split)
    return dict(found)


def loose_lists(tree: FileTree, files: Sequence[str]) -> dict[str, list[str | None]]:
    """Return `listed_splits` for lists anywhere, if they and no folders say where `files` go."""
    if any(map(tree.split_of, files)):
        return {}
    found = listed_splits(tree, split_lists(tree.ending(".txt")))
    return found if any(comparable(stem_of(name)) in found for name in files) else {}


@dataclass
class ImagesBySplit(Generic[T]):
    """Images with their split and labels. One listed for several stays in the most held-out."""

    _entries: dict[str, tuple[str | None, T]] = field(default_factory=dict)
    _overlaps: list[str] = field(default_factory=list)

    def add(self, image: str, split: str | None, labels: T) -> None:
        """Add an image, unless it is in a split that is at least as held-out already."""
        if before := self._entries.get(image):
            if split and before[0] and split != before[0]:
                self._overlaps.append(image)
            if _RANKS[split] <= _RANKS[before[0]]:
                return
        self._entries[image] = split, labels

    def get(self, image: str, split: str | None) -> T | None:
        """Return the labels that were added for `image` in this very split."""
        entry = self._entries.get(image)
        return entry[1] if entry and entry[0] == split else None

    def __contains__(self, image: str) -> bool:
        return image in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[tuple[str, str | None, T]]:
        """Yield the images by name. Data that has a single split, such as `val2017`, has none."""
        is_split = len({split for split, _ in self._entries.values()}) > 1
        for image in sorted(self._entries):
            split, labels = self._entries[image]
            yield image, split if is_split else None, labels

    def notes(self) -> list[str]:
        """Return a note on the images that were listed for two splits, if any were."""
        return noted(self._overlaps, "Images that are listed for two splits, and are held out")
