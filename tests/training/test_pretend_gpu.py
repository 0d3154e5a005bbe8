"""The pretend GPU has to object and to count as a real one would, or other tests show nothing."""

import copy
import threading

import pytest
import torch
from support.pretend_gpu import pretend_gpu
from torch import nn


@pytest.fixture
def gpu():
    with pretend_gpu() as gpu:
        yield gpu


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([torch.ones(3), x]),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.index_put_([x.long()], torch.ones(3)),
        lambda x: nn.Linear(3, 1)(x),
    ],
)
def test_mixing_devices_raises(gpu, mistake):
    with pytest.raises(RuntimeError, match="same device"):
        mistake(torch.ones(3, device="cuda"))


def test_what_only_a_cpu_can_do_raises(gpu):
    values = torch.ones(1, 1, 2, 2, dtype=torch.uint8, device="cuda")
    with pytest.raises(TypeError, match="numpy"):
        values.numpy()
    with pytest.raises(NotImplementedError, match="uint8"):
        nn.functional.interpolate(values, 4, mode="bilinear")


@pytest.mark.parametrize(
    ("work", "count"),
    [
        (lambda x: (x * torch.tensor(2.0)).where(x > 0, 0).sum(), 0),
        (lambda x: x[x.long()], 0),
        (lambda x: torch.ones(3).pin_memory().to("cuda", non_blocking=True), 0),
        (lambda x: torch.ones(3).to("cuda", non_blocking=True), 1),
        (lambda x: torch.ones(3).pin_memory().to("cuda"), 1),
        (lambda x: x.new_tensor([1, 2]), 1),
        (lambda x: x.sum().item(), 1),
        (lambda x: bool(x.any()) and x.tolist(), 2),
        (lambda x: x[x > 0], 1),
        (lambda x: x[[0, 2]], 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: torch.cuda.synchronize(), 1),
    ],
)
def test_waits_are_counted_with_their_place(gpu, work, count):
    values = torch.ones(3, device="cuda")
    with gpu.counting() as waits:
        work(values)
    assert waits.total() == count and all("test_pretend_gpu:" in place for place in waits)


def test_it_serves_other_threads_and_is_gone_afterwards():
    was_available = torch.cuda.is_available()
    with pretend_gpu() as gpu:
        thread = threading.Thread(target=lambda: torch.ones(3).cuda().cpu())
        thread.start()
        thread.join()
    assert gpu.waits.total() == 2 and torch.cuda.is_available() == was_available


def test_gradients_equal_those_on_the_cpu(gpu):
    def gradients(model, images):
        features = model(images)
        (features.softmax(1) * features.chunk(2, dim=1)[0].mean()).square().sum().backward()
        return [weight.grad.cpu() for weight in model.parameters()]

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten())
    moved, images = copy.deepcopy(model).cuda(), torch.rand(2, 3, 5, 5)
    torch.testing.assert_close(gradients(moved, images.cuda()), gradients(model, images))


def test_autocast_follows_the_rules_of_cuda(gpu):
    values = torch.rand(2, 2, device="cuda")
    with torch.autocast("cuda", torch.float16):
        assert (values @ values).dtype == torch.float16
        assert (values @ values).softmax(1).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            nn.functional.binary_cross_entropy(values, values)


def test_a_graph_repeats_kernels_and_no_python(gpu):
    total, step = torch.zeros((), device="cuda"), torch.ones((), device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total += 2 * step
    assert total.item() == 0
    for value in (1, 10):
        step.fill_(value)
        graph.replay()
    assert total.item() == 22
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        total.item()


def test_mps_has_no_float64():
    with pretend_gpu(device_type="mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(3, device="mps").double()
