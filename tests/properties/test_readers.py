"""Whatever is done to users' data, its reader gives a data set or a message."""

import shutil
from pathlib import Path

import pytest
from support.mutations import changed_bytes, mutate
from support.samples import SAMPLES
from support.videos import write_video

from tunekit.data.cache import cache_folder
from tunekit.errors import UserError
from tunekit.tasks.vad.video import BrokenVideo, extract

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_data_gives_a_data_set_or_a_message(name, holds, tmp_path):
    write, read = SAMPLES[name]
    # It lies deep, so that a path that gains a `..` stays among the test's own files.
    valid, root = tmp_path / "valid", tmp_path / "a/b/c/data"
    write(valid)
    read(valid)
    files = sorted(file.relative_to(valid) for file in valid.rglob("*") if file.is_file())
    weights = [1 if file.suffix in (".png", ".jpg", ".npy") else 8 for file in files]

    def attempt(rng):
        for folder in (root, cache_folder()):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(valid, root)
        for file in dict.fromkeys(rng.choices(files, weights, k=rng.choice([1, 1, 2]))):
            mutate(root / file, rng)
        dataset = read(root)
        dataset.publish()
        assert len(dataset.splits["train"])
        "".join(getattr(dataset, "classes", [])).encode()  # They go into tables and reports.

    holds(attempt, 30)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_damaged_video_gives_frames_or_a_message(name, holds):
    content = write_video(name, [50] * 8).read_bytes()

    def attempt(rng):
        Path(name).write_bytes(changed_bytes(content, rng))
        try:
            found = extract(name, lambda snippets: snippets.mean((2, 3, 4)), 4, 8)
        except BrokenVideo as error:  # Extraction gathers these into one `UserError`.
            raise UserError(str(error)) from None
        assert len(found.streams["rgb"]) == (len(found.seconds) + 3) // 4

    holds(attempt, 60)
