import pytest
import torch

from tunekit.engine.device import claim_gpu, is_out_of_memory, take_peak_share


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
