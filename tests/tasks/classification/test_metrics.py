import pytest
import torch
from sklearn import metrics

from tunekit.tasks.classification.metrics import MetricAccumulator


def accumulated(logits, labels, batch_size):
    found = MetricAccumulator(logits.shape[1], torch.device("cpu"))
    for batch in zip(logits.split(batch_size), labels.split(batch_size), strict=True):
        found.add(*batch)
    return found.result()


@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_metrics_equal_scikit_learns_at_any_batch_size(batch_size):
    torch.manual_seed(0)
    logits, labels = torch.randn(100, 8), torch.randint(6, (100,))
    logits[:, 7] = -20
    classes = list(range(8))
    assert accumulated(logits, labels, batch_size) == pytest.approx(
        {
            "acc1": metrics.accuracy_score(labels, logits.argmax(1)),
            "acc5": metrics.top_k_accuracy_score(labels, logits, k=5, labels=classes),
            "macro_f1": metrics.f1_score(labels, logits.argmax(1), average="macro"),
            "loss": metrics.log_loss(labels, logits.double().softmax(1), labels=classes),
        }
    )


def test_top_five_of_three_classes_is_one():
    assert accumulated(torch.eye(3), torch.tensor([1, 2, 0]), 3)["acc5"] == 1


def test_outputs_that_are_not_finite_give_no_score():
    with pytest.raises(FloatingPointError):
        accumulated(torch.full((2, 2), torch.nan), torch.tensor([0, 1]), 2)
