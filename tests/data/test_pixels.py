"""Images of measurements: how they are read, and how a data set's range is found."""

import io
import random
import sys
from contextlib import suppress

import imagecodecs
import numpy as np
import pillow_heif
import pyarrow as pa
import pytest
import tifffile
from PIL import ExifTags, Image
from support.images import dicom, tiff

from tunekit.data import decoding
from tunekit.data.formats.listing import ImageListing
from tunekit.data.pixels import PixelFormat, read_picture
from tunekit.data.rasters import read_values, size_of_image
from tunekit.data.scaling import common_range, extremes
from tunekit.data.store import ImageStore
from tunekit.errors import UserError


def field(low, high, dtype, *bands, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (24, 32, *bands)).astype(dtype)


def saved(values, kind="PNG", **options):
    Image.fromarray(values).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def heic(values):
    pillow_heif.from_pillow(Image.fromarray(values)).save(content := io.BytesIO())
    return content.getvalue()


def page_by_page(*pages):
    with tifffile.TiffWriter(content := io.BytesIO()) as writer:
        for page in pages:
            writer.write(page)
    return content.getvalue()


@pytest.fixture
def store_of(tmp_path):
    def store(files, side=32):
        table = pa.table({"name": [f"image{number}" for number in range(len(files))]})
        listing = ImageListing(table=table, files=[], images=lambda: files)
        return ImageStore.of(listing, side, tmp_path / str(hash(tuple(files))))

    return store


def images(store):
    return next(store.read([np.arange(len(store.table))]))


GREY, COLOUR = field(0, 4095, np.uint16, 1), field(0, 4095, np.uint16, 3)
FIVE, NIR = field(0, 4095, np.uint16, 5), field(1, 80, np.uint8, 4)
DARK_NIR = np.dstack([NIR[..., :3], np.where(NIR[..., 3] > 60, NIR[..., 3], 0)])
PLANES = np.moveaxis(FIVE, 2, 0)
FORMS = {
    "grey PNG": (saved(GREY[..., 0]), GREY),
    "PGM": (saved(GREY[..., 0], "PPM"), GREY),
    "colour PNG": (bytes(imagecodecs.png_encode(COLOUR)), COLOUR),
    "colour TIFF in LZW": (tiff(COLOUR, photometric="rgb", compression="lzw"), COLOUR),
    "opaque alpha": (tiff(np.dstack([COLOUR, GREY | 65535]), photometric="rgb"), COLOUR),
    "zero is white": (tiff(GREY[..., 0], photometric="miniswhite"), 65535 - GREY),
    "big-endian": (tiff(GREY[..., 0], byteorder=">"), GREY),
    "signed": (tiff(-GREY[..., 0].astype(np.int16)), -GREY.astype(np.int16)),
    "double": (tiff(GREY[..., 0] / 7), GREY / 7),
    "samples": (tiff(FIVE, photometric="minisblack", planarconfig="contig"), FIVE),
    "planes": (tiff(PLANES, photometric="minisblack", planarconfig="separate"), FIVE),
    "tiles": (tiff(PLANES, tile=(16, 16), compression="zlib"), FIVE),
    "ImageJ": (tiff(PLANES, imagej=True), FIVE),
    "OME": (tiff(PLANES, ome=True), FIVE),
    "pages and a thumbnail": (page_by_page(*PLANES, PLANES[0, ::2, ::2]), FIVE),
    "bands last, as imwrite saves them": (tiff(FIVE), FIVE),
    "three 8-bit pages": (page_by_page(*np.moveaxis(NIR, 2, 0)[:3]), NIR[..., :3]),
    "infrared tagged as alpha": (tiff(NIR, photometric="rgb"), NIR),
    "a dark band tagged as alpha": (tiff(DARK_NIR, photometric="rgb"), DARK_NIR),
    "infrared without a tag": (tiff(NIR).replace(b"\x52\x01\x03\0", b"\xff\xff\x03\0"), NIR),
    "infrared in a PNG": (saved(NIR), NIR),
    "turned": (tiff(np.rot90(COLOUR), extratags=[(274, "H", 1, 6)], photometric="rgb"), COLOUR),
    "DICOM": (dicom(GREY[..., 0]), GREY),
    "CT": (dicom(GREY[..., 0], RescaleSlope=2, RescaleIntercept=-1024), GREY * 2.0 - 1024),
    "inverted radiograph": (dicom(GREY[..., 0], "MONOCHROME1", Modality="DX"), 1 - GREY / 4095),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_value_of_every_band_is_read(form):
    content, values = FORMS[form]
    np.testing.assert_allclose(read_values(content), values, atol=1e-9)
    assert size_of_image(content) == (24, 32) and read_picture(content, 16).size == (16, 12)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_skipped_or_refused(store_of):
    rng, files = random.Random(0), []
    for content, _ in list(FORMS.values()) * 4:
        damaged = bytearray(content[: rng.choice([None, rng.randrange(len(content))])])
        for _ in range(3):
            damaged[rng.randrange(min(300, len(damaged)))] = rng.randrange(256)
        files.append(bytes(damaged))
    outcomes = set()
    for file in files:
        with suppress(UserError):
            outcomes.add(store_of([file]).fitted(np.arange(1)).table["error"].null_count)
    assert outcomes == {0, 1}


def test_a_photo_with_a_second_page_is_kept_among_photos(store_of):
    photo = NIR[..., :3]
    store = store_of([saved(photo), saved(photo[::-1]), page_by_page(photo, 255 - photo)])
    assert np.array_equal(images(store)[2], photo)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_photos_keep_their_pixels_with_any_real_alpha(store_of, kind):
    cut_out = np.dstack([NIR[..., :3], (NIR[..., 3] > 60) * np.uint8(255)])
    veiled = np.dstack([NIR[..., :3], np.full_like(NIR[..., 3], 128)])
    faint = np.dstack([NIR[..., :3], 200 + np.arange(24 * 32).reshape(24, 32) % 56]).astype("u1")
    assert read_values(saved(faint, kind)) is None
    files = [saved(each, kind) for each in (cut_out, veiled, NIR[..., :3], NIR[..., 0])]
    store = store_of(files)
    assert store.pixels == PixelFormat() and store.fitted(np.arange(4)) is store
    for image, file in zip(images(store), files, strict=True):
        assert np.array_equal(image, decoding.decode(file, 32)[0])


@pytest.mark.parametrize(
    "file",
    [
        saved(field(0, 65535, np.uint16)),
        tiff(field(0, 65535, np.uint16, 3), photometric="rgb"),
        tiff(field(0.1, 0.9, np.float32)),
        tiff(field(3, 250, np.float32)),
    ],
    ids=["grey", "colour", "shares", "levels"],
)
def test_values_that_fill_a_usual_range_look_as_in_a_viewer(store_of, file):
    [image] = images(store_of([file], side=16).fitted(np.arange(1)))
    assert np.array_equal(image, decoding.decode(file, 16)[0])


def test_one_range_from_the_training_rows_serves_all_images(store_of):
    spans = [(29300, 29600), (30600, 30900), (30000, 30100), (40000, 41000)]
    store = store_of([tiff(field(*span, np.uint16)) for span in spans]).fitted(np.arange(2))
    assert (*store.pixels.low, *store.pixels.high) == pytest.approx((29300, 30900), abs=5)
    assert [image.mean() for image in images(store)] == pytest.approx([24, 231, 120, 255], abs=2)
    assert store.count_flattened(np.arange(4)) == 1
    assert ImageStore(store.entry, 32).pixels == store.pixels


def test_each_of_many_bands_has_its_own_range(store_of):
    values = field(0, 1, np.float32, 5) * np.float32([1, 10, 3000, 0.01, 7]) - 5
    [image] = images(store_of([tiff(values)]).fitted(np.arange(1)))
    assert image.mean(axis=(0, 1)) == pytest.approx([127] * 5, abs=10)


def test_dead_pixels_and_gaps_do_not_widen_the_range_but_a_small_object_does():
    values = np.random.default_rng(0).uniform(300, 600, (200, 200)).astype(np.float32)
    values[::40, ::40], values[100:130], values[150:160], values[170:180] = (
        1e6,
        -9999,
        np.nan,
        -3e38,
    )
    assert np.ravel(extremes(read_values(tiff(values)))) == pytest.approx([300, 600], abs=2)
    values[5:8, 5:8] = 900
    assert extremes(read_values(tiff(values)))[1] == (900,)
    tagged = tiff(
        GREY[..., 0] | (GREY[..., 0] > 3000) * np.uint16(65535),
        extratags=[(42113, "s", 0, "65535")],
    )
    assert extremes(read_values(tagged))[1][0] <= 3000


def test_a_few_odd_images_do_not_widen_the_range():
    ranges = [((100.0,), (900.0,))] * 300 + [((-5e4,), (6e4,)), ((np.nan,), (np.nan,))]
    assert common_range(ranges) == ((100,), (900,))


def test_an_image_with_other_bands_than_most_is_named(store_of):
    store = store_of([tiff(FIVE), tiff(FIVE + 1), saved(NIR[..., :3])])
    assert store.table["error"].to_pylist()[2].endswith("the model's images are of 5 bands")
    with pytest.raises(UserError, match="image0 cannot be used: it is of 5 bands"):
        store.read_as(PixelFormat())


def test_bands_that_stay_encoded_read_the_same(store_of, monkeypatch):
    files = [
        tiff(
            np.kron(field(0, 4095, np.uint16, 4, seed=n), np.ones((8, 8, 1), np.uint16)),
            photometric="rgb",
        )
        for n in range(2)
    ]
    decoded = store_of(files, side=192).fitted(np.arange(2))
    monkeypatch.setenv("TUNEKIT_CACHE_LIMIT", "300kB")
    encoded = store_of(files[::-1], side=192).fitted(np.arange(2))
    assert encoded.is_encoded and np.array_equal(images(encoded)[::-1], images(decoded))


def test_a_winner_without_a_format_reads_every_file_as_a_photo():
    file = saved(GREY[..., 0])
    assert PixelFormat.of({}).decode(file, 32)[0].max() == 16
    assert PixelFormat.of({"pixels": {"bands": 3}}).decode(file, 32)[0].max() == 255


def test_heic_is_read_beside_other_photos(store_of):
    orange = np.full((24, 32, 3), (250, 120, 10), np.uint8)
    store = store_of([heic(orange), saved(orange)])
    assert store.pixels.libraries == ("pillow_heif",)
    np.testing.assert_allclose(*images(store), atol=3)


def test_a_turned_heic_is_read_upright():
    image, exif = (
        Image.fromarray(np.repeat(np.uint8([[0], [255]]), 16, 0).repeat(64, 1)),
        Image.Exif(),
    )
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.from_pillow(image).save(content := io.BytesIO(), exif=exif.tobytes())
    pixels, shape = decoding.decode(content.getvalue(), 64)
    assert shape == size_of_image(content.getvalue()) == (64, 32)
    assert pixels[:, :12].min() > 240 and pixels[:, 20:].max() < 15


@pytest.mark.parametrize(("library", "extra"), [("pillow_heif", "heic"), ("pydicom", "dicom")])
def test_a_missing_library_is_named_and_no_file_is_skipped(store_of, monkeypatch, library, extra):
    file = heic(NIR[..., :3]) if extra == "heic" else dicom(GREY[..., 0])
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=f"image1: .*extra `{extra}` .*pip install {library}"):
        store_of([saved(NIR[..., :3]), file])
