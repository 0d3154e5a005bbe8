"""Small generated data sets, whose classes differ in colour."""

import io

import numpy as np
from PIL import Image

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}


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
