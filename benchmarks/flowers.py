"""The flowers photos as train and val folders, so that both sides score the same images."""

import os
import shutil
import sys
from pathlib import Path

from sklearn.model_selection import train_test_split


def split_flowers(folder: Path) -> Path:
    if "TUNEKIT_TEST_DATA" not in os.environ:
        sys.exit("Set TUNEKIT_TEST_DATA to the folder that holds `flowers`.")
    photos = sorted(Path(os.environ["TUNEKIT_TEST_DATA"], "flowers").glob("*/*.jpg"))
    labels = [photo.parent.name for photo in photos]
    parts = train_test_split(photos, test_size=0.2, stratify=labels, random_state=0)
    for split, members in zip(["train", "val"], parts, strict=True):
        for photo in members:
            (folder / split / photo.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photo, folder / split / photo.parent.name / photo.name)
    return folder
