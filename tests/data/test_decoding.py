import io

import numpy as np
import pytest
from PIL import Image

from tunekit.data import decoding
from tunekit.data.decoding import TooManyPixels

ORANGE = (250, 120, 10)


def decode(content, side):
    return decoding.decode(content, side)[0]


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def flat(mode, colour, size=(12, 8)):
    return Image.new(mode, size, colour)


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        pytest.param(saved(flat("L", 77)), [77], id="grey"),
        pytest.param(saved(flat("1", 1)), [255] * 3, id="one bit"),
        pytest.param(saved(flat("RGB", ORANGE).quantize()), ORANGE, id="palette"),
        pytest.param(saved(flat("RGBA", (*ORANGE, 255))), ORANGE, id="opaque"),
        pytest.param(saved(flat("RGBA", (0, 0, 0, 0))), [255] * 3, id="transparent"),
        pytest.param(saved(flat("P", 0), transparency=0), [255] * 3, id="transparent palette"),
        pytest.param(saved(flat("RGB", ORANGE).convert("CMYK"), "JPEG"), ORANGE, id="CMYK"),
        pytest.param(saved(flat("I;16", 100 * 257)), [100], id="16-bit PNG"),
        pytest.param(saved(flat("I;16B", 100 * 257), "TIFF"), [100], id="16-bit TIFF"),
        pytest.param(saved(flat("F", 0.2), "TIFF"), [51], id="float TIFF"),
    ],
)
def test_every_mode_gives_its_colour(content, colour):
    pixels = decode(content, side=8)
    assert pixels.shape == (8, 12, len(colour)) and pixels.dtype == np.uint8
    assert np.abs(pixels.astype(int) - colour).max() <= 2


def test_exif_rotation_is_applied():
    upright = flat("L", 0, (32, 64))
    upright.paste(255, (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = decode(saved(upright.rotate(90, expand=True), "JPEG", exif=exif), side=16)
    assert pixels.shape == (32, 16, 1)
    assert pixels[:12].min() > 240 and pixels[20:].max() < 15


def test_images_shrink_but_never_grow_and_strips_are_cut():
    assert decode(saved(flat("L", 0, (60, 40))), side=20).shape == (20, 30, 1)
    assert decode(saved(flat("L", 0, (6, 4))), side=20).shape == (4, 6, 1)
    assert decode(saved(flat("L", 0, (4000, 4))), side=20).shape == (4, 12, 1)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("height", [decoding.MAX_PIXELS // 10_000 + 1, 30_000])
def test_the_pixel_limit_is_met_from_the_header_alone(height):
    with pytest.raises(TooManyPixels):
        decode(f"P5 10000 {height} 255 ".encode(), side=8)
