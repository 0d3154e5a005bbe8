"""Parts of one's own for the built-in loop, sound and faulty."""

import os
import time

import torch
from torch import nn
from torch.nn import functional


class Net(nn.Module):
    def __init__(self, num_classes, width=32, dropout=0.0, fault=None, wrap=None):
        super().__init__()
        layers = nn.AdaptiveAvgPool2d(8), nn.Flatten(), nn.Linear(192, width), nn.LayerNorm(width)
        self.body, self.unused = nn.Sequential(*layers, nn.ReLU()), nn.Linear(2, 2)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, num_classes))
        self.fault, self.wrap = fault, wrap

    def forward(self, images):
        features = self.body(images)
        logits = self.head(features.detach() if self.fault == "detached head" else features)
        logits = {"detached output": logits.detach(), "nan": logits * torch.nan}.get(
            self.fault, logits
        )
        wrapped = {"dict": {"features": features, "logits": logits}, "tuple": (logits, features)}
        return wrapped.get(self.wrap, logits)


class Painter(nn.Sequential):
    """A segmenter that sees one pixel at a time."""

    def __init__(self, num_classes):
        super().__init__(nn.Conv2d(3, 16, 1), nn.ReLU(), nn.Conv2d(16, num_classes, 1))


def small_detector(num_classes, image_size):
    from torchvision.models.detection import FasterRCNN, rpn

    trunk = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.ReLU())
    trunk.out_channels, anchors = 4, rpn.AnchorGenerator([(16,)], [(1,)])
    few = {"rpn_post_nms_top_n_train": 8, "rpn_post_nms_top_n_test": 8}
    return FasterRCNN(
        trunk, num_classes, image_size, image_size, rpn_anchor_generator=anchors, **few
    )


class MeanTeacher(nn.Module):
    """The teacher gets no gradients, and is what is scored."""

    def __init__(self, num_classes):
        super().__init__()
        self.student, self.teacher = Net(num_classes), Net(num_classes).requires_grad_(False)

    def forward(self, images):
        return self.student(images) if self.training else self.teacher(images)


class FollowStudent:
    def on_step_end(self, loop):
        loop.model.backbone.teacher.load_state_dict(loop.model.backbone.student.state_dict())


class Thaw:
    def on_epoch_start(self, loop):
        if loop.epoch in (0, 2):
            loop.model.backbone.body.requires_grad_(loop.epoch == 2)


class Misspelt:
    def on_epoch_begin(self, loop):
        raise AssertionError


def misshapen(form):
    """A model whose output cannot be scored."""
    net = Net(1000 if form == "wide" else 10, wrap=form)
    if form == "dict":
        net.register_forward_hook(lambda *call: {"a": call[2]["logits"], "b": call[2]["features"]})
    return net


def misreported(outputs, labels, form):
    terms = two_terms(outputs, labels)
    total = sum(terms.values())
    forms = {"tuple": (total, terms), "float": terms | {"acc": 0.5}, "sum": terms | {"loss": total}}
    return forms[form]


def two_terms(outputs, labels, scale=1.0):
    return {
        "fit": functional.cross_entropy(outputs, labels),
        "size": scale * outputs.square().mean(),
    }


class BreaksAtStep:
    def __init__(self, step):
        self.left = step

    def __call__(self, outputs, labels):
        self.left -= 1
        return two_terms(outputs, labels, torch.inf if self.left == 0 else 1)


def root_of_zero(outputs, labels):
    """Finite, with a gradient that is not."""
    return (outputs * 0).sum().sqrt()


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, outputs, labels):
        return functional.cross_entropy(outputs / self.temperature, labels)


def weighted_by_sample(outputs, labels, batch):
    return functional.cross_entropy(outputs, labels, reduction="none") * batch["weight"]


def counted(logits, labels):
    return {"scored": len(labels), "mean_label": labels.float().mean()}


def darken(image, by=0.5):
    return image * by


def darken_labelled(image, labels):
    return image / 2, labels


def void_aware(logits, masks):
    return functional.cross_entropy(logits, masks, ignore_index=255)


def boxes_counted(predictions, truths):
    return {"true_boxes": sum(len(truth["boxes"]) for truth in truths), "images": len(predictions)}


def pixels_counted(confusion):
    return confusion.sum()


def pull_to_zero(model, strength=1.0):
    return strength * sum(weight.square().sum() for weight in model.parameters())


class Diary:
    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda loop: self.calls.append(f"{name} {loop.epoch} {loop.step}")

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = list(state["calls"])


class Peek:
    def on_step_end(self, loop):
        loop.evaluate("val")


class Shrink:
    @torch.no_grad()
    def on_step_end(self, loop):
        next(loop.model.parameters()).mul_(0.9)


def constant_size(outputs, labels):
    return 1 + 0 * outputs.sum()


def head_only(groups, lr):
    """It makes groups of its own."""
    return torch.optim.SGD(groups[0]["params"][-1:], lr)


class Blobs(torch.utils.data.Dataset):
    """Three classes of noisy images, each bright in one channel."""

    def __init__(self, split, form="tuple", noise=0.5):
        self.form, self.noise, self.count = form, noise, {"train": 48, "val": 21, "test": 0}[split]

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        generator, label = torch.Generator().manual_seed(index + 100 * self.count), index % 3
        image = self.noise * torch.randn(3, 16, 16, generator=generator)
        image[label] += 1
        if self.form == "tuple":
            return image, label
        return {"weight": float(index % 2), "image": image, "label": label}


class Mislabelled(Blobs):
    def __init__(self, split, fault):
        super().__init__(split)
        self.fault = fault
        if fault == "classes":
            self.classes = ["a", "b", "c"] if split == "train" else ["b", "c"]

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        faults = {
            "soft": label / 3,
            "text": "cat",
            "single": 0,
            "negative": label - (index == 4) * 2,
        }
        return image, faults.get(self.fault, label)


def mirrored(samples):
    images, labels = torch.utils.data.default_collate(samples)
    return images.flip(-1), labels


def bags_apart(anomalous, normal):
    return torch.nn.functional.softplus(normal.amax(dim=1) - anomalous.amax(dim=1))


def frames_counted(scores, labels):
    return {"frames": sum(map(len, scores)), "anomalous": labels.sum()}


class Recurrent(torch.nn.Module):
    def __init__(self, channels, hidden=12):
        super().__init__()
        self.memory = torch.nn.GRU(channels, hidden, batch_first=True)
        self.head = torch.nn.Linear(hidden, 1)

    def forward(self, snippets):
        features, _ = self.memory(snippets)
        return self.head(features), features


class Brightness(torch.nn.Module):
    """An extractor of two streams."""

    def forward(self, snippets):
        return {"rgb": snippets.mean(dim=(2, 3, 4)), "top": snippets[..., 0, :].mean(dim=(1, 3))}


class Slow:
    """It holds trial 2 up for as many seconds as the variable PAUSE says."""

    def on_epoch_end(self, loop):
        if loop.context.trial == 2:
            time.sleep(float(os.environ["PAUSE"]))


class FrozenNorms:
    def on_epoch_start(self, loop):
        for module in loop.model.modules():
            if isinstance(module, nn.BatchNorm2d | nn.Dropout | nn.Dropout2d):
                module.eval()
