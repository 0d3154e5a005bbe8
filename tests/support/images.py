"""Small generated data sets, whose classes differ in colour."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
TAGS = list(COLOURS)


def picture(label, number, size=(24, 20)):
    rng = np.random.default_rng([number, *label.encode()])
    pixels = np.array(COLOURS.get(label, (128, 128, 128))) + rng.integers(-40, 40, (*size[::-1], 3))
    return Image.fromarray(pixels.astype(np.uint8))


def class_folders(root, count=10, first=0, labels=COLOURS):
    for label in labels:
        (root / label).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + count):
            picture(label, number).save(root / label / f"{number:03}.png")
    return root


def partly_labelled(root):
    """Each class has three labelled images, and four that are not, with the class in their name."""
    (class_folders(root, count=3) / "unlabelled").mkdir()
    for label in COLOURS:
        for number in range(4):
            picture(label, 100 + number).save(root / "unlabelled" / f"{label}-{number}.png")
    return root


def write_tagged(root="tagged", count=64, tags_of=None):
    """Image `n` is bright in the channel of each of its tags, which are the bits of `n`."""
    (root := Path(root)).mkdir()
    rows, rng = ["image,labels"], np.random.default_rng(count)
    for number in range(count):
        has = np.array([number & 1, number >> 1 & 1, number >> 2 & 1])
        pixels = 140 * has[::-1] + rng.integers(0, 100, (16, 16, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"{number}.png")
        tags = tags_of(number) if tags_of else np.compress(has, TAGS)
        rows.append(f"{number}.png,{';'.join(tags)}")
    (root / "labels.csv").write_text("\n".join(rows))
    return root.resolve()


def write_scenes(task, bands):
    """Write thermal-like images, in whose last band an object is hot or, as in `file`, warm."""
    rng, root = np.random.default_rng(0), Path("data").resolve()
    for number in range(12):
        values = rng.integers(29300, 29600, (32, 40, bands), np.uint16)
        values[6:22, 8:28, -1] += (1300, 600)[number % 2]
        folder = "images" if task in ("detection", "segmentation") else "ab"[number % 2]
        (file := root / folder / f"{number}.tif").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(tiff(values.squeeze()))
        if task == "detection":
            (root / "labels").mkdir(exist_ok=True)
            (root / f"labels/{number}.txt").write_text("0 0.45 0.44 0.5 0.5")
        elif task == "segmentation":
            (root / "masks").mkdir(exist_ok=True)
            Image.fromarray(values[..., -1] > 29700).save(root / f"masks/{number}.png")
    return {"data.path": str(root), "data.val_fraction": 0.25, "data.test_fraction": 0}, file


def tiff(values, **options):
    import tifffile

    tifffile.imwrite(content := io.BytesIO(), values, **options)
    return content.getvalue()


def dicom(values, photometric="MONOCHROME2", **tags):
    """A file of 12 bits a value."""
    import pydicom

    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(values, photometric, 12)
    file.file_meta.TransferSyntaxUID = tags.pop("syntax", pydicom.uid.ExplicitVRLittleEndian)
    file.update(tags)
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()
