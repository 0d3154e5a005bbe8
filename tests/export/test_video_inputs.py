"""What a winner that learned from raw videos takes, and what it refuses."""

import csv
import shutil
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from support.videos import write_files, write_photos

import tunekit
from tunekit.errors import UserError
from tunekit.export.pyfunc import Model
from tunekit.tasks.registry import load_predictor


def cut(file, folder):
    Path(folder).mkdir(parents=True)
    with av.open(file) as video:
        for number, frame in enumerate(video.decode(video=0)):
            frame.to_image().save(f"{folder}/{number}.png")


def test_frames_are_scored_as_their_video_is(winner, caplog):
    won = winner("vad")
    for number, file in enumerate(won.files):
        cut(file, f"data/{Path(file).parent.name}/v{number}")
    write_photos("data/photos")
    tunekit.predict(won.folder, "data", out="out", fps=25)
    [span] = (row for row in _table("out/spans.csv") if "photos" not in row["path"])
    assert span["path"].startswith("data/anomalous/v")
    assert float(span["start"]) == int(span["first_frame"]) / 25
    found = tunekit.predict(won.folder, "data", out="out")
    assert found.count == 2 and "data/photos (it seems to hold still images" in caplog.text

    shutil.rmtree("data/photos")
    write_files({"events.csv": f"video,start_sec,end_sec\n{span['path']},0.4,0.88"})
    assert tunekit.evaluate(won.folder, ["data.fps=25"], data="data").metrics["frame_auc"] > 0.9

    packed = Path(shutil.make_archive("frames", "zip", next(Path("data").glob("*/v0"))))
    served = Model(load_predictor(won.folder / "winner"))
    [scores] = served.predict(pd.DataFrame({"video": [packed.read_bytes()]}))["scores"]
    np.testing.assert_allclose(scores, won.answers[0], atol=0.05)


def test_a_photo_is_refused(winner):
    folder = winner("vad").folder
    write_photos("photos")
    with pytest.raises(UserError, match=r"0\.jpg \(it is a still image"):
        tunekit.predict(folder, "photos/0.jpg")
    with pytest.raises(UserError, match=r"photos \(it seems to hold still images"):
        tunekit.predict(folder, "photos")
    table = pd.DataFrame({"video": [Path("photos/0.jpg").read_bytes()]})
    with pytest.raises(ValueError, match="it is a still image"):
        Model(load_predictor(folder / "winner")).predict(table)


def _table(file):
    return csv.DictReader(Path(file).read_text("utf-8-sig").splitlines())
