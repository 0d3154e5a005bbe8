"""Small files that unpack to gigabytes, and a program that reads them with little memory."""

import gzip
import io
import tarfile
import zipfile
import zlib
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile

from support import drawn, exports, samples
from support.capped import try_capped
from support.exports import write
from support.images import dicom, tiff
from tunekit.errors import UserError
from tunekit.tasks.classification.data import read_listing
from tunekit.tasks.classification.settings import ClassificationData

_LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def _chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def png(side, bits=8):
    header = _chunk(b"IHDR", side.to_bytes(4) * 2 + bytes([bits, 2, 0, 0, 0]))
    return b"\x89PNG\r\n\x1a\n" + header + _chunk(b"IDAT", zlib.compress(bytes(10**6)))


def npz(file, shape, dtype="u1", compression=zipfile.ZIP_DEFLATED):
    """Only the start of its arrays is there, which no reader can know without unpacking them."""
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(start := io.BytesIO(), header)
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name in ("image.npy", "mask.npy"):
            archive.writestr(name, start.getvalue() + bytes(10**5))
    return file


def _claiming(values, tags, **options):
    """Return a small TIFF whose header has other `tags`."""
    content = io.BytesIO(tiff(values, metadata=None, compression="zlib", **options))
    with tifffile.TiffFile(content) as file:
        for name, value in tags.items():
            file.pages.first.tags[name].overwrite(value)
    return content.getvalue()


def _sides(side, of="Image"):
    return {f"{of}Width": side, f"{of}Length": side}


def _image(content):
    def read(root):
        samples.folders(root)[0].write_bytes(content())
        if reasons := samples.read_classes(root).unreadable:
            raise UserError(reasons[0])

    return read


def _mask(root):
    samples.masks_by_name(root)
    (root / "masks/0.png").write_bytes(png(12_000))
    samples.read_masks(root)


def _archive(*arguments):
    def read(root):
        root.mkdir()
        npz(root / "case.npz", *arguments)
        samples.read_masks(root)

    return read


def _entities(declarations):
    def read(root):
        text = exports.voc_text("a", [("&e9;", 1, 1, 9, 9)])
        write(
            next(exports.voc(root).rglob("a.xml")), f"<!DOCTYPE annotation [{declarations}]>{text}"
        )
        samples.read_boxes(root)

    return read


def _yolo(config):
    def read(root):
        write(exports.yolo(root) / "data.yaml", f"train: images/train\n{config}")
        samples.read_boxes(root)

    return read


def _parquet(rows, image=b"x", label="a"):
    def read(root):
        first = np.zeros(rows, np.int8)
        values = {"image": [image], "label": [label]}
        table = pa.table({k: pa.DictionaryArray.from_arrays(first, v) for k, v in values.items()})
        root.mkdir()
        pq.write_table(table, root / "all.parquet", compression="zstd", store_schema=False)
        for _ in read_listing(root, ClassificationData()).images():
            pass

    return read


_WIDE = np.zeros((16, 16), np.uint16)


def _nifti(**fields):
    def read(root):
        header = nibabel.Nifti1Header()
        for name, value in ({"vox_offset": 352} | fields).items():
            header[name] = value
        root.mkdir()
        for name in ("a.nii.gz", "a_mask.nii.gz"):
            (root / name).write_bytes(gzip.compress(header.binaryblock + bytes(10**5)))
        samples.read_masks(root)

    return read


def _drawn(writer, file, old, new):
    def read(root):
        exports.edit(writer(root) / file, old, new)
        samples.read_masks(root)

    return read


def _zip(root):
    with zipfile.ZipFile(file := root.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jpg", b"")
        archive.filelist[0].file_size = 10**9
    samples.read_classes(file)


def _tar(root):
    member = tarfile.TarInfo("a.jpg")
    member.size = 10**11
    (file := root.with_suffix(".tgz")).write_bytes(gzip.compress(member.tobuf() + bytes(10**6)))
    samples.read_classes(file)


_NESTED = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 20}">' for n in range(9))
BOMBS = {
    "image": (_image(lambda: png(12_000)), "past the limit"),
    "image past Pillow's limit": (_image(lambda: png(60_000)), "past the limit"),
    "16-bit image": (_image(lambda: png(12_000, bits=16)), "past the limit"),
    "tiff": (_image(lambda: _claiming(_WIDE, _sides(60_000))), "120 million pixels"),
    "tiff of large bands": (
        _image(lambda: _claiming(np.dstack([_WIDE] * 9), _sides(10_000), planarconfig="contig")),
        "1 GB",
    ),
    "tiff of one huge tile": (
        _image(lambda: _claiming(_WIDE, _sides(60_000, "Tile"), tile=(16, 16))),
        "1 GB",
    ),
    "tiff of many pages": (_image(lambda: tiff(np.stack([_WIDE] * 1000))), "256 bands"),
    "dicom": (_image(lambda: dicom(_WIDE, Rows=60_000, Columns=60_000)), "past the limit"),
    "deflated dicom": (_image(lambda: dicom(_WIDE, syntax="1.2.840.10008.1.2.1.99")), "deflated"),
    "mask": (_mask, "past the limit"),
    "npz": (_archive((900, 1000, 1000)), "past the limit"),
    "npz of long texts": (_archive((9, 9, 9), "S9999999"), "past the limit"),
    "npz in bzip2": (_archive((9, 9, 9), "u1", zipfile.ZIP_BZIP2), "not compressed as NumPy"),
    "nifti": (_nifti(dim=[3, 900, 1000, 1000, 1, 1, 1, 1]), "past the limit"),
    "nifti with a long header": (_nifti(vox_offset=2**31), "past the limit"),
    "zip": (_zip, "past the limit"),
    "tar": (_tar, "past the limit"),
    "runs": (_drawn(drawn.cvat, "annotations.xml", 'width="28"', 'width="9e6"'), "past the limit"),
    "a frame": (_drawn(drawn.labelme, "val/d.json", ": 80", ": 9000000"), "past the limit"),
    "nested entities": (_entities(f'<!ENTITY e0 "ha">{_NESTED}'), "XML entities"),
    "an entity that is a file": (_entities('<!ENTITY e9 SYSTEM "b.xml">'), "XML entities"),
    "nested aliases": (_yolo(f"{_LAUGHS}names: *a40\nnames: *a40"), "aliases expanded"),
    "a cycle of aliases": (_yolo("names: &a [*a, *a]"), "aliases expanded"),
    "aliases of a text": (_yolo(f"a: &a {'x ' * 10_000}\nnames: [{'*a,' * 500}]"), "expanded"),
    "parquet of many rows": (_parquet(2_000_000), "'label' unpacks to"),
    "parquet of one long label": (_parquet(5000, label="a" * 10**6), "'label' unpacks to"),
    "parquet of one large image": (_parquet(5000, image=bytes(10**7)), "'image' unpacks to"),
}


if __name__ == "__main__":
    pa.set_cpu_count(1)
    samples.parquet(Path("sound").resolve())
    samples.read_classes(Path("sound").resolve())  # Libraries set up their threads and pools.
    roots = (Path(str(number)).resolve() for number in range(len(BOMBS)))
    attempts = {name: partial(read, next(roots)) for name, (read, _) in BOMBS.items()}
    try_capped(attempts, UserError, megabytes=400)
