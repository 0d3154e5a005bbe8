"""How a regressor is built, trained, scored and exported."""

from functools import partial

from tunekit.data.batches import ImageLoader, in_batches
from tunekit.data.feeding import to_device
from tunekit.export.mlmodel import NUMBER
from tunekit.export.packaging import ExportInfo, example_image
from tunekit.models.backbones import BackboneConfig
from tunekit.tasks.base.module import BaseModule, BuiltModel, TaskTrainer

from .metrics import measure
from .model import Regressor
from .task import TASK


class RegressionModule(BaseModule):
    def build_model(self):
        backbone = self.load_backbone(BackboneConfig.of(self.params))
        values, size = self.dataset.values[self.dataset.splits["train"]], self.params.image_size
        config = {"backbone": backbone.arguments, "width": backbone.width, "image_size": size}
        config |= {"value_mean": float(values.mean()), "value_std": float(values.std()) or 1}
        model = Regressor(backbone.copy(), config)
        probe_shape = 1, self.bands, size, size
        return BuiltModel(model, config, trunk=model.backbone, probe_shape=probe_shape)

    def batches(self, rows, plain=False):
        images = ImageLoader(self.dataset.store, self.params.image_size, self.device).images(rows)
        values = (to_device(self.dataset.values[part], self.device) for part in rows)
        return zip(images, values, strict=True)

    def losses(self, batch):
        images, values = batch
        errors = (self.model(images) - values) / self.config["value_std"]
        return {"mse": errors.square().mean()}

    def evaluate(self, split):
        rows = self.ranks.part(self.splits[split])  # With several workers, each scores a part.
        batches = self.batches(in_batches(rows, self.eval_batch_size))
        predicted = [value for images, _ in batches for value in self.model(images).tolist()]
        return measure(self.ranks.gathered(predicted), self.dataset.values[self.splits[split]])

    def one_inference(self):
        return partial(self.model, next(self.batches([self.rows[:1]]))[0])

    def export_info(self):
        config = {"batch_size": self.eval_batch_size, "square_side": self.dataset.store.side}
        example = example_image(self.bands)
        return ExportInfo(config=config, example=example, outputs={"value": NUMBER})


class Trainer(TaskTrainer):
    task = TASK
    module_class = RegressionModule
