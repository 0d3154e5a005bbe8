import logging
import struct
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
from support.building import PARTS, build
from support.parts import Brightness
from support.replay import opening
from support.videos import read, write_video

import tunekit
from tunekit.driver.specs import fit_defaults, load_any_spec, with_stored_shipped_spec
from tunekit.engine.placement import Machine
from tunekit.errors import UserError
from tunekit.ledger.state import SearchState
from tunekit.models import backbones
from tunekit.tasks.vad import extraction
from tunekit.tasks.vad.decoding import BrokenVideo
from tunekit.tasks.vad.model import load_scorer
from tunekit.tasks.vad.video import extract, extract_as_for

OWN = {"extractor": f"{PARTS}:Brightness", "snippet": 4, "image_size": 16}


def features(file):
    return extract(file, Brightness(), 4, 16)


@pytest.fixture
def clips():
    for number in range(4):
        write_video(f"data/normal/n{number}.mp4", [40] * (21 + number))
        write_video(f"data/anomalous/a{number}.mkv", [40] * 12 + [200] * (9 + number))


def test_a_snippet_is_so_many_frames_whatever_their_times():
    times = np.cumsum([0, *[40] * 5, *[500] * 4]).tolist()
    found = features(write_video("a.mkv", [20] * 4 + [200] * 6, times))
    assert found.seconds == pytest.approx(np.array(times) / 1000)
    dark, bright, last = found.streams["rgb"].mean(axis=1)
    assert dark < 0.4 and bright > 0.8 and last == pytest.approx(bright, abs=0.02)


@pytest.mark.parametrize("stated", [7, 500])
def test_a_wrong_count_in_the_header_changes_nothing(stated):
    content = bytearray(write_video("a.avi", [90] * 50).read_bytes())
    for chunk, offset in [(b"avih", 24), (b"strh", 40)]:
        struct.pack_into("<I", content, content.index(chunk) + offset, stated)
    Path("b.avi").write_bytes(content)
    with av.open("b.avi") as container:
        assert container.streams.video[0].frames == stated
    assert np.array_equal(features("b.avi").streams["rgb"], features("a.avi").streams["rgb"])


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})],
)
def test_a_truncated_video_is_refused(name, options):
    content = write_video(name, [90] * 200, **options).read_bytes()
    assert len(features(name).seconds) == 200
    Path(name).write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(BrokenVideo, match="truncated"):
        features(name)


def test_a_long_video_that_lost_a_little_is_refused():
    content = write_video("a.mkv", [90] * 1500).read_bytes()
    with av.open("a.mkv") as container:
        end = [packet.pos for packet in container.demux()][1450]
    Path("a.mkv").write_bytes(content[:end])
    with pytest.raises(BrokenVideo, match="truncated"):
        features("a.mkv")


def test_a_phone_video_is_turned_upright():
    upright, turned = (write_video(f"{r}.mp4", [0] * 4, rotation=r) for r in (0, 180))
    assert (
        features(upright).streams["top"].min() > 0.9 > 0.2 > features(turned).streams["top"].max()
    )


def test_extraction_goes_on_where_it_stopped(clips, monkeypatch, caplog):
    def interrupting(file, *arguments):
        if file.endswith("n2.mp4"):
            raise KeyboardInterrupt
        return extract(file, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(extraction, "extract", interrupting)
        read(**OWN)
    with caplog.at_level(logging.INFO):
        first, again = read(**OWN), read(**OWN)
    [message] = [m for m in caplog.messages if m.startswith("Extracting")]
    assert message in {f"Extracting features from {n} of 8 videos" for n in (1, 2)}
    assert first.facts == again.facts and first.facts.channels == {"rgb": 3, "top": 4}
    assert [clip.frames for clip in first.clips] == [21, 22, 23, 24] * 2


def test_features_follow_the_extractors_weights(clips):
    Path("own.py").write_text(
        "import torch\n"
        "def net():\n"
        "    scale = torch.nn.PReLU(init=float(open('slope').read()))\n"
        "    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool3d(1), torch.nn.Flatten(), scale)"
    )
    entries = []
    for slope in "121":
        Path("slope").write_text(slope)
        entries.append(read(**OWN | {"extractor": f"{Path.cwd()}/own.py:net"}).entry)
    assert entries[0] == entries[2] != entries[1]


@pytest.mark.usefixtures("fork_servers")
def test_init_extracts_nothing_and_check_extracts_once(clips):
    Path("counted.py").write_text(
        "def net():\n"
        "    print(file=open('built', 'a'))\n"
        "    return lambda snippets: snippets.mean(dim=(3, 4)).flatten(1)"
    )
    file = tunekit.init("vad", {"data.extractor": "counted.py:net", "data.snippet": 4}, data="data")
    assert "8, of which 4 are anomalous" in file.read_text() and not Path("built").exists()
    result = tunekit.check(file, {"space.model": "mlp", "space.width": 64, "space.window": 30})
    assert result.problem is None and result.data["Streams"] == "rgb (12 channels)"
    assert Path("built").read_text() == "\n"


def test_all_broken_videos_are_named_at_once(clips):
    for name in ("n1", "n3"):
        Path(f"data/normal/{name}.mp4").write_bytes(b"")
    with pytest.raises(UserError, match=r"2 of the videos .*n1.mp4 \(it is truncated.*n3.mp4"):
        read(**OWN)


def test_the_winner_scores_a_video_file_as_evaluation_did(clips, monkeypatch):
    weights = timm.create_model("test_resnet").state_dict()
    monkeypatch.setattr(backbones, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: weights)
    data = {"path": "data", "backbone": "test_resnet", "snippet": 4, "image_size": 32}
    trainer = build("vad", {"lr": 0.01}, {"data": data})
    backbones.forget_backbones()
    assert [trainer.step() for _ in range(5)][-1]["video_auc"] == 1
    (winner := Path("winner")).mkdir()
    trainer.export(winner)
    table = pq.read_table(winner / "frame_scores.parquet").to_pandas()
    for name, frames in table.groupby("video"):
        found = extract_as_for(winner, f"data/{name}")
        [scores] = load_scorer(winner).score([found.streams])
        assert scores == pytest.approx(frames["score"][::4].to_numpy(), abs=1e-4)
        assert frames["seconds"].to_numpy() == pytest.approx(np.arange(len(frames)) / 25)
    assert table["video"].nunique() == 2


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        ("gone.py:Net", "gone.py does not exist"),
        ("torch.nn:Identity", r"should give \(\d+, channels\)"),
        ("torch.nn:Linear", "the extractor cannot be built"),
    ],
)
def test_a_faulty_extractor_is_explained(clips, extractor, message):
    with pytest.raises(UserError, match=message):
        build("vad", {}, {"data.path": "data", "data.extractor": extractor})


def shipped(*overrides, name="vad", earlier=None):
    spec = load_any_spec(name, overrides, "data")
    spec = with_stored_shipped_spec(spec, earlier) if earlier else spec
    return fit_defaults(spec, earlier, [Machine(2)])


def test_raw_videos_get_the_best_backbone_that_has_the_time_and_keep_it(clips):
    hurried, patient = shipped("search.time=0.01"), shipped("search.time=1h")
    assert "mobilenet" in hurried.data.backbone
    assert "dinov2" in patient.data.backbone and patient.data.image_size == 126
    assert shipped("search.time=1h", earlier=SearchState(opening(hurried))).data == hurried.data
    assert shipped("data.image_size=70").data.image_size == 70


def test_a_student_takes_the_features_of_its_teacher(clips, monkeypatch):
    how = {"backbone": {"model_name": "resnet50"}, "image_size": 96}
    trained = SimpleNamespace(scorer=SimpleNamespace(config={"extraction": how}))
    monkeypatch.setattr("tunekit.tasks.vad.teacher.load_teacher", lambda *_: trained)
    data = shipped("space.teacher=data", name="vad_distil").data
    assert (data.backbone, data.image_size) == ("resnet50", 96)


def test_a_search_that_began_without_folds_goes_on_as_it_was(clips):
    older = load_any_spec({"task": "vad", "space": {"lr": {"uniform": [0, 1]}}}, (), "data")
    spec = shipped(earlier=SearchState(opening(older)))
    assert (spec.space, spec.data, spec.goal) == (older.space, older.data, older.goal)
