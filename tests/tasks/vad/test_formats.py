from pathlib import Path

import numpy as np
import pytest
from support.videos import read, write_files

from tunekit.data.formats.videos.lines import VideoLabels, read_rest
from tunekit.errors import UserError

PLAIN = {f"{kind}/{n}.npy": (6, 4) for kind in ("normal", "anomalous") for n in range(3)}
UCF = [f"{kind}00{n}_x264" for kind in ("Abuse", "Normal_Videos") for n in range(4)]


def by_split(dataset, split):
    clips = (dataset.clips[row] for row in dataset.splits[split])
    return {Path(c.name).name: (c.is_anomalous, c.frames, c.spans) for c in clips}


@pytest.mark.parametrize(
    ("rest", "labels"),
    [
        ("", VideoLabels()),
        (",1", VideoLabels(True)),
        (",test,False", VideoLabels(False, split="test")),
        (" Normal", VideoLabels(False)),
        ("  Abuse  165  240  -1  -1  ", VideoLabels(True, None, ((164, 240),))),
        ("  Normal  -1  -1  -1  -1", VideoLabels(False, None, ())),
        ("|300|[10, 20, 41, 50]", VideoLabels(True, 300, ((9, 20), (40, 50)))),
        (" 876 -1", VideoLabels(False, 876, ())),
        (" 0 15 19 30", VideoLabels(True, None, ((0, 15), (19, 30)))),
    ],
)
def test_each_form_of_line_is_read(rest, labels):
    assert read_rest(rest) == labels


def test_ucf_crime_with_ten_crops_and_windows_paths():
    test = [UCF[0], UCF[4]]
    files = {f"ten_crop_i3d/{name}_i3d.npy": (5, 10, 4) for name in UCF}
    files["ucf-i3d-test.list"] = "\ufeff" + "".join(f"G:\\my data\\{n}_i3d.npy\r\n" for n in test)
    files["Temporal.txt"] = f"{UCF[4]}.mp4  Normal  -1 -1 -1 -1\n{UCF[0]}.mp4  Abuse  17  99 -1 -1"
    write_files(files)
    dataset = read()
    assert list(by_split(dataset, "test").values()) == [(True, 80, ((16, 99),)), (False, 80, ())]
    assert dataset.clips[0].truth().sum() == 64 and dataset.labels.sum() == 4
    assert dataset.clips[0].streams["rgb"].shape == [5, 10, 4]
    Path("data/ucf-i3d-test.list").unlink()
    assert read().facts.fingerprint == dataset.facts.fingerprint


def test_text_crop_files_and_arrays_give_the_same_data():
    values = np.random.default_rng(0).random((len(UCF), 5, 2, 9), np.float32)
    for name, video in zip(UCF, values, strict=True):
        write_files({f"{name}.npy": video}, "whole")
        write_files({f"{name}__{c}.npy": video[:, c] for c in range(2)}, "apart")
        write_files({f"{name}.mp4.npy": video[:, 0]}, "single")
        lines = (" ".join(map(str, row)) + " \r\n" for row in video[:, 0])
        write_files({f"{name}_C.txt": "".join(lines)}, "text")
    assert read("whole").facts.mean == read("apart").facts.mean != read("single").facts.mean
    assert read("text").facts.mean == read("single").facts.mean


def test_xd_violence_with_two_streams_and_sound_without_crops():
    names = [f"v=a.b__#{n}_label_{kind}" for kind in ("A", "B1-G-0") for n in range(4)]
    files = {"annotations.txt": f"{names[4]}.mp4 0 10 20 30\n"}
    for number, name in enumerate(names):
        test = "Test" if number % 4 == 0 else ""
        files[f"vggish-features/{test or 'train'}/{name}__vggish.npy"] = (3, 2)
        for stream in ("RGB", "Flow"):
            files |= {f"i3d-features/{stream}{test}/{name}__{c}.npy": (3, 4) for c in range(5)}
    write_files(files)
    dataset = read()
    assert dataset.facts.channels == {"rgb": 4, "audio": 2, "flow": 4}
    assert [found[2] for found in by_split(dataset, "test").values()] == [None, ((0, 10), (20, 30))]


def test_shanghaitech_with_id_lists_and_masks():
    ids = [f"01_{'0' * zeros}{n}" for zeros in (2, 3) for n in range(4)]
    files = {f"features/{name}_i3d.npy": (2, 10, 4) for name in ids}
    files |= {"SH_Train.txt": "\n".join(ids[1:4] + ids[5:]), "SH_Test.txt": "01_000\n01_0000"}
    write_files(files | {"test_frame_mask/01_0000.npy": np.arange(25) >= 20})
    assert by_split(read(), "test") == {
        "01_000_i3d.npy": (False, 32, None),
        "01_0000_i3d.npy": (True, 25, ((20, 25),)),
    }


def test_namesakes_are_told_apart_by_their_folders():
    files = {f"{s}/{name}": shape for s in ("rgb", "flow") for name, shape in PLAIN.items()}
    write_files(files | {"test.csv": 'video,label\n"/old/normal/1.mp4",0\n', "README.txt": "Hi"})
    dataset = read()
    assert [dataset.clips[row].name for row in dataset.splits["test"]] == ["rgb/normal/1.npy"]
    for clip in dataset.clips:
        assert clip.streams["rgb"].files[0].endswith(clip.name)
        assert clip.streams["flow"].files[0].endswith(clip.name.replace("rgb/", "flow/"))


def test_streams_with_other_names_have_to_be_named():
    write_files({f"{s}/{name}": shape for s in ("near", "far") for name, shape in PLAIN.items()})
    assert read(streams=["near", "far"]).facts.channels == {"far": 4, "near": 4}
    assert "for streams, set data.streams" in read().notes[0]


@pytest.mark.parametrize("wrapper", ["", "my-test-data/"])
def test_folders_give_splits_and_outrank_the_benchmarks_names(wrapper):
    names = [f"{s}/{name}" for s in ("train", "test") for name in PLAIN]
    write_files({wrapper + name[:-5] + f"cam/01_00{name[-5:]}": (6, 4) for name in names})
    np.save("data/notes.npy", {"a": 1})
    dataset = read()
    assert (len(dataset.splits["test"]), dataset.labels.sum()) == (6, 6)


def test_only_the_chosen_lists_count():
    write_files(PLAIN | {"test.txt": "normal/0.mp4,A", "folds/test_001.txt": "gone.mp4"})
    assert by_split(read(lists=["test.txt"]), "test") == {"0.npy": (False, 96, None)}
    with pytest.raises(UserError, match=r"did you mean 'test\.txt'"):
        read(lists=["tset.txt"])


def test_a_negated_folder_a_split_column_and_a_long_span_are_understood():
    files = {name.replace("normal", "non_anomalous"): shape for name, shape in PLAIN.items()}
    write_files(files | {"more.csv": "anomalous/0.npy,test,10,900\nnon_anomalous/0.npy,test,0"})
    dataset = read()
    assert dataset.labels.sum() == 3 and len(dataset.splits["test"]) == 2
    assert "anomalous/0.npy (900 of 96)" in dataset.notes[-1]


def test_twelve_crop_files_are_one_video():
    write_files({name.replace(".", f"__{c}."): (3, 4) for name in PLAIN for c in range(12)})
    assert [clip.streams["rgb"].shape for clip in read().clips] == [[3, 12, 4]] * 6


def test_a_group_stays_on_one_side():
    write_files(
        {
            f"{k}/cam{c}_{n}.npy": (3, 4)
            for k in ("normal", "fights")
            for c in range(5)
            for n in range(3)
        }
    )
    dataset = read(group=r"cam(\d)")
    train, val = ({name[3] for name in by_split(dataset, split)} for split in ("train", "val"))
    assert val and not train & val
    assert "taken as anomalous (15)" in dataset.notes[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.txt": "normal/0.mp4\nnormal/7.mp4"}, r"test.txt:2: .*missing \(1\): normal/7.mp4"),
        ({"test.txt": "0.mp4"}, "test.txt:1: '0.mp4' could be any of"),
        ({"test.txt": "normal/0.mp4 1"}, "test.txt:1 says that normal/0.npy is anomalous"),
        ({"test.txt": "anomalous/0.mp4 30 20"}, "test.txt:1: no frames lie from 30 to 20"),
        ({"test.txt": "anomalous/0.mp4 1.5 3"}, "test.txt:1: '1.5' is neither"),
        ({"test.txt": "anomalous/0.mp4 500 600"}, "starts at frame 500, but the video has 96"),
        ({"a.txt": "anomalous/0.mp4 1 5", "b.txt": "anomalous/0.mp4 2 5"}, "a.txt:1 and .*b.txt:1"),
        ({"test.txt": "01_0014\n01_0015"}, r"test.txt:1: .*missing \(2\): 01_0014"),
        ({"labels.csv": "0,normal/0.npy,0"}, "labels.csv:1: the video.* come first"),
        ({"a.csv": ',,\nanomalous/0.mp4,"1,275","1,360"'}, "a.csv:2: two spans overlap at 1"),
        ({"val.txt": "normal/0.mp4"}, "val split needs both"),
        ({"normal/0.npy": (6, 5)}, "as many channels, but .*0.npy has"),
        ({"normal/0.npy": (10, 40, 4)}, r"0.npy is \(10, 40, 4\); features are"),
        ({"normal/0.npy": np.full((6, 4), np.nan)}, "normal/0.npy holds NaN"),
        ({"normal/0.npy": "\x93NUMPY"}, "normal/0.npy is truncated"),
        ({"normal/0_flow.npy": (6, 4)}, "has no file for the stream flow"),
        (
            {n.replace(".", "_flow."): (7, 4) for n in PLAIN},
            r"as many snippets, but .*0.npy has 6 and .*0_flow.npy has 7",
        ),
    ],
)
def test_bad_data_is_named(files, message):
    write_files(PLAIN | files)
    with pytest.raises(UserError, match=message):
        read()


@pytest.mark.parametrize(("kept", "lacking"), [("anomalous", "normal"), ("normal", "anomalous")])
def test_both_kinds_of_video_are_needed(kept, lacking):
    write_files({name: shape for name, shape in PLAIN.items() if name.startswith(kept)})
    with pytest.raises(UserError, match=f"has no {lacking} video"):
        read()


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("sep=;\nvideo;label", "v{n}.mp4;{label}"),
        ("Night shift,\n,\nVideo Name,Label", "v{n},{label}.0"),
        (",label,path,checked by", "{n},{label},v{n}.mp4,Ann"),
        ("video,label,frames", "v{n}.mp4,{label},96"),
    ],
)
def test_a_table_of_labels_is_read_by_its_header(header, line):
    table = "\r\n".join([header, *(line.format(n=n, label=n % 2) for n in range(6))])
    write_files({f"v{n}.npy": (6, 4) for n in range(6)} | {"labels.csv": table})
    assert [(c.is_anomalous, c.spans) for c in read().clips] == [(False, None), (True, None)] * 3


def test_a_spreadsheets_error_is_no_label():
    write_files({"a.npy": (6, 4), "b.npy": (6, 4), "labels.csv": "video,label\na,0\nb,#N/A"})
    with pytest.raises(UserError, match=r"labels\.csv:3: the label '#N/A' should be 0 or 1"):
        read()
