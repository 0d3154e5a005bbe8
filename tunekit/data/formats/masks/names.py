"""Pair images with masks by their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tunekit.data.files import comparable, noted, shown, split_called
from tunekit.data.formats.array_files import holds_several
from tunekit.data.formats.tree import PIXEL_SUFFIXES, FileTree, folder_of, stem_of
from tunekit.errors import UserError

_MASK = (
    "masks?|labels?|lbl|annotations?|annot|ann|gts?|groundtruth|truth|segs?|segmentations?|"
    "targets?|trimaps?|gtfine|labelids|labeltrainids|occ|occupancy"
)
_OTHER = (
    "images?|imgs?|jpeg|jpg|png|photos?|frames?|inputs?|volumes?|vol|scans?|sat|rgb|raw|original|"
    "leftimg8bit|dir|class|semantic|ground|colou?r|pixel"
)
_MASK_ENDS = f"{_MASK}|l|m"
_PREFIX = re.compile(rf"^({_MASK}|{_OTHER})(?:[-_. ]|(?=\d))")
_SUFFIX = re.compile(rf"((?:[-_. ]|(?<=\d))({_MASK_ENDS}|{_OTHER})|_0000)$")
_NEITHER = re.compile(r"segmentationobject|instanceids|visuali[sz]ation|overlay|_viz\.")
_TRACED = re.compile(r"(?i)(1st_)?manual1?")
_PREFERRED = ["labeltrainids", "labelids"]


@dataclass(frozen=True)
class PairCandidate:
    """A file that may be an image or a mask, with what its path says about that."""

    name: str
    stem: str
    bare: str
    """The stem without words such as `_mask`."""
    place: frozenset[str]
    """The words of its folders, without ones such as `images`."""
    marks: int
    """The number of words which say that it is a mask."""
    rank: tuple[int, int, bool]
    """Of two files that belong together, the mask has the higher rank."""

    @classmethod
    def of(cls, name: str, marker: str | None = None) -> "PairCandidate":
        """Examine the path `name`. `marker` is text that only the masks' paths hold."""
        rest = name.replace(marker, "") if marker else name
        words, bare = _words(folder_of(rest)), comparable(stem_of(rest))
        marks = sum(bool(re.fullmatch(_MASK, word)) for word in words)
        for affix in (_PREFIX, _SUFFIX, _SUFFIX):
            if (found := affix.search(bare)) and found[0] != bare:
                if re.fullmatch(_MASK_ENDS, found[0].strip("-_. ")):
                    marks += 1
                bare = bare[: found.start()] + bare[found.end() :]
        place = frozenset(w for w in words if not re.fullmatch(f"{_MASK}|{_OTHER}", w))
        rank = rest != name, marks, not name.lower().endswith((".jpg", ".jpeg"))
        return cls(name, comparable(stem_of(name)), bare, place, marks, rank)


def pair_by_name(tree: FileTree, marker: str | None) -> tuple[dict[str, str], list[str]]:
    """Return each image's mask, and notes on the files that are left over.

    A folder of manual tracings has the masks, even beside one called `mask`, which in sets of
    retinal images has the field of view.
    """
    names = [name for name in tree.ending(*PIXEL_SUFFIXES) if not _NEITHER.search(name.lower())]
    folders = {folder for path in set(map(folder_of, names)) for folder in path.split("/")}
    if not marker and (traced := sorted(filter(_TRACED.fullmatch, folders))):
        pairs, notes = pair_by_name(tree, traced[0])
        if pairs:
            return pairs, notes
    pairs = dict(_cases(names, marker))
    paired = {*pairs, *pairs.values()}
    files = [PairCandidate.of(name, marker) for name in names if name not in paired]
    keys: list[Callable[[PairCandidate], str]] = [lambda file: file.stem, lambda file: file.bare]
    if marker:  # Such masks may share nothing with their images but a number.
        keys.append(lambda file: next(iter(re.findall(r"\d+", file.bare)), file.name))
    for key in keys:
        namesakes = defaultdict(list)
        for file in files:
            namesakes[key(file)].append(file)
        taken = set()
        for image, masks in (
            pair for group in namesakes.values() for pair in _pairs(group, marker)
        ):
            pairs[image.name] = _choose(image, masks).name
            taken.update([image, *masks])
        files = [file for file in files if file not in taken]
    if not pairs:  # Then each archive may hold both.
        return {name: name for name in tree.ending(".npz") if holds_several(tree.path(name))}, []
    return pairs, _left_over(files, pairs)


def _cases(names: list[str], marker: str | None) -> Iterator[tuple[str, str]]:
    """Yield the pairs in folders of just two files, of which one is called `mask` or the like."""
    folders = defaultdict(list)
    for name in names:
        folders[folder_of(name)].append(name)
    wanted = re.escape(comparable(stem_of(marker))) if marker else _MASK
    for both in (files for files in folders.values() if len(files) == 2):
        is_mask = [bool(re.fullmatch(wanted, comparable(stem_of(name)))) for name in both]
        if sum(is_mask) == 1:
            yield both[is_mask.index(False)], both[is_mask.index(True)]


def _left_over(files: list[PairCandidate], pairs: dict[str, str]) -> list[str]:
    """Return notes on unpaired files. Each is of its folder's kind, or else as its name says."""
    of_images, of_masks = set(map(folder_of, pairs)), set(map(folder_of, pairs.values()))
    images, masks = list[str](), list[str]()
    for file in files:
        folder = folder_of(file.name)
        is_mask = folder in of_masks and (file.marks or folder not in of_images)
        (masks if is_mask else images).append(file.name)
    return [
        *noted(images, "Images that have no mask, and are passed over"),
        *noted(masks, "Masks that have no image, and are passed over"),
    ]


def _pairs(
    namesakes: list[PairCandidate], marker: str | None
) -> Iterator[tuple[PairCandidate, list[PairCandidate]]]:
    """Pair files in folders of the same words first, and then those where one has more words."""
    places = defaultdict(list)
    for file in namesakes:
        places[file.place].append(file)
    alone = []
    for group in places.values():
        image = min(group, key=lambda file: file.rank)
        if masks := _masks_of(image, group, marker):
            yield image, masks
        else:
            alone += group
    for image in alone:
        near = [f for f in alone if _could_pair(image, f, len(namesakes) == 2)]
        if masks := [f for f in _masks_of(image, near, marker) if f.rank[:2] > image.rank[:2]]:
            yield image, masks


def _masks_of(
    image: PairCandidate, others: list[PairCandidate], marker: str | None
) -> list[PairCandidate]:
    """Return those of `others` that could be its mask. The format decides only if no name does."""
    named = [file for file in others if file.rank[:2] > image.rank[:2]]
    if marker:
        return [file for file in named if file.rank[0] > image.rank[0]]
    return named or [file for file in others if file.rank > image.rank]


def _could_pair(image: PairCandidate, mask: PairCandidate, are_unique: bool) -> bool:
    """Whether their folders allow it. Only a split stands between a unique name and its `_mask`."""
    differing = image.place ^ mask.place
    if any(map(split_called, differing)):
        return False
    is_nested = image.place < mask.place or mask.place < image.place
    return (are_unique and image.stem != mask.stem) or (
        is_nested and not any(map(str.isdigit, differing))
    )


def _choose(image: PairCandidate, masks: list[PairCandidate]) -> PairCandidate:
    for word in _PREFERRED:
        masks = [mask for mask in masks if word in mask.name.lower()] or masks
    if len(masks) > 1:
        raise UserError(
            f"{image.name} has several masks: {shown(mask.name for mask in masks)}. "
            "With data.masks, name the text that only the right ones' paths hold"
        )
    return masks[0]


def _words(folders: str) -> list[str]:
    """Return the words in a path. `JPEGImages`, `train_masks` and `trainannot` have two each."""
    spaced = re.sub(r"(?i)(leftimg8bit|gtfine|annot\b)", lambda m: f" {m[0].lower()} ", folders)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", spaced)
    words = re.findall(r"leftimg8bit|[^\W\d_]+|\d+", comparable(spaced))
    return [split_called(word) or word for word in words]
