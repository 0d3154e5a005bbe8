from pathlib import Path

import pytest
from PIL import Image
from support import video_bombs
from support.capped import outcomes_of
from support.videos import listed, write_files, write_frames, write_video

from tunekit.errors import UserError
from tunekit.tasks.vad import decoding
from tunekit.tasks.vad.decoding import BrokenVideo, square_frames


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return outcomes_of(video_bombs, tmp_path_factory.mktemp("bombs"))


@pytest.mark.parametrize("name", video_bombs.BOMBS)
def test_a_huge_video_is_refused_quickly_under_a_memory_cap(name, outcomes):
    message, seconds = outcomes[name]
    assert video_bombs.BOMBS[name][1] in message and seconds < 3


def test_frames_are_counted_before_any_is_decoded(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FRAMES", 5)
    for video in (write_video("a.mkv", [9] * 6), write_frames("a", [9] * 6)):
        with pytest.raises(BrokenVideo, match="frames; cut it into parts"):
            next(square_frames(video, 8, []))


def test_a_list_cannot_ask_for_more_frames():
    write_files({"a.npy": (6, 4), "a.txt": "a|900000000|[1, 5]"})
    with pytest.raises(UserError, match=r"a\.txt:1: .* the limit is 3,000,000"):
        listed()


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF"])
def test_a_still_image_is_no_video_whatever_it_is_called(form):
    Image.radial_gradient("L").convert("RGB").save("upload", form)
    with pytest.raises(BrokenVideo, match="still image"):
        next(square_frames("upload", 8, []))


def test_frames_of_sixteen_bits_are_not_flattened():
    Path("a").mkdir()
    for number in range(2):
        Image.new("I;16", (8, 8), 3000).save(f"a/{number}.png")
    with pytest.raises(BrokenVideo, match=r"0\.png cannot be read: it has over 8 bits"):
        next(square_frames("a", 8, []))
