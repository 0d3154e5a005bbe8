"""Read images with mask files, paired and split by list files, or else by names and folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import noted, numbered_lines, read_start, shown, split_called
from tunekit.data.formats.listing import MaskListing, base_table
from tunekit.data.formats.masks.class_files import find_class_file
from tunekit.data.formats.masks.files import SavedMask, read_painted
from tunekit.data.formats.masks.names import PairCandidate, pair_by_name
from tunekit.data.formats.reader import MASKS, Reader
from tunekit.data.formats.split_lists import ImagesBySplit, split_lists
from tunekit.data.formats.tree import PIXEL_SUFFIXES, VOLUME_SUFFIXES, FileTree, folder_of
from tunekit.data.sheets import SPLIT_HEADINGS, plain_heading
from tunekit.errors import UserError

_SUFFIX = "|".join(map(re.escape, PIXEL_SUFFIXES))
_PATH = re.compile(rf"[^\s,;\"'][^\t,;\"]{{0,400}}?(?:{_SUFFIX})(?=[\s,;\"']|$)", re.IGNORECASE)
_SNIFFED_BYTES = 2048
_COMPARED_MASKS = 6


class _Pairs(NamedTuple):
    masks: ImagesBySplit[str]
    notes: list[str]
    lists: Sequence[str] = ()
    """The list files that were used."""


class MaskPairsReader(Reader):
    """Reads images or volumes that each have a mask file."""

    name = "pairs"
    description = (
        "files of one name in folders such as images and masks, names such as 1.jpg and "
        "1_mask.png, or lists of pairs. data.masks can name the text that only the masks' "
        "paths hold"
    )
    kinds = (MASKS,)
    priority = 1  # Masks often lie beside the shapes that they were drawn from.

    def find(self) -> list[str]:
        return self.request.within_path(mask for _, _, mask in self._pairs.masks)

    def near_miss(self) -> str | None:
        files = map(PairCandidate.of, self.request.tree.ending(*PIXEL_SUFFIXES))
        if not (masks := [file.name for file in files if file.marks]):
            return None
        remedy = "A model learns only from training images that have masks"
        if masks[0].lower().endswith(VOLUME_SUFFIXES):
            remedy = "If a case has a file for each channel, stack those into one 4-D file"
        miss = f"{shown(masks, 1)} look like masks, but no image has such a name in the same split"
        return f"{miss}. {remedy}"

    def read(self, found: list[str]) -> MaskListing:
        tree, pairs = self.request.tree, self._pairs
        names, splits, masks = zip(*pairs.masks, strict=True)
        arrays = [name for name in names if name.lower().endswith(VOLUME_SUFFIXES)]
        if 0 < len(arrays) < len(names):
            raise UserError(
                f"{tree.root} has both images and volumes, such as {arrays[0]}; give one kind"
            )
        _refuse_separate_channels(tree, arrays)
        if not self.request.options.masks:
            _refuse_fields_of_view(tree, names, masks)
        files = list(map(tree.path, names))
        class_file = find_class_file(tree)
        return MaskListing(
            table=base_table(names, splits, self.request.options.group),
            files=files,
            label_files=[tree.path(name) for name in (*masks, *pairs.lists, class_file) if name],
            images=lambda: files,
            notes=pairs.notes + pairs.masks.notes(),
            whole=True,
            root=tree.root,
            masks=[SavedMask(name, tree.path(name)) for name in masks],
            class_file=tree.root / class_file if class_file else None,
            are_volumes=bool(arrays),
        )

    @cached_property
    def _pairs(self) -> _Pairs:
        return _find_pairs(self.request.tree, self.request.options.masks)


def _refuse_separate_channels(tree: FileTree, volumes: Sequence[str]) -> None:
    """Refuse nnU-Net's file for each channel, of which only the first would be paired."""
    seconds = {name.replace("_0000.", "_0001.") for name in volumes if "_0000." in name}
    if found := sorted(seconds.intersection(tree.ending(*VOLUME_SUFFIXES))):
        raise UserError(
            f"{tree.path(found[0])} is a second channel in a file of its own; "
            "stack each case's channels into one 4-D file"
        )


def _refuse_fields_of_view(tree: FileTree, images: Sequence[str], masks: Sequence[str]) -> None:
    """Refuse masks that all cover one large area, if there is another file for each image."""
    others = sorted(set(tree.ending(*IMAGE_SUFFIXES)) - {*images, *masks})
    if len(others) < len(masks) / 2 or len(masks) < _COMPARED_MASKS:
        return
    sample = masks[:: len(masks) // _COMPARED_MASKS]
    try:
        areas = [read_painted(tree.path(name)) for name in sample]
    except Exception:  # The store names the masks that cannot be read.
        return
    is_same = all(a.shape == areas[0].shape and (a == areas[0]).mean() > 0.95 for a in areas)
    if is_same and areas[0].mean() > 0.5:
        raise UserError(
            f"the masks, such as {masks[0]}, all cover the same area, so they seem to be the field "
            f"of view. Other images are in {shown(dict.fromkeys(map(folder_of, others)))}; "
            "with data.masks, name the text that only the true masks' paths hold"
        )


def _find_pairs(tree: FileTree, marker: str | None) -> _Pairs:
    """Pair by lists of pairs, or else by names. `marker` is the setting `data.masks`."""
    texts = tree.ending(".txt", ".csv", ".lst")
    files = [name for name in texts if _lists_pairs(tree.path(name))]
    masks, notes = _from_pair_lists(tree, files, marker)
    if masks:
        return _Pairs(masks, notes, files)
    pairs, notes = pair_by_name(tree, marker)
    notes += noted(files, "Lists of pairs that are not there, which are not used")
    lists = split_lists(texts if pairs else ())
    # VOC's other lists are for its other tasks.
    lists = {n: s for n, s in lists.items() if folder_of(n).endswith("Segmentation")} or lists
    masks, lost = _from_name_lists(tree, lists, pairs)
    if masks:
        unlisted = [image for image in pairs if image not in masks]
        notes += noted(lost, "Listed names that have no image with a mask")
        notes += noted(unlisted, "Images that no list names, and are passed over")
        return _Pairs(masks, notes, list(lists))
    for image, mask in pairs.items():
        masks.add(image, tree.split_of(image), mask)
    return _Pairs(masks, notes + noted(list(lists), "Lists that name none of the images"))


def _lists_pairs(file: str) -> bool:
    start = read_start(file, _SNIFFED_BYTES).decode(errors="replace")
    lines = start.splitlines() if re.search(_SUFFIX, start.lower()) else []  # `_PATH` is slow.
    return any(len(_PATH.findall(line)) == 2 for line in lines)


def _from_pair_lists(
    tree: FileTree, files: list[str], marker: str | None
) -> tuple[ImagesBySplit[str], list[str]]:
    masks, lost, unclear = ImagesBySplit[str](), [], []
    for name in files:
        lines = [
            (number, line, _PATH.findall(line)) for number, line in numbered_lines(tree.path(name))
        ]
        located = tree.find_each((p for *_, paths in lines for p in paths), name, PIXEL_SUFFIXES)
        has_splits = any(_tells_of_splits(line, bool(written)) for _, line, written in lines)
        for number, line, written in lines:
            if not written:  # A title or a header.
                continue
            found = [located[path] for path in written]
            if len(both := set(filter(None, found))) != 2:
                lost.append(f"{name}:{number}")
                continue
            image, mask = sorted(
                both, key=lambda f: (PairCandidate.of(f, marker).rank[:2], found.index(f))
            )
            words = _other_words(line)
            split = next(filter(None, map(split_called, words)), None)
            if has_splits and words and not split:
                unclear.append(f"{name}:{number}")
            split = split or tree.split_of(name, by_file_name=True)
            masks.add(image, split or tree.split_of(image), mask)
    return masks, [
        *noted(lost, "Listed pairs of which a file is missing, and that are passed over"),
        *noted(unclear, "Listed pairs whose split is not train, val or test, and is ignored"),
    ]


def _other_words(line: str) -> list[str]:
    """Return the words of a line that are not in its paths."""
    return re.findall(r"[^\s,;\"]+", _PATH.sub("", line))


def _tells_of_splits(line: str, has_paths: bool) -> bool:
    """Whether a line shows that its list has a column of splits, and not only other columns."""
    if has_paths:
        return any(map(split_called, _other_words(line)))
    return any(plain_heading(cell) in SPLIT_HEADINGS for cell in re.split(r"[,;\t]", line))


def _from_name_lists(
    tree: FileTree, lists: dict[str, str | None], pairs: dict[str, str]
) -> tuple[ImagesBySplit[str], list[str]]:
    """Return the listed pairs, and the lines that name none. Other columns may follow a name."""
    masks = ImagesBySplit[str]()
    namesakes, lost = defaultdict(list), []
    for image in map(PairCandidate.of, pairs if lists else ()):
        namesakes[image.bare].append(image)
    for name, split in lists.items():
        for number, line in numbered_lines(tree.path(name)):
            wanted = PairCandidate.of(line := line.replace("\\", "/"))
            if wanted.bare not in namesakes:
                wanted = PairCandidate.of(re.split(r"[\s,;]", line)[0])
            if not (found := namesakes.get(wanted.bare, [])):
                lost.append(f"{name}:{number}")
            for image in [file for file in found if wanted.place <= file.place] or found:
                masks.add(image.name, split, pairs[image.name])
    return masks, lost
