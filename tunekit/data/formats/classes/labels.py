"""Tell what a column of labels holds: a class for each image, several tags, or a measurement."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from tunekit.data.files import printable, some
from tunekit.data.formats.tables import Cell
from tunekit.data.sheets import heading_words
from tunekit.errors import UserError

Label = str | tuple[str, ...]
"""A class, which is empty for an image without a label, or all the tags of an image."""

UNLABELLED = ("unlabelled", "unlabeled")

_MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
_MARKER = re.compile(r"-1|-100|-99+|-+|\?+")
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}$]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?( ?(%|[kcm]?[gm]))?")
_MEASURES = re.compile(
    r"(bone)?age|years?|months?|count|num|price|weight|mass|height|length|size|area|score|rating|"
    r"value|amount|angle|temperature|speed|distance|percent|bmi|kg|cm"
)
_CODES = re.compile(r"class.*|category.*|species.*|id|code")
_ROUND_NUMBER = re.compile(r"\d+(,(00?|50?|25|75|000|500))?")
"""A comma in these is that of a fraction or of thousands, and parts no tags."""
_CLOSES_EARLY = re.compile(r".[^'\"(\[{]*[)\]}].")
"""A name such as `(a) cat (small)` only looks like a list."""
_MOST_GRADES = 10
"""A column with no more numbers than this holds grades, which are classes."""
_SEVERAL_ROWS = 0.05
"""If fewer images than this share have rows with different labels, those are mistakes."""
_SHORTEST_WORD = 3
"""In shorter names case often matters, as in `a` and `A`, or `Co` and `CO`."""
_AS_WRITTEN = "add data.labels=classes"


def clean_label(cell: str) -> str:
    """Return a cell as a label. `1.0` becomes `1`, and `NA` and its like become empty."""
    label = unicodedata.normalize("NFC", " ".join(cell.split()))
    return "" if label in _MISSING else re.sub(r"^(-?\d+)\.0$", r"\1", label)


def as_whole(label: str) -> str:
    """Return a whole number such as `1.00` or NumPy's `1.0e+01` in digits, and other text as is."""
    is_whole = re.fullmatch(r"-?\d{1,9}(\.00?|(\.\d+)?[eE]\+0\d)", label) and not float(label) % 1
    return str(int(float(label))) if is_whole else label


def as_cell(value: Any) -> Cell:
    """Return a value of JSON or Parquet as a cell."""
    if value is None or value != value:
        return None
    if isinstance(value, dict) and list(value) == ["choices"]:  # Label Studio writes these.
        return as_cell(value["choices"])
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return _tags([printable(item) for item in value if item is not None])
    return printable(value)


def read_labels(
    cells: Sequence[Cell], images: Sequence[Hashable], heading: str, wanted: str
) -> tuple[dict[int, Label], list[str]]:
    """Return the label of each row by its number, and notes on how the cells were taken.

    The labels are all classes or all tags, apart from missing ones. `images` tells which rows are
    of one image, whose first row gets all its tags. `wanted` is the setting `data.labels`. Raises
    `UserError` if the column `heading` holds measurements.
    """
    counts, notes = Counter(cells), list[str]()
    meanings = {cell: clean_label(cell) if isinstance(cell, str) else cell for cell in counts}
    labels = {cell: "" if label is None else label for cell, label in meanings.items()}
    has_rows = wanted != "classes" and _has_row_for_each_tag([labels[c] for c in cells], images)
    if wanted != "classes":
        labels = _interpreted(labels, counts, heading, wanted == "tags", has_rows, notes)
    if not any(isinstance(label, tuple) and len(label) != 1 for label in labels.values()):
        if wanted != "tags" and not has_rows:
            return {row: "".join(labels[cell]) for row, cell in enumerate(cells)}, notes
    elif wanted == "classes":
        raise UserError("data.labels is classes, but some images have several tags, or none")
    if "" in counts:
        labels[""] = ()
        notes.append(f"An empty cell in '{heading}' is an image with no tag ({counts['']:,})")
    if has_rows and wanted == "auto":
        notes.append(f"Images have several rows, so each row is a tag. If not, {_AS_WRITTEN}")
    return _gathered([labels[cell] for cell in cells], images), notes


def merged_spellings(counts: Mapping[str, int]) -> tuple[dict[str, str], list[str]]:
    """Return the commonest spelling of each class that has several, and a note.

    Spellings may differ in case, in the width of their letters, or by a final full stop.
    """
    spellings = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        if len(name) >= _SHORTEST_WORD:
            spellings[unicodedata.normalize("NFKC", name).casefold().removesuffix(".")].append(name)
    renamed = {name: usual for usual, *others in spellings.values() for name in others}
    pairs = some([f"{name} as {usual}" for name, usual in renamed.items()])
    note = f"Classes that differ only in case are taken as one: {pairs}"
    return renamed, [note] if renamed else []


def are_measurements(texts: Collection[str], rows: int, heading: str) -> bool:
    """Whether the different `texts` in the `rows` cells of a column are measured numbers."""
    numbers = [as_whole(text) for text in texts if _NUMBER.fullmatch(text)]
    if len(numbers) < max(3, 0.9 * len(texts)):
        return False
    words = heading_words(heading)
    are_codes = any(map(_CODES.fullmatch, words))
    are_many, are_unique = len(numbers) > _MOST_GRADES, len(numbers) > 0.6 * rows
    if not all(number.lstrip("-+").isdecimal() for number in numbers):
        return are_unique or (are_many and not are_codes)
    if not are_many or are_codes:
        return False
    return any(map(_MEASURES.fullmatch, words)) or (are_unique and not _count_up(numbers))


def _refuse_measurements(texts: Collection[str], rows: int, heading: str) -> None:
    if are_measurements(texts, rows, heading):
        raise UserError(
            f"the column '{heading}' holds {len(texts):,} different numbers, such as "
            f"{some(list(texts)[:3])}, so it is a measurement, and predicting it is regression. "
            "tunekit has no such task built in; examples/regression_task adds one. If the numbers "
            f"stand for classes or tags, {_AS_WRITTEN} or data.labels=tags"
        )


def _count_up(numbers: Collection[str]) -> bool:
    """Whether these are all the whole numbers from 0 or 1 on, as the indexes of classes are."""
    return set(numbers) <= set(map(str, range(len(numbers) + 1)))


def _interpreted(
    labels: dict[Cell, Label],
    counts: Counter[Cell],
    heading: str,
    are_tags: bool,
    has_rows: bool,
    notes: list[str],
) -> dict[Cell, Label]:
    """Return `labels` without marks for a missing label, parted into tags, and spelled alike."""
    texts = dict.fromkeys(label for label in labels.values() if label and isinstance(label, str))
    changes: dict[Label, Label] = {}
    for marker in _markers(texts):
        notes.append(f"'{marker}' is taken to mean no label. If it is a class, {_AS_WRITTEN}")
        changes[marker] = ""
        del texts[marker]
    if choices := _choices(texts):
        changes |= {text: (text,) for text in texts} | choices
        texts = {}
    if record := next((text for text in texts if re.match(r"\[?\{.*:", text[:200])), None):
        raise UserError(
            f"the column '{heading}' holds records, such as {record[:60]}, and not names of "
            "classes. Boxes are for the task detection, and outlines for segmentation"
        )
    if not are_tags:
        rows = sum(counts[cell] for cell, label in labels.items() if label in texts)
        _refuse_measurements(texts, rows, heading)
        if len(texts) > _MOST_GRADES and all(map(str.isdecimal, texts)) and not _count_up(texts):
            notes.append(
                f"Each of the {len(texts):,} numbers in '{heading}' is taken as a class. If they "
                "are measured, this is regression, which examples/regression_task adds"
            )
    changes |= _in_brackets(texts) or ({} if has_rows else _parted(texts, heading, are_tags, notes))
    labels = {cell: changes.get(label, label) for cell, label in labels.items()}
    return _in_one_spelling(_without_vectors(labels, heading), counts, notes)


def _markers(texts: Collection[str]) -> list[str]:
    """Return the texts that stand for no label. Among symbols, or beside one class, -1 is none."""
    words = [text for text in texts if text.lower() in UNLABELLED]
    signs = [text for text in texts if _MARKER.fullmatch(as_whole(text))]
    others = set(texts).difference(words, signs)
    has_symbols = any(re.fullmatch(r"-.*|\W", text) for text in others)
    return words if has_symbols or len(others) < 2 else words + signs


def _choices(texts: Collection[str]) -> dict[Label, Label]:
    """Return the tags in the cells where Label Studio has put several choices, as JSON."""
    found: dict[Label, Label] = {}
    for text in texts:
        with suppress(RecursionError, ValueError):
            if text.startswith('{"choices"') and isinstance(
                tags := as_cell(json.loads(text)), tuple
            ):
                found[text] = tags
    return found


def _in_brackets(texts: Collection[str]) -> dict[Label, Label]:
    """Return the items of each text, if all are lists as Python, NumPy or JSON write them."""
    if not all(text[0] + text[-1] in ("[]", "()", "{}") for text in texts):
        return {}
    if any(map(_CLOSES_EARLY.match, texts)):
        return {}

    def items(text: str) -> list[str]:
        bare = r"[^\s,][^,]*" if "," in text else r"\S+"
        return re.findall(rf"""'[^']*'|"[^"]*"|{bare}""", text)

    return {text: _tags([item.strip("'\"") for item in items(text[1:-1])]) for text in texts}


def _parted(
    texts: Collection[str], heading: str, are_tags: bool, notes: list[str]
) -> dict[Label, Label]:
    """Return the tags in each text, or nothing if the texts are the names of classes."""
    signs = ["|", ";", ",", *(sign for sign in "+&/" if _joins_tags(sign, texts, are_tags)), " "]
    separator = next((sign for sign in signs if any(sign in text for text in texts)), None)
    if separator is None:
        return {}
    lists = [_tags(text.split(separator)) for text in texts]
    tags: dict[Label, Label] = dict(zip(texts, lists, strict=True))
    if are_tags:
        return tags
    is_called_so = "tags" in heading_words(heading)
    if all(tag.isdecimal() for tag in chain(*lists)):
        are_tags = is_called_so or not all(map(_ROUND_NUMBER.fullmatch, texts))
    elif separator in "+&/":
        are_tags = True
    elif separator == " " and not is_called_so:
        are_tags = _words_are_tags(lists)
    elif separator == " " or (separator == "," and any(", " in text for text in texts)):
        are_tags = _phrases_are_tags(lists) or (is_called_so and separator == ",")
    else:
        are_tags = is_called_so or len(set(map(len, lists))) > 1 or bool(_moving(lists))
    if not are_tags:
        return {}
    example = max(texts, key=lambda text: len(tags[text]))[:60]
    notes.append(f"A label such as '{example}' is read as several tags. If not, {_AS_WRITTEN}")
    return tags


def _words_are_tags(lists: list[tuple[str, ...]]) -> bool:
    """Whether words are tags, and not parts of names such as `golden retriever` or `two of clubs`.

    Tags also stand alone, or many of them come in any company and at any place.
    """
    words = len(set(chain(*lists)))
    return _parts_stand_alone(lists) or words <= min(len(lists), 3 * len(_moving(lists)))


def _joins_tags(sign: str, texts: Collection[str], are_tags: bool) -> bool:
    """Whether `sign` joins tags, as in `cat+dog`, unlike that in `A+`, `3+4` or `T-shirt/top`."""
    lists = [_tags(text.split(sign)) for text in texts]
    joined = [part for each in lists if len(each) > 1 for part in each]
    if are_tags and sign == "+":
        return bool(joined)
    return not all(map(str.isdecimal, joined)) and _parts_stand_alone(lists)


def _parts_stand_alone(lists: list[tuple[str, ...]]) -> bool:
    alone = {each[0] for each in lists if len(each) == 1}
    longer = [each for each in lists if len(each) > 1]
    return 2 * sum(len(alone.intersection(each)) > 1 for each in longer) > len(longer)


def _phrases_are_tags(lists: list[tuple[str, ...]]) -> bool:
    """Whether phrases are tags, and not parts of names such as `tench, Tinca tinca`."""
    uses = Counter(chain(*lists))
    parts = [part for each in lists if len(each) > 1 for part in each]
    free = _moving(lists) | {each[0] for each in lists if len(each) == 1}
    return 2 * sum(uses[part] > 1 for part in parts) > len(parts) and not free.isdisjoint(parts)


def _moving(lists: list[tuple[str, ...]]) -> set[str]:
    """Return the parts that keep no one place, whether counted from the start or from the end."""

    def moved(step: int) -> set[str]:
        places = {pair for each in lists if len(each) > 1 for pair in enumerate(each[::step])}
        return {part for part, count in Counter(part for _, part in places).items() if count > 1}

    return moved(1) & moved(-1)


def _tags(parts: list[str]) -> tuple[str, ...]:
    return tuple(filter(None, map(clean_label, parts)))


def _without_vectors(labels: dict[Cell, Label], heading: str) -> dict[Cell, Label]:
    """Turn lists such as `[0, 1, 1]` into the places of their ones, and refuse measured lists."""
    lists = [label for label in labels.values() if isinstance(label, tuple)]
    items = set(chain(*lists))
    if any(re.fullmatch(r"-?\d+\.\d+", item) for item in items):
        _refuse_measurements(items, len(lists) + sum(map(len, lists)), heading)
    if items != {"0", "1"} or len(set(map(len, lists))) > 1 or len(lists[0]) < 2:
        return labels
    return labels | {
        cell: tuple(str(place) for place, flag in enumerate(label) if flag == "1")
        for cell, label in labels.items()
        if isinstance(label, tuple)
    }


def _in_one_spelling(
    labels: dict[Cell, Label], counts: Counter[Cell], notes: list[str]
) -> dict[Cell, Label]:
    names = Counter[str]()
    for cell, label in labels.items():
        for name in [label] if isinstance(label, str) else label:
            names[name] += counts[cell]
    renamed, note = merged_spellings(names)
    notes += note

    def respelled(label: Label) -> Label:
        if isinstance(label, str):
            return renamed.get(label, label)
        return tuple(dict.fromkeys(renamed.get(tag, tag) for tag in label))

    return {cell: respelled(label) for cell, label in labels.items()}


def _has_row_for_each_tag(labels: Sequence[Label], images: Sequence[Hashable]) -> bool:
    if (count := len(set(images))) == len(images):
        return False
    pairs = {(image, str(label).casefold()) for image, label in zip(images, labels, strict=True)}
    rows = Counter(image for image, label in pairs if label and not _MARKER.fullmatch(label))
    return sum(number > 1 for number in rows.values()) > max(1, _SEVERAL_ROWS * count)


def _gathered(labels: Sequence[Label], images: Sequence[Hashable]) -> dict[int, Label]:
    """Return all the tags of each image, by the number of its first row."""
    rows = defaultdict(list)
    for row, image in enumerate(images):
        rows[image].append(row)
    gathered: dict[int, Label] = {}
    for own in rows.values():
        given = [labels[row] for row in own if labels[row] != ""]
        tags = chain.from_iterable([label] if isinstance(label, str) else label for label in given)
        gathered[own[0]] = tuple(dict.fromkeys(tags)) if given else ""
    return gathered
