"""Tiny detectors of `transformers`, with random weights."""

from pathlib import Path

SMALL = {"encoder_hidden_dim": 32, "d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
SMALL |= {"decoder_in_channels": [32] * 3, "decoder_layers": 2, "num_queries": 10}


def tiny_detector(kind):
    """Write a model of the type `kind` into the working folder, and return its path."""
    import transformers

    widths = [8, 16, 32, 64]
    trunk = {"embedding_size": 8, "hidden_sizes": widths, "depths": [1] * 4, "layer_type": "basic"}
    trunk = transformers.RTDetrResNetConfig(**trunk, out_indices=[2, 3, 4])
    config = transformers.AutoConfig.for_model(
        kind, backbone_config=trunk, encoder_in_channels=widths[1:], **SMALL
    )
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(kind)
    transformers.RTDetrImageProcessor().save_pretrained(kind)
    return Path(kind).absolute()
