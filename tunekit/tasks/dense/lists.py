"""Files such as `train.txt`, which say what belongs to a split."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tunekit.data.files import read_text, split_called
from tunekit.tasks.dense.tree import Tree, noted, stem_of

T = TypeVar("T")

_RANKS = {None: 0, "train": 1, "val": 2, "test": 3}


def split_lists(names: Iterable[str]) -> dict[str, str | None]:
    """Those of `names` that are lists, each with its split. `trainval` has none of its own."""
    stems = {name: stem_of(name).lower().removesuffix("_list") for name in names}
    return {
        name: split_called(stem)
        for name, stem in stems.items()
        if stem == "trainval" or split_called(stem)
    }


def lines_of(tree: Tree, name: str) -> Iterator[tuple[int, str]]:
    """The numbered lines that are neither empty nor comments."""
    for number, line in enumerate(read_text(tree.path(name)).splitlines(), 1):
        if (text := line.strip()) and not text.startswith("#"):
            yield number, text


@dataclass
class Roster(Generic[T]):
    """Each image once. One that is listed for several splits stays in the most held-out."""

    _entries: dict[str, tuple[str | None, T]] = field(default_factory=dict)
    _overlaps: list[str] = field(default_factory=list)

    def add(self, image: str, split: str | None, labels: T) -> None:
        if before := self._entries.get(image):
            if split and before[0] and split != before[0]:
                self._overlaps.append(image)
            if _RANKS[split] <= _RANKS[before[0]]:
                return
        self._entries[image] = split, labels

    def get(self, image: str, split: str | None) -> T | None:
        """What was added for `image` in this very split."""
        entry = self._entries.get(image)
        return entry[1] if entry and entry[0] == split else None

    def __contains__(self, image: str) -> bool:
        return image in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[tuple[str, str | None, T]]:
        """Sorted by name. Data that has a single split, such as a `val2017`, has none."""
        is_split = len({split for split, _ in self._entries.values()}) > 1
        for image in sorted(self._entries):
            split, labels = self._entries[image]
            yield image, split if is_split else None, labels

    def notes(self) -> list[str]:
        return noted(self._overlaps, "Images that are listed for two splits, and are held out")
