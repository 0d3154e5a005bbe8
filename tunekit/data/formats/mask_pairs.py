"""Pairs and splits from list files, where the data has them, and else from names and folders."""

import re
from collections import defaultdict
from pathlib import Path

from tunekit.data.files import noted, numbered_lines, split_called
from tunekit.data.formats.mask_names import File, pair_by_name
from tunekit.data.formats.split_lists import Roster, split_lists
from tunekit.data.formats.tree import PIXEL_SUFFIXES, Tree, folder_of
from tunekit.data.sheets import SPLIT_HEADINGS, plain_heading

_SUFFIX = "|".join(map(re.escape, PIXEL_SUFFIXES))
_PATH = re.compile(rf"[^\s,;\"'][^\t,;\"]{{0,400}}?(?:{_SUFFIX})(?=[\s,;\"']|$)", re.IGNORECASE)
_SNIFFED_BYTES = 2048


def listed_pairs(tree: Tree, marker: str | None) -> tuple[Roster[str], list[str]]:
    """Each image with its split and its mask, and notes for the user."""
    texts = tree.ending(".txt", ".csv", ".lst")
    files = [name for name in texts if _lists_pairs(tree.path(name))]
    roster, notes = _from_pair_lists(tree, files, marker)
    if roster:
        return roster, notes
    pairs, notes = pair_by_name(tree, marker)
    notes += noted(files, "Lists of pairs that are not there, which are not used")
    lists = split_lists(texts)
    # VOC's other lists are for its other tasks.
    lists = {n: s for n, s in lists.items() if folder_of(n).endswith("Segmentation")} or lists
    roster, lost = _from_name_lists(tree, lists, pairs)
    if roster:
        unlisted = [image for image in pairs if image not in roster]
        notes += noted(lost, "Listed names that have no image with a mask")
        return roster, notes + noted(unlisted, "Images that no list names, and are passed over")
    for image, mask in pairs.items():
        roster.add(image, tree.split_of(image), mask)
    return roster, notes + noted(list(lists), "Lists that name none of the images")


def _lists_pairs(file: str) -> bool:
    with Path(file).open("rb") as stream:
        start = stream.read(_SNIFFED_BYTES).replace(b"\0", b"").decode(errors="replace")
    return any(len(_PATH.findall(line)) == 2 for line in start.splitlines())


def _from_pair_lists(
    tree: Tree, files: list[str], marker: str | None
) -> tuple[Roster[str], list[str]]:
    roster, lost, unclear = Roster[str](), [], []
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
            image, mask = sorted(both, key=lambda f: (File.of(f, marker).rank[:2], found.index(f)))
            words = _other_words(line)
            split = next(filter(None, map(split_called, words)), None)
            if has_splits and words and not split:
                unclear.append(f"{name}:{number}")
            split = split or tree.split_of(name, by_file_name=True)
            roster.add(image, split or tree.split_of(image), mask)
    return roster, [
        *noted(lost, "Listed pairs of which a file is missing, and that are passed over"),
        *noted(unclear, "Listed pairs whose split is not train, val or test, and is ignored"),
    ]


def _other_words(line: str) -> list[str]:
    """All but the paths."""
    return re.findall(r"[^\s,;\"]+", _PATH.sub("", line))


def _tells_of_splits(line: str, has_paths: bool) -> bool:
    """Whether it shows that its list has a column of splits, and not only others."""
    if has_paths:
        return any(map(split_called, _other_words(line)))
    return any(plain_heading(cell) in SPLIT_HEADINGS for cell in re.split(r"[,;\t]", line))


def _from_name_lists(
    tree: Tree, lists: dict[str, str | None], pairs: dict[str, str]
) -> tuple[Roster[str], list[str]]:
    """With the lines that name no pair. A name may be followed by other columns."""
    roster, namesakes, lost = Roster[str](), defaultdict(list), []
    for image in map(File.of, pairs if lists else ()):
        namesakes[image.bare].append(image)
    for name, split in lists.items():
        for number, line in numbered_lines(tree.path(name)):
            wanted = File.of(line := line.replace("\\", "/"))
            if wanted.bare not in namesakes:
                wanted = File.of(re.split(r"[\s,;]", line)[0])
            if not (found := namesakes.get(wanted.bare, [])):
                lost.append(f"{name}:{number}")
            for image in [file for file in found if wanted.place <= file.place] or found:
                roster.add(image.name, split, pairs[image.name])
    return roster, lost
