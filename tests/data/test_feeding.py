"""A device is given the batches that the CPU is, and the host never waits for a CUDA device."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from support.pretend_gpu import pretend_gpu

from tunekit.data import views as views_module
from tunekit.data.batches import ImageLoader, in_batches
from tunekit.data.formats.listing import ImageListing
from tunekit.data.store import ImageStore
from tunekit.data.views import Layout, paint, paint_masks, random_views
from tunekit.tasks.classification.batches import WholeImageLoader
from tunekit.tasks.dense.batches import DenseLoader

SIDE, COUNT = 24, 70
BATCHES = in_batches(np.random.default_rng(0).permutation(COUNT), 32)
FILL = [10.0, 20.0, 30.0]
DENSE = SimpleNamespace(image_size=30, crop_size=20, tile_overlap=0.25, augment="light", flip="all")


@pytest.fixture(params=["pretend", "mps", pytest.param("real", marks=pytest.mark.gpu)])
def device(request):
    kind = "mps" if request.param == "mps" else "cuda"
    with nullcontext() if request.param == "real" else pretend_gpu(device_type=kind):
        yield torch.device(kind)


def noisy_store(least=1, whole=False):
    """Grey and colour images of many shapes, and after them one that cannot be read."""
    rng = np.random.default_rng(0)
    files = [Path(f"{number}.png").resolve() for number in range(COUNT + 1)]
    for file in files:
        shorter = rng.integers(least, SIDE + 1)
        shape = rng.permutation([shorter, rng.integers(shorter, 2 * shorter + 1)])
        image = Image.fromarray(rng.integers(256, size=(*shape, 3), dtype=np.uint8))
        image.convert(rng.choice(["L", "RGB"])).save(file)
    files[-1].write_text("no image")
    table = pa.table({"name": [file.name for file in files]})
    listing = ImageListing(table=table, files=files, images=lambda: files, whole=whole)
    return ImageStore.of(listing, SIDE, Path("cache"))


def squares(loader, is_random=False):
    torch.manual_seed(0)
    found = zip(BATCHES, loader.store.read(BATCHES), strict=True)
    return torch.cat([loader._squares(rows, images, is_random) for rows, images in found])


def dense_batches(loader):
    torch.manual_seed(0)
    found = [
        *loader.training(BATCHES),
        *loader.training(BATCHES[-1:], plain=True),
        *loader.fixed([loader.tiles(BATCHES[-1])], multiple=8, plain=False),
        *loader.whole(BATCHES[-1], pixels=2000),
    ]
    return torch.cat([batch.images.flatten() for batch in found])


def largest_difference(found, wanted):
    assert found.shape == wanted.shape and found.dtype == wanted.dtype
    return (found.cpu().float() - wanted.float()).abs().max()


@pytest.mark.parametrize(
    ("kind", "least", "tolerance"),
    [(ImageLoader, SIDE, 0), (ImageLoader, 1, 1), (WholeImageLoader, 1, 1)],
)
def test_a_device_cuts_the_squares_that_the_cpu_does(device, kind, least, tolerance):
    store = noisy_store(least)
    wanted = squares(kind(store, SIDE, torch.device("cpu")), is_random=True)
    loader = kind(store, SIDE, device)
    with torch.autocast(device.type, torch.float16):
        sent = squares(loader, is_random=True)
    assert largest_difference(sent, wanted) <= tolerance
    loader.feeder.keep_store()
    assert torch.equal(squares(loader, is_random=True), sent)


@pytest.mark.parametrize("longest", [0, 384], ids=["one-by-one", "together"])
def test_a_device_paints_the_canvases_that_the_cpu_does(device, longest, monkeypatch):
    monkeypatch.setattr(views_module, "_LONGEST_IN_ONE_GO", longest)
    store = noisy_store(whole=True)
    wanted = dense_batches(DenseLoader(store, DENSE, torch.tensor(FILL)))
    loader = DenseLoader(store, DENSE, torch.tensor(FILL).to(device))
    sent = dense_batches(loader)
    assert largest_difference(sent, wanted) <= 1.1  # The CPU rounds to bytes along each axis.
    loader.feeder.keep_store()
    assert torch.equal(dense_batches(loader), sent)


def uploads_of_each_pass(store):
    """Return the bytes that three passes upload, as shares of the store. None of them may wait."""
    with pretend_gpu() as gpu:
        loader, totals = WholeImageLoader(store, 16, torch.device("cuda")), [0]
        for _ in range(3):
            list(loader.images(BATCHES))
            totals.append(gpu.uploaded_bytes)
    assert not gpu.waits
    return np.diff(totals) / store.byte_counts().sum()


def test_a_store_that_is_read_again_is_kept_on_the_gpu():
    first, second, third = uploads_of_each_pass(noisy_store(SIDE))
    assert 1 < first < 1.1 and second > 1 and third < 0.1


def test_a_store_without_room_is_sent_batch_by_batch(monkeypatch):
    store = noisy_store(SIDE)
    monkeypatch.setattr("support.pretend_gpu._MEMORY", 30 * int(store.byte_counts().sum()))
    assert uploads_of_each_pass(store).min() > 1


def test_an_encoded_store_is_sent_batch_by_batch(monkeypatch):
    monkeypatch.setattr("tunekit.data.store._choose_form", lambda *_: (True, 0))
    store = noisy_store(SIDE)
    assert store.is_encoded and len(set(uploads_of_each_pass(store))) == 1


def test_masks_and_points_follow_their_images():
    """Each image has its own coordinates as its channels, and each mask has twice its size."""
    torch.manual_seed(0)
    shapes, canvas = [(9, 14), (15, 6), (12, 12)] * 10, (20, 16)
    images = [np.moveaxis(np.indices(shape, np.float32) + 0.5, 0, -1) for shape in shapes]
    views = random_views(shapes, [(2 * h, 2 * w) for h, w in shapes], canvas, 1.8, "all")
    painted = paint(images, views, canvas, torch.full((2,), -1.0)).numpy()
    layout, is_shown = Layout.of(views), painted[:, 0] >= 0
    assert layout.flips.any() and not layout.flips.all() and not is_shown.all()

    for axis in range(2):
        masks = [np.indices((2 * h, 2 * w), np.uint8)[axis] for h, w in shapes]
        found, codes = np.zeros((30, *canvas), np.uint8), np.tile(np.arange(100, 130), (30, 1))
        paint_masks(masks, 2 * np.array(shapes), codes, layout, found)
        assert np.array_equal(found > 0, is_shown)
        assert abs((found - 99.5) / 2 - painted[:, axis])[is_shown].max() < 0.55

    middles = (layout.starts + layout.stops) // 2 - 1
    fractions = painted[np.arange(30), :, *middles.T] / shapes
    assert layout.moved(fractions) == pytest.approx(middles + 0.5, abs=0.1)
