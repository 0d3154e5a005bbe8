import pytest
import torch

from tunekit.driver.specs import read_spec
from tunekit.engine.device import choose_device_type, claim_gpu, is_out_of_memory, take_peak_share


@pytest.mark.parametrize(
    ("has_mps", "changes", "gpus", "expected"),
    [
        (True, {}, 0, "mps"),
        (True, {}, 1, "mps"),  # A Ray that was started by hand counts Apple's GPU.
        (True, {"resources": {"gpus": 0}}, 0, "cpu"),
        (True, {"resources": {"workers": 2}}, 0, "cpu"),
        (True, {"task": lambda params: 0, "search": {"metric": "loss", "mode": "min"}}, 0, "cpu"),
        (False, {}, 0, "cpu"),
        (False, {}, 0.5, "cuda"),
    ],
)
def test_built_in_tasks_get_apples_gpu(monkeypatch, has_mps, changes, gpus, expected):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    spec = read_spec({"task": "classification", "space": {"lr": 0.1}} | changes)
    assert choose_device_type(spec, gpus) == expected


def test_only_a_lack_of_gpu_memory_counts_as_one():
    errors = torch.OutOfMemoryError(), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"), RuntimeError("x")
    assert list(map(is_out_of_memory, errors)) == [True, True, False]


@pytest.mark.gpu
def test_a_share_is_measured_and_cannot_be_passed():
    total = torch.cuda.get_device_properties(0).total_memory
    try:
        claim_gpu(0.5)
        torch.empty(total // 4, dtype=torch.uint8, device="cuda")
        assert 0.25 < take_peak_share() < 0.5
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(total * 6 // 10, dtype=torch.uint8, device="cuda")
    finally:
        claim_gpu(1)
