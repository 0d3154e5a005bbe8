"""From image files to values. It is copied into the winner's folder, with all that it imports."""

import timm
from safetensors.torch import load_file

from tunekit.data.decoding import square
from tunekit.export.predictor import ImagePredictor, Item, resized

from .model import Regressor


class Predictor(ImagePredictor):
    def load_model(self):
        model = Regressor(timm.create_model(**self.config["backbone"]), self.config)
        model.load_state_dict(load_file(self.folder / "model.safetensors"))
        return model.eval()

    def item(self, pixels, original):
        middle = square(pixels, self.config["square_side"])
        return Item(resized(middle, [self.config["image_size"]] * 2), None)

    def forward(self, items):
        return self.model(self.stacked(items)).tolist()

    def row(self, answer):
        return {"value": answer}
