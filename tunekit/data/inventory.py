"""Account for every file of a data folder: what was read as what, what was left out, and why."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tunekit.data.archives import ARCHIVE_SUFFIXES
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import printable, shown, some, walk
from tunekit.data.formats.listing import Listing
from tunekit.data.formats.tree import ARRAY_SUFFIXES
from tunekit.data.formats.videos.frames import VIDEO_SUFFIXES
from tunekit.plurals import counted

_UNUSED = "Unused"
"""The heading of files that may be samples or labels, and that none of the reader's notes names."""

HEADINGS = ("Files", "Read as", _UNUSED, "Left out")

_LABEL_SUFFIXES = (
    *(".csv", ".tsv", ".jsonl", ".json", ".geojson", ".xml", ".txt", ".parquet"),
    *(".xlsx", ".xls", ".ods", ".mat", ".pkl"),
)
_UNSUPPORTED_SUFFIXES = (".jxl", ".jp2", ".exr", ".psd", ".dng", ".cr2", ".nef", ".arw", ".svg")
_DOCUMENTS = re.compile(
    r"(readme|licen[cs]e|citation|requirements|sample_?submission|dataset_(info|dict)).*"
    r"|.*\.(md|pdf|html|docx?|py|ipynb|ya?ml|ini)"
)
_MAY_BE_DATA = {
    "images that no label or list names": IMAGE_SUFFIXES,
    "images of a type that tunekit does not read": _UNSUPPORTED_SUFFIXES,
    "videos or arrays that are not among the samples": (*VIDEO_SUFFIXES, *ARRAY_SUFFIXES),
    "files that may hold labels, but are no part of the format that was read": _LABEL_SUFFIXES,
}
_REASONS = _MAY_BE_DATA | {"archives, which are read only when given as the data": ARCHIVE_SUFFIXES}
_NOTE = re.compile(r"(?P<what>.+?)(?: \((?P<count>[\d,]+)\))?: .+", re.DOTALL)
"""A note on files, such as `noted` gives, which names only the first few."""
_BETWEEN_NAMES = re.compile(r"/|[,:] | and [\d,]+ more")


def take_inventory(listing: Listing) -> dict[str, str]:
    """Return what the data holds, what was read as what, and what was left out, by heading.

    Hidden files and those that systems leave behind are not counted. Of data that was given as a
    file, only the files that it names are.
    """
    if listing.origin is None:
        return {}
    path, form = listing.origin
    samples, labels = _samples_and_labels(listing)
    root = os.path.abspath(path if path.is_dir() else path.parent)  # noqa: PTH100 (as in `walk`)
    read = f"the format {form}, with the samples from {_summed_up(samples, root)}"
    if labels:
        read += f" and the labels from {_summed_up(labels, root)}"
    try:
        files = list(walk(root, ("",))) if path.is_dir() else sorted(samples | labels)
    except OSError as error:
        return {"Files": f"{printable(error.filename)} cannot be listed", "Read as": read}
    left_out = (_within(root, file) for file in files if file not in samples and file not in labels)
    facts = {"Files": f"{counted(len(files), 'file')}: {by_type(files)}", "Read as": read}
    return facts | (_explained(left_out, listing.notes) or {"Left out": "nothing"})


def unused_notes(inventory: Mapping[str, str]) -> list[str]:
    """Return a note on the files that were left out, if they may be samples or labels."""
    return [f"Not used: {inventory[_UNUSED]}"] if _UNUSED in inventory else []


def by_type(files: Iterable[str | Path]) -> str:
    """Return how many of `files` have each suffix, as in "3,670 .jpg, 1 .txt"."""
    counts = Counter(map(_suffix, map(str, files))).most_common()
    return some([f"{count:,} {printable(suffix)}" for suffix, count in counts], 8)


def _samples_and_labels(listing: Listing) -> tuple[set[str], set[str]]:
    """Return the absolute paths of both. A sheet among images holds labels, and no samples."""
    files = set(map(os.path.abspath, listing.files))
    samples = {file for file in files if not file.lower().endswith(_LABEL_SUFFIXES)} or files
    return samples, files.union(map(os.path.abspath, listing.label_files)) - samples


def _summed_up(files: Collection[str], root: str) -> str:
    if len(files) > 3:
        return by_type(files)
    return shown(_within(root, file) for file in sorted(files))


def _explained(left_out: Iterable[str], notes: Sequence[str]) -> dict[str, str]:
    """Return the files that were left out with the reasons, under `_UNUSED` where that matters."""
    by_reason = defaultdict(list)
    for file in left_out:
        by_reason[_reason(_file_name(file).lower())].append(file)
    by_heading = defaultdict(list)
    for reason, files in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        noted = _noted_reasons(files, notes)
        heading = _UNUSED if reason in _MAY_BE_DATA and not noted else "Left out"
        by_heading[heading].append(f"{by_type(files)} ({noted or reason}): {shown(files, 3)}")
    return {heading: "; ".join(texts) for heading, texts in by_heading.items()}


def _reason(name: str) -> str:
    if _DOCUMENTS.fullmatch(name):
        return "documents, settings and code"
    reasons = (reason for reason, suffixes in _REASONS.items() if name.endswith(suffixes))
    return next(reasons, "of a type that tunekit does not read")


def _noted_reasons(files: Sequence[str], notes: Sequence[str]) -> str | None:
    """Return what the notes that name any of `files` say, if together they count them all."""
    names = {printable(_file_name(file)) for file in files}
    reasons, total = [], 0
    for note in notes:
        if (parts := _NOTE.fullmatch(note)) and not names.isdisjoint(_BETWEEN_NAMES.split(note)):
            reasons.append(note[0].lower() + parts["what"][1:])
            total += int(parts["count"].replace(",", "")) if parts["count"] else len(files)
    return "; ".join(reasons) if total >= len(files) else None


def _suffix(file: str) -> str:
    stem, dot, suffix = file.rpartition(".")
    if not dot or os.sep in suffix:
        return "without a suffix"
    return (f"{stem[-4:]}.{suffix}" if stem.endswith((".nii", ".tar")) else f".{suffix}").lower()


def _within(root: str, file: str) -> str:
    return file.removeprefix(root + os.sep)


def _file_name(file: str) -> str:
    return file.rpartition(os.sep)[2]
