"""The benchmarks' own label files, beside generated features."""

import re
import shutil

import numpy as np
import pytest
from support.videos import read, write_files

pytestmark = pytest.mark.slow


def with_features(labels, lists, rows, more=()):
    shutil.copytree(labels, "data")
    lines = [line for file in lists for line in (labels / file).read_text().splitlines()]
    names = [re.split(r"[/\\]", line)[-1].removesuffix(".npy") for line in [*lines, *more]]
    write_files({f"features/{name}.npy": (rows, 2) for name in names})
    dataset = read()
    test = [dataset.clips[row] for row in dataset.splits["test"]]
    assert dataset.has_frame_labels("test") and not dataset.notes
    return dataset, test


def test_ucf_crime(real_data):
    lists = ["Anomaly_Train.txt", "ucf-i3d-test.list"]
    dataset, test = with_features(real_data / "vad_labels/ucf_crime", lists, 2000)
    assert (len(dataset.clips), dataset.labels.sum(), len(test)) == (1900, 950, 290)
    assert np.flatnonzero(test[0].truth())[[0, -1]].tolist() == [164, 239]


def test_shanghaitech(real_data):
    lists = ["SH_Train.txt", "SH_Test.txt"]
    dataset, test = with_features(real_data / "vad_labels/shanghaitech", lists, 40)
    assert (len(dataset.clips), dataset.labels.sum(), len(test)) == (437, 107, 199)
    assert dataset.has_frame_labels("val")


def test_xd_violence(real_data):
    train = [f"film{n}__#1_label_{kind}__0" for n in range(3) for kind in ("A", "B1-0-0")]
    _, test = with_features(real_data / "vad_labels/xd_violence", ["rgb_test.list"], 1200, train)
    assert (len(test), sum(clip.is_anomalous for clip in test)) == (800, 500)
    assert test[0].streams["rgb"].shape == [1200, 5, 2]
