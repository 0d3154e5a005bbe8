"""The pictures of a trial, by name."""

from tunekit.training.drawing import INK, as_picture, contact_sheet


def pictures(module):
    """Yield each picture with its name. The model is in eval mode, without gradients."""
    images, values = next(module.batches([module.splits["val"][:12]]))
    pairs = zip(module.model(images).tolist(), values.tolist(), strict=True)
    captions = [[(f"{predicted:.3g}, truly {true:.3g}", INK)] for predicted, true in pairs]
    yield "predictions", contact_sheet("Predictions", list(map(as_picture, images)), captions)
