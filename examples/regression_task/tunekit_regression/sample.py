"""The built-in sample: discs on a noisy ground, each labelled with its radius."""

import numpy as np
from PIL import Image, ImageDraw

from tunekit.data.cache import cached_folder


def sample_file(cache):
    return cached_folder(cache / "samples" / "discs", _write) / "radii.csv"


def _write(folder):
    folder.mkdir(parents=True)
    rng, lines = np.random.default_rng(0), ["path,value"]
    for number, radius in enumerate(rng.uniform(3, 12, 400)):
        image = Image.fromarray(rng.integers(0, 80, (32, 32, 3), np.uint8))
        ImageDraw.Draw(image).circle(rng.uniform(12, 20, 2).tolist(), radius, "orange")
        image.save(folder / f"{number}.png")
        lines.append(f"{number}.png,{radius:.2f}")
    (folder / "radii.csv").write_text("\n".join(lines))
