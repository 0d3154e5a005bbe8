"""Regression outside its trials: its data in words, and its `init` spec."""

from tunekit.tasks.base.images import ImageTask
from tunekit.tasks.base.template import SpecDraft

_SPACE = """\
backbone: resnet18.a1_in1k  # any timm model
freeze: {choice: [none, layer2]}  # up to and including this module
lr: {loguniform: [1e-4, 1e-2], default: 1e-3}  # `tunekit lr-find` suggests a range
"""


class RegressionTask(ImageTask):
    name = "regression"

    def describe_labels(self, dataset):
        return {"Values": f"{dataset.values.min():g} to {dataset.values.max():g}"}

    def draft_spec(self, data, has_gpu):
        dataset = self.load_for_init(data, image_size=64)
        return SpecDraft(
            facts=self.describe(dataset),
            space=_SPACE,
            metric="r2  # or mae",
            splits=dataset.splits,
            samples="values.csv",
        )


TASK = RegressionTask()
