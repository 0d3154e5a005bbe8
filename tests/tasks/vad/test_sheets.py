"""Tables of videos are read by their headings, and classes by their names."""

import numpy as np
import pytest
from support.building import PARTS
from support.videos import listed, read, write_files, write_video

from tunekit.errors import UserError

VIDEOS = {"a.npy": (60, 4), "b.npy": (60, 4)}


@pytest.mark.parametrize(
    "table",
    [
        "video,is_normal\na,0\nb,1",
        "id;Normal?\na;FALSE\nb;TRUE",
        "checked by,IsNormal,file\nAnn,no,a.mp4\nBo,yes,b.mp4",
        "video,non_violent\na,0\nb,1",
        "video,is_not_anomalous\na,0\nb,1",
        "video,label (0 = normal)\na,1\nb,0",
        "video,1=normal 0=anomaly\na,0\nb,1",
        "# name, start, end\na 3 9\nb 0",
        "video,is_ok\na,0\nb,1",
        "video,not_ok\na,1\nb,0",
        "video,is_abnormal\na,1\nb,0",
        "video,is_fight\na,1\nb,0",
        "video,no_audio,label\na,1,1\nb,0,0",
        "video,label\na,Road accident\nb,Normal",
        "camera,category,video\n1,Fight,a\n0,NonFight,b",
        "video\tstatus\na\tdefect\nb\tOK",
        "a Violence\nb Non-violent",
    ],
)
def test_labels_are_read_the_right_way_round(table):
    write_files(VIDEOS | {"labels.csv": table})
    assert [entry.is_anomalous for entry in listed().values()] == [True, False]


def test_a_class_outranks_a_word_in_the_videos_name():
    table = "video,label\nnormal_day,Theft\nb,Normal"
    write_files({"normal_day.npy": (6, 4), "b.npy": (6, 4), "labels.csv": table})
    assert listed()["normal_day.npy"].is_anomalous


@pytest.mark.parametrize(
    ("anomalous", "normal"),
    [
        ("Fight", "NonFight"),
        ("Violence", "Non-Violent"),
        ("fights", "noFight"),
        ("Train_Fall", "Train_Not_Fall"),
        ("not_safe", "safe"),
    ],
)
def test_a_folder_and_its_negation_are_the_two_labels(anomalous, normal):
    write_files({f"{c}/{c}{n}.npy": (6, 4) for c in (anomalous, normal) for n in range(3)})
    dataset = read()
    assert {c.name.split("/")[0] for c in dataset.clips if c.is_anomalous} == {anomalous}
    assert dataset.notes == [
        f"Of the folders, these are normal: {normal}; and anomalous: {anomalous}"
    ]


def test_a_negation_without_its_opposite_is_a_kind_of_anomaly():
    write_files({"normal/a.npy": (6, 4), "no_helmet/b.npy": (6, 4)})
    assert listed()["no_helmet/b.npy"].is_anomalous


@pytest.mark.parametrize(
    "table",
    [
        "video,start_sec,end_sec\na,2,4\na,10,12.5",
        "id;End (s);Start (s)\na;12,5;10\na;4;2\na;4;3",
        "video,startTime,endTime,note\na,2,4,x\na,10,12.5,y",
        "video,start_ms,end_ms\na,2000,4000\na,10000,12500",
        "video,start_seconds,duration\na,2,2\na,10,2.5",
        "video,label,start1,start2,end1,end2\na,Fight,0:02,00:00:10,0:04,0:12.5\nb,Normal,,,,",
        'video,spans\na,"0:02-0:04; 0:10 - 0:12.5"',
        "a.mp4 Fight 00:02 00:04 10s 12.5s",
        "video,start_sec,end_sec,start_frame,end_frame\na,1,2,20,40\na,3,4,100,125",
        "video,label,start,end\na,1,20,40,100,125\nb,0,0,0",
        'video,length,spans\na,960,"[21, 40, 101, 125]"',
        "video,kind,start,end\na,Fight,21,40\na,Theft,101,125",
        "video,class,t0,t1,t2,t3\na,Fight,21,40,101,125\nb,Normal,-1,-1,-1,-1",
    ],
)
def test_spans_become_the_same_frames(table):
    write_files(VIDEOS | {"events.csv": table})
    assert listed(fps=10)["a.npy"].spans == ((20, 40), (100, 125))


def test_a_column_gives_each_video_its_own_rate():
    write_files(VIDEOS | {"events.csv": "video,fps,start_s,end_s\na,25,2,4\nb,29.97,2,4"})
    assert [entry.spans for entry in listed().values()] == [((50, 100),), ((59, 120),)]


def test_a_video_file_has_its_own_clock():
    for number in range(2):
        write_video(f"data/normal/n{number}.mp4", [40] * 8)
    write_video("data/a.mp4", [40] * 30)
    write_video("data/b.mkv", [40] * 10, np.cumsum([0, *[40] * 5, *[200] * 4]).tolist())
    write_files({"events.csv": "video,start_sec,end_sec\na,0.4,0.8\nb,0.4,0.8"})
    own = {"extractor": f"{PARTS}:Brightness", "image_size": 16}
    assert [clip.spans for clip in read(**own).clips[:2]] == [((10, 20),), ((6, 8),)]
    write_files({"events.csv": "a 0:01 0:02\nb 0:30 0:40"})
    with pytest.raises(UserError, match=r"b\.mkv starts at 30 s, but it lasts 1\.1 s"):
        read(**own)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("video,start_sec,end_sec\na,2,4", r":2: the spans are in seconds.* Set data\.fps"),
        ("a 0:02 0:04", r":1: the spans are in seconds.* Set data\.fps"),
        ("video,start,end\na,2.5,4", r":2: '2\.5' is neither.*head the columns start_sec"),
        ("video,start,end\na,0:00:01:12,0:00:02:12", ":2: '0:00:01:12' is not a time"),
        ("video,start_frame,duration_sec\na,20,4", ":2: one column of its span is in frames"),
        ("video,start_sec,end_frame\na,2,40", ":2: one column of its span is in frames"),
        ("video,start_sec,end_sec\na,4,2", ":2: no frames lie from 4 to 2"),
        ("video,is_normal,start,end\na,1,2,4", ":2: it has a span, but its label is normal"),
        ("video,is_normal\na,x\nb,", ":2: the label 'x' should be 0 or 1"),
        ("video,label\na,Normal\nb,unknown", ":3: the label 'unknown' should be"),
        ("video,start,end\na,1 300,400 500", ":2: each span needs one start and one end"),
        ("a Abuse -1 -1", ":1: the class Abuse has no span"),
        ("a NonFight 1 5\nb Fight 1 5", ":1: the class NonFight has a span"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(table, message):
    write_files(VIDEOS | {"events.csv": table})
    with pytest.raises(UserError, match=message):
        listed()
