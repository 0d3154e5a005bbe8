import torch
from model import Model
from transformers import Trainer, TrainingArguments

from tunekit.callbacks.transformers import TunekitCallback


class Counter(torch.nn.Module):
    """Its epoch is a buffer, so it is right only if the checkpoint has been loaded."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def forward(self, labels):
        self.steps += self.training
        return {"loss": self.weight.sum(), "logits": labels}


def train(params):
    counter, rows = Counter(), [{"labels": 0}]
    trainer = Trainer(
        counter,
        TrainingArguments("output", num_train_epochs=9, eval_strategy="epoch", save_strategy="no"),
        train_dataset=rows,
        eval_dataset=rows,
        compute_metrics=lambda _: {"score": Model(params["x"], int(counter.steps) - 1).step()},
        callbacks=[TunekitCallback()],
    )
    trainer.train(resume_from_checkpoint=TunekitCallback.checkpoint())
    trainer.compute_metrics = lambda _: {"score": 5}
    trainer.evaluate()  # As on a test split, which must not count.
    Model(params["x"]).save()
