"""Whatever is done to a table of spans or to frames, the result is videos or a message."""

import shutil
from pathlib import Path

import pytest
from support.mutations import changed_bytes, mutate
from support.videos import listed, write_files, write_frames

from tunekit.errors import UserError
from tunekit.tasks.vad.decoding import BrokenVideo, square_frames

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "table",
    [
        "video,label,fps,start_sec,end_sec\na,Fight,25,0.5,2\na,Fall,25,0:03,0:04\nb,Normal,25,,",
        'video,is_normal,frames,spans,split\na,0,96,"[3, 9]",test\nb,1,96,-1,train',
        "a Fight 0:01-0:02 3s 4.5s\nb NonFight -1 -1",
    ],
)
def test_a_damaged_table_gives_sound_spans_or_a_message(table, holds):
    write_files({"a.npy": (6, 4), "b.npy": (6, 4)})

    def attempt(rng):
        shutil.rmtree("data/lists", ignore_errors=True)
        write_files({"lists/events.csv": table})
        mutate(Path("data/lists/events.csv").resolve(), rng)
        for entry in listed(fps=25).values():
            assert all(0 <= start < end for start, end in entry.spans or ())

    holds(attempt, 60)


def test_a_damaged_zip_gives_frames_or_a_message(holds):
    content = Path(shutil.make_archive("a", "zip", write_frames("a", [9] * 2))).read_bytes()

    def attempt(rng):
        Path("b").write_bytes(changed_bytes(content, rng))
        try:
            assert len(list(square_frames("b", 8, []))) == 2
        except BrokenVideo as error:
            raise UserError(str(error)) from None

    holds(attempt, 60)
