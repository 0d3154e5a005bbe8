"""The model. It is copied into the winner's folder."""

from torch import nn


class Regressor(nn.Module):
    """From images, as (batch, bands, size, size) and from 0 to 255, to a value for each."""

    def __init__(self, backbone, config):
        super().__init__()
        self.backbone, self.head, self.config = backbone, nn.Linear(config["width"], 1), config

    def forward(self, images):
        standard = self.head(self.backbone(images / 127.5 - 1))[:, 0].float()
        return standard * self.config["value_std"] + self.config["value_mean"]
