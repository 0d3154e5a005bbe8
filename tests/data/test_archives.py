import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import drawn, exports, samples

from tunekit.data import archives
from tunekit.data.cache import cache_folder
from tunekit.errors import UserError


def packed(writer, form="zip"):
    writer(Path("loose/export").resolve())
    return Path(shutil.make_archive("data", form, "loose")).resolve()


def tar_of(member):
    with tarfile.open("data.tar", "w") as archive:
        archive.addfile(member, io.BytesIO())
    return Path("data.tar")


def zip_of(name, content=b""):
    with zipfile.ZipFile("data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return Path("data.zip")


def link(kind):
    member = tarfile.TarInfo("a")
    member.type, member.linkname = kind, "../outside"
    return member


@pytest.mark.parametrize(
    ("writer", "read", "form"),
    [
        (samples.folders, samples.read_classes, "zip"),
        (exports.yolo, samples.read_boxes, "gztar"),
        (drawn.labelme, samples.read_masks, "tar"),
    ],
)
def test_an_archive_gives_what_its_folder_gives(writer, read, form):
    archive = packed(writer, form)
    assert (
        read(archive).publish().fingerprint
        == read(Path("loose/export").resolve()).publish().fingerprint
    )


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_in_a_zip_that_does_not_state_their_encoding(encoding):
    name = "Käfer.txt".encode(encoding)
    archive = zip_of("x" * len(name))
    archive.write_bytes(archive.read_bytes().replace(b"x" * len(name), name))
    assert [file.name for file in archives.unpacked(archive, cache_folder()).iterdir()] == [
        "Käfer.txt"
    ]


def test_a_changed_archive_replaces_what_was_unpacked():
    first = archives.unpacked(zip_of("a.txt"), cache_folder())
    second = archives.unpacked(zip_of("other.txt"), cache_folder())
    assert ([file.name for file in second.iterdir()], first.exists()) == (["other.txt"], False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: zip_of("../outside"),
        lambda: zip_of("a\\..\\..\\outside"),
        lambda: zip_of("C:/outside"),
        lambda: tar_of(tarfile.TarInfo(str(Path("outside").resolve()))),
        lambda: tar_of(link(tarfile.SYMTYPE)),
        lambda: tar_of(link(tarfile.LNKTYPE)),
    ],
)
def test_nothing_is_unpacked_outside_the_archives_own_folder(make):
    with pytest.raises(UserError, match=r"outside its folder|is a link"):
        archives.unpacked(make(), cache_folder())
    assert not [*Path().rglob("outside"), *cache_folder().rglob("outside")]


def test_a_damaged_archive_is_named():
    (archive := packed(exports.yolo)).write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(UserError, match=r"data\.zip cannot be unpacked"):
        samples.read_boxes(archive)


def test_a_folder_of_archives_says_to_give_one():
    packed(exports.yolo).rename(exports.write(Path("downloads/data.zip"), ""))
    with pytest.raises(UserError, match=r"give it as the data: .*data\.zip"):
        samples.read_boxes(Path("downloads").resolve())
