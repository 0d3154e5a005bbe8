"""Seeded damage to valid files: to their bytes, their words, their structure and their places."""

import io
import json
import os
import re
import shutil
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

LONG = 60_000
"""A text of this length stalls any step whose time grows with the square of it."""
NUMBERS = [0, 1, -1, 2, 255, 256, 0.5, -0.0, 1e-320, 1e30, 1e308, 2**31, 2**63, 10**400]
NUMBERS += [float("nan"), float("inf")]
WORDS = [
    *("", " ", ".", "..", "../up.png", "~", "~nobody-here/a", "C:\\a\\b.jpg", "a/", "*", "(", "#"),
    *("\0", "a\0.jpg", "\ud800", "\udcff.png", "\ufeff", "\x85", "\u2028", "é", "²", "٣", "İ"),
    *("train", "val", "test", "label", "path", "null", "true", "NA", "=1", "#00FF00", "1e999"),
    *('"', "'", ",", ";", "\t", "\n", "\r", ":", ": ", "|", "[", "]", "{", "<", "&", "- ", "? "),
    *("&a ", "*a", "<<: ", "!!int ", "!!binary ", "!x ", "%YAML 1.7\n---\n", '"\\U99999999"'),
    *('"\\0"', '"\\ud800"', "0x_", "0b", "._", "999999999", "x" * 300),
    *(part * (LONG // len(part)) for part in ("9", "_", " ", "a/", ".npy", "[", '["",[')),
    *map(str, NUMBERS),
]
_NAMES = ["train", "val", "test", "unlabelled", "images", "mask", "é", "\udcff", " ", "a\nb", "1"]
_TYPES = ["?", "u1", "i1", ">i2", "u8", "f2", ">f4", "g", "c8", "U1", "S0", "M8[s]", "i1,f4", "O"]
_SHAPES = [(), (0,), (1,), (5,), (0, 4), (1, 1), (6, 4), (3, 0, 4), (1, 1, 1), (5, 5, 5), (2,) * 5]
_COLUMNS = [
    *(pa.scalar(value) for value in (None, True, -1, 2**62, 0.5, "", "\0", b"\xff", [1], {"a": 1})),
    *(pa.scalar({"bytes": value, "path": value}) for value in (7, "x", [1], None)),
    *(pa.scalar(2**62, kind) for kind in (pa.timestamp("ms"), pa.duration("s"))),
    pa.scalar(2**30, pa.date32()),
    pa.array([b"\xff"]).view(pa.string())[0],
]


def mutate(file, rng):
    """One change, of a kind that fits the file."""
    if rng.random() < 0.12:
        return _misplace(file, rng)
    content = file.read_bytes()
    change = rng.choice([changed_bytes, *_STRUCTURAL.get(file.suffix, [_words, _words, _lines])])
    file.write_bytes(change(content, rng))


def any_value(rng, words=WORDS):
    inner = rng.choice(rng.choice([NUMBERS, words, words, [None, True, [], {}]]))
    return rng.choice([inner, inner, inner, [inner], [inner] * 4, {rng.choice(words): inner}])


def changed_tree(tree, rng, words=WORDS):
    """`tree`, in which one node was removed, renamed, repeated or replaced."""
    top = [tree]
    places = list(_places(top))
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    match rng.randrange(6):
        case 0 if holder is not top:
            del holder[key]
        case 1 if isinstance(holder, dict):
            holder[rng.choice(words)] = holder.pop(key)
        case 2:
            holder[key] = json.loads(json.dumps(other[other_key]))
        case _:
            holder[key] = json.loads(json.dumps(any_value(rng, words)))
    return top[0]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def _encoded(text):
    return text.encode(errors="backslashreplace")


def changed_bytes(content, rng):
    # Headers and footers hold what is parsed.
    size = len(content)
    at = rng.choice([rng.randint(0, size), rng.randint(0, min(size, 128))])
    head, tail = content[:at], content[at:]
    match rng.randrange(7):
        case 0:
            return head
        case 1:
            return head + tail[rng.randint(1, 16) :]
        case 2:
            return head + _encoded(rng.choice(WORDS)) + tail
        case 3:
            return content.decode("latin-1").encode(rng.choice(["utf-16", "utf-16-le", "utf-32"]))
    noise = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff\xff\xff\x7f", b"\0", b"9", b"-"])
    return head + noise + tail[len(noise) :]


def _words(content, rng):
    parts = re.split(rng.choice([rb"([\w.]+)", rb"([^\s,:<>\"]+)", rb"(\W)"]), content)
    parts[rng.randrange(len(parts))] = rng.choice(
        [_encoded(rng.choice(WORDS)), _encoded(rng.choice(WORDS)), rng.choice(parts)]
    )
    return b"".join(parts)


def _lines(content, rng):
    lines = content.split(b"\n")
    at = rng.randrange(len(lines))
    lines[at : at + rng.choice([0, 1, 1, 99])] = rng.choice(
        [[], [rng.choice(lines)], [_encoded(rng.choice(WORDS))]]
    )
    return b"\n".join(lines)


def _json(content, rng):
    return json.dumps(changed_tree(json.loads(content), rng)).encode()


def _xml(content, rng):
    root = ElementTree.fromstring(content)
    parent = rng.choice([node for node in root.iter() if len(node)])
    child = rng.choice(list(parent))
    if rng.random() < 0.3:
        parent.remove(child)
    else:
        child.text = rng.choice(WORDS)
    return _encoded(ElementTree.tostring(root, "unicode"))


def _any_array(rng, shape):
    shape = rng.choice([shape, shape, shape[::-1], rng.choice(_SHAPES)])
    if rng.random() < 0.3:
        return np.full(shape, float(rng.choice([1e30, 1e308, "nan", -1, 0.5])))
    counted = np.arange(np.prod(shape, dtype=int)).reshape(shape) % rng.choice([1, 2, 300])
    return counted.astype(rng.choice(_TYPES))


def _npy(content, rng):
    np.save(file := io.BytesIO(), _any_array(rng, np.load(io.BytesIO(content)).shape))
    return file.getvalue()


def _npy_header(content, rng):
    """It promises what the file does not hold."""
    shape = tuple(rng.choices([-1, 0, 1, 4, 2**31, 2**62, 2**70], k=rng.randint(0, 3)))
    header = {"descr": rng.choice(_TYPES), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + content[128:]


def _npz(content, rng):
    arrays = dict(np.load(io.BytesIO(content)))
    name = rng.choice(list(arrays))
    arrays[rng.choice([name, name, "other"])] = _any_array(rng, arrays.pop(name).shape)
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _image(content, rng):
    image = Image.open(io.BytesIO(content))
    size = rng.choice([image.size, image.size, image.size[::-1], (1, 1), (1, 700), (300, 2)])
    mode = rng.choice(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "I;16", "F"])
    pixels = rng.choice([rng.randbytes, bytes])(4 * size[0] * size[1])
    image = Image.frombytes(mode, size, pixels)
    with suppress(OSError, ValueError):  # Only TIFF holds every mode.
        image.save(file := io.BytesIO(), rng.choice(["PNG", "GIF", "JPEG", "BMP"]))
        return file.getvalue()
    image.save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


def _parquet(content, rng):
    table = pq.read_table(pa.BufferReader(content))
    at, about = rng.randrange(table.num_columns), table.schema.metadata
    match rng.randrange(6):
        case 0:
            table = table.slice(0, rng.randrange(3))
        case 1:
            names = table.column_names
            names[at] = rng.choice([*names, "", "image.bytes", "Label"])
            table = table.rename_columns(names)
        case 2 if about:
            change = rng.choice([_json, _words])
            table = table.replace_schema_metadata({k: change(v, rng) for k, v in about.items()})
        case _:
            column = pa.repeat(rng.choice(_COLUMNS), len(table))
            table = table.set_column(at, table.column_names[at], column)
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def _misplace(file, rng):
    name = rng.choice(_NAMES)
    if (kind := rng.randrange(8)) < 2:
        return shutil.copy(file, file.with_name(f"{name * kind}{file.stem}_2{file.suffix}"))
    if kind == 2:
        return file.rename(file.with_name(name + file.suffix))
    if kind == 3:
        (file.parent / name).mkdir(exist_ok=True)
        return file.rename(file.parent / name / file.name)
    file.unlink()
    if kind == 4:
        file.mkdir()
    elif kind == 5:
        file.symlink_to(rng.choice(["gone", file.name, "."]))
    elif kind == 6:
        os.mkfifo(file)


_STRUCTURAL = {
    ".json": [_json, _json, _json, _words],
    ".xml": [_xml, _xml, _words],
    ".npy": [_npy, _npy_header],
    ".npz": [_npz],
    ".png": [_image],
    ".jpg": [_image],
    ".parquet": [_parquet, _parquet],
}
