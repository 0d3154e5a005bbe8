"""What the contract suite has to know of each task."""

from dataclasses import dataclass

from support.building import CAMPAIGN, DENSE, DENSE_SHORT, ROUNDS, SHORT, TINY, builder, part

TEACHERS = ("teacher", "another-teacher")
"""The folders of exported scorers, which the suite writes where a space names them."""


@dataclass(frozen=True)
class Case:
    small: dict
    """A space that trains in a moment."""
    short: dict
    """Overrides for epochs of a few steps."""
    whole: dict
    """Overrides for learning the whole sample, with every metric."""
    learned: float
    """The score that `small` passes on the whole sample."""
    busy: list[dict]
    """Spaces with much state, and many random draws."""
    changes: dict
    """For each setting of the task's own, `(space, the same with another value for it)`."""
    leave_the_weights_alone: frozenset = frozenset(
        {"ema_decay", "metric", "min_epochs", "patience", "nms_iou", "score_threshold"}
        | {"tile_overlap", "window", "overlap", "smoothing", "discount_scene"}
    )
    tested_apart: frozenset = frozenset({"refit", "tta", "calibrate", "ensemble", "model.source"})
    """Settings that act after training, or need an extra. Their own tests show their effects."""
    other_metrics: frozenset = frozenset()
    """The metrics that its sample does not give."""

    def builder(self, task, space, overrides):
        """A key of `space` that has a dot is an override."""
        dotted = {key: value for key, value in space.items() if "." in key}
        space = {key: value for key, value in space.items() if "." not in key}
        return builder(task, self.small | space, self.short | dotted | overrides)


def change(key, value, **needs):
    return needs, needs | {key: value}


def within(key, branch, setting, value, **needs):
    return needs | {key: branch}, needs | {key: {"name": branch, setting: value}}


def instead_of(built_in, own):
    """A choice, so that the settings of the built-in part are not refused as useless."""
    return {"choice": [built_in, part(own)["name"]], "default": part(own)["name"]}


LOOP_CHANGES = {
    "batch_size": change("batch_size", 8),
    "accumulate": change("accumulate", 2),
    "lr": change("lr", 0.003),
    "trunk_lr": change("trunk_lr", 1e-5),
    "optimizer": change("optimizer", "sgd"),
    **{f"optimizer.{key}": within("optimizer", "adam", key, 0.5) for key in ("beta1", "beta2")},
    "optimizer.weight_decay": within("optimizer", "adamw", "weight_decay", 0.5),
    "optimizer.momentum": within("optimizer", "rmsprop", "momentum", 0.5),
    "optimizer.nesterov": within("optimizer", "sgd", "nesterov", True),
    "schedule": change("schedule", "constant"),
    "schedule.lr_min": within("schedule", "cosine", "lr_min", 5e-4),
    "schedule.t0": within("schedule", "cosine_restarts", "t0", 2),
    "schedule.t_mult": within("schedule", "cosine_restarts", "t_mult", 1),
    "schedule.peak": within("schedule", "one_cycle", "peak", 0.6),
    "schedule.every": within("schedule", "step", "every", 1),
    "schedule.gamma": within("schedule", "step", "gamma", 0.5),
    "warmup_epochs": change("warmup_epochs", 1),
    "grad_clip": change("grad_clip", 1e-3),
    "ema_decay": change("ema_decay", 0.9),
    "patience": change("patience", 1, lr=0, freeze="all"),
    "min_epochs": change("min_epochs", 4, patience=1, lr=0, freeze="all"),
    "regularizer": change("regularizer", "l1"),
    "regularizer.strength": within("regularizer", "l2_sp", "strength", 10),
    "loss_weights": change("loss_weights", {"regularizer": 50}, regularizer="l2"),
    "hooks": change("hooks", part("Shrink")),
}

BACKBONE_CHANGES = LOOP_CHANGES | {
    "backbone": change("backbone", "test_byobnet"),
    "checkpoint": change("checkpoint", "encoders.pt"),
    "checkpoint_prefix": change("checkpoint_prefix", "teacher", checkpoint="encoders.pt"),
    "pretrained": change("pretrained", True),
    "freeze": change("freeze", "layer1"),
    "layer_decay": change("layer_decay", 0.5),
}

DENSE_CHANGES = BACKBONE_CHANGES | {
    "batch_size": change("batch_size", 2),
    "width": change("width", 64),
    "image_size": change("image_size", {"value": [32, 48]}),
    "augment": change("augment", "medium"),
    "flip": change("flip", "all"),
    "transform": change("transform", part("darken_labelled")),
    "crop_size": change("crop_size", 32),
    "samples": change("samples", 20),
    "repeats": change("repeats", 2, samples=4, **{"search.epoch_size": None}),
    "max_epochs": change("max_epochs", 2),
    "model.dropout": within("model", "light", "dropout", 0.5),
}

CNN_WIDTHS = tuple(
    {"model": {"choice": {"timm": {}, "cnn": {"channels": channels}}, "default": "cnn"}}
    for channels in (2, 4)
)
MASKS = {"data.task": "segmentation", "image_size": 32, "width": 16, "data.val_limit": 4}
TWO_BATCHES = {"round_epochs": 4, "min_batches": 2}

DRAWN = {"name": "margin", "sampling": "rank"}

CASES = {
    "classification": Case(
        small=TINY | {"image_size": 32, "lr": 0.01},
        short=SHORT,
        whole={"search.epochs": 3},
        learned=0.9,
        busy=[
            {"augment": "strong", "mixup": 0.4, "cutmix": 1, "dropout": 0.2, "balanced": True},
            {"ema_decay": 0.9, "accumulate": 2, "schedule": "one_cycle", "warmup_epochs": 1.5},
            {"freeze": "layer2", "regularizer": "l2_sp", "optimizer": "lamb", "head": "mlp"},
            {"freeze": "all", "loss": part("Tempered"), "hooks": part("Diary"), "dropout": 0.2},
        ],
        changes=BACKBONE_CHANGES
        | {
            "head": change("head", "mlp"),
            "head.width": within("head", "mlp", "width", 8),
            "head.depth": within("head", "mlp", "depth", 2),
            "dropout": change("dropout", 0.3),
            "image_size": change("image_size", 24),
            "augment": change("augment", "light"),
            "mixup": change("mixup", 0.5),
            "cutmix": change("cutmix", 0.5),
            "label_smoothing": change("label_smoothing", 0.1),
            "balanced": change("balanced", True),
            "samples": change("samples", 100),
            "max_epochs": change("max_epochs", 2),
            "model": change("model", instead_of("timm", "Net")),
            "loss": change("loss", part("two_terms")),
            "metric": change("metric", part("counted")),
            "dataset": change("dataset", instead_of("files", "Blobs")),
            "collate": change("collate", part("mirrored"), dataset=instead_of("files", "Blobs")),
            "transform": change("transform", part("darken")),
            "model.channels": CNN_WIDTHS,
        },
        other_metrics=frozenset({"map", "micro_f1"}),
    ),
    "detection": Case(
        small=DENSE | {"model": {"name": "faster_rcnn", "proposals": 20, "samples": 16}},
        short=DENSE_SHORT,
        whole={"search.epochs": 4},
        learned=0.3,
        busy=[
            {"augment": "strong", "flip": "all", "ema_decay": 0.9},
            {"model": "fcos", "freeze": "layer1", "accumulate": 2, "schedule": "one_cycle"},
            {"model": "retinanet", "regularizer": "l2_sp", "optimizer": "lamb"},
        ],
        changes=DENSE_CHANGES
        | {
            "model": change("model", "fcos"),
            "model.proposals": within("model", "faster_rcnn", "proposals", 10),
            "model.samples": within("model", "faster_rcnn", "samples", 8),
            "model.depth": within("model", "retinanet", "depth", 1),
            "tile_overlap": change("tile_overlap", 0.7, crop_size=40, score_threshold=0),
            "nms_iou": change("nms_iou", 0.1),
            "score_threshold": change("score_threshold", 0),
            "metric": change("metric", part("boxes_counted")),
        },
    ),
    "segmentation": Case(
        small=DENSE | {"loss": "cross_entropy+dice"},
        short=DENSE_SHORT,
        whole={"search.epochs": 3, "data.empty_class": "ground"},
        learned=0.7,
        busy=[
            {"augment": "strong", "flip": "all", "ema_decay": 0.9, "crop_size": 32},
            {"model": "unet", "freeze": "layer1", "accumulate": 2, "loss": "focal+dice"},
            {"model": "deeplabv3plus", "class_balance": 0.5, "optimizer": "lamb"},
        ],
        changes=DENSE_CHANGES
        | {
            # A decoder's batch norm would go on adapting at a rate of 0.
            "patience": change("patience", 1, lr=0, model=instead_of("fpn", "Painter")),
            "min_epochs": change(
                "min_epochs", 4, patience=1, lr=0, model=instead_of("fpn", "Painter")
            ),
            "model": change("model", "unet"),
            "tile_overlap": change("tile_overlap", 0.7, crop_size=32),
            "loss": change("loss", "focal"),
            "focal_gamma": change("focal_gamma", 1, loss="focal"),
            "class_balance": change("class_balance", 0.5),
            "class_weights": change("class_weights", {"disc": 5}),
            "metric": change("metric", part("pixels_counted")),
        },
    ),
    "vad": Case(
        small={"width": 32, "batch_size": 8, "lr": 0.003},
        short={"search.epochs": 4, "search.epoch_size": 16, "data.val_fraction": 0.05},
        whole={"search.epochs": 8},
        learned=0.8,
        busy=[
            {"loss": "rtfm", "ema_decay": 0.9, "accumulate": 2, "model": "pel", "scene_swap": 1},
            {"model": "mlp", "loss": "mil", "optimizer": "lamb", "regularizer": "l2_sp"},
            {"loss": "distil", "teacher": "teacher", "streams": "flow", "schedule": "one_cycle"},
        ],
        changes=LOOP_CHANGES
        | {
            "batch_size": change("batch_size", 4),
            "lr": change("lr", 0.01),
            "patience": change("patience", 1, lr=0),
            "min_epochs": change("min_epochs", 4, patience=1, lr=0),
            "model": change("model", "mlp"),
            "model.heads": within("model", "attention", "heads", 2),
            "model.reach": within("model", "attention", "reach", 2),
            "streams": change("streams", "flow"),
            "width": change("width", 16),
            "dropout": change("dropout", 0),
            "standardise": change("standardise", False),
            "segments": change("segments", 8),
            "loss": change("loss", part("bags_apart")),
            "loss.k": within("loss", "top_k", "k", 5),
            "loss.smoothness": within("loss", "mil", "smoothness", 1),
            "loss.sparsity": within("loss", "mil", "sparsity", 1),
            "loss.margin": within("loss", "rtfm", "margin", 1),
            **{
                f"loss.{key}": within("loss", "distil", key, 0.2, teacher="teacher")
                for key in ("alpha", "tau", "threshold")
            },
            "teacher": tuple({"loss": "distil", "teacher": name} for name in TEACHERS),
            "window": change("window", 10),
            "overlap": change("overlap", 0),
            "scene_swap": change("scene_swap", 1),
            "discount_scene": change("discount_scene", True),
            "smoothing": change("smoothing", 5),
            "metric": change("metric", part("frames_counted")),
        },
    ),
    "active_learning": Case(
        small=TINY | ROUNDS | {"batch_size": 8},
        short=CAMPAIGN,
        whole={"search.epochs": 2, "data.label_budget": 100, "data.val_limit": 200}
        | {
            "space.round_size": 40,
            "space.pool_size": 200,
            "space.min_batches": 40,
            "space.image_size": 32,
        },
        learned=0.6,
        busy=[
            {"heuristic": "batch_bald", "augment": "affine", "round_size": 5, "balanced": True},
            {"heuristic": DRAWN, "reset": "head", "patience": 1, "ema_decay": 0.9},
            {"heuristic": "typicality", "freeze": "layer2", "average_passes": True},
            {"heuristic": "bald", "model": "deeplabv3plus", "round_epochs": 1, **MASKS},
        ],
        changes=BACKBONE_CHANGES
        | {
            "batch_size": change("batch_size", 4),
            "schedule.t_mult": within("schedule", "cosine_restarts", "t_mult", 1, **TWO_BATCHES),
            "schedule.peak": within("schedule", "one_cycle", "peak", 0.6, **TWO_BATCHES),
            "schedule.gamma": within("schedule", "step", "gamma", 0.5, round_epochs=4),
            "patience": change("patience", 1, round_epochs=3),
            "min_epochs": change("min_epochs", 4, patience=1, round_epochs=4, lr=0, freeze="all"),
            "heuristic": change("heuristic", "typicality"),
            "heuristic.candidates": within("heuristic", "typicality", "candidates", 5),
            "heuristic.sampling": within("heuristic", "margin", "sampling", "softmax"),
            "reduce": change("reduce", "max", **MASKS),
            "round_size": change("round_size", 5),
            "pool_size": change("pool_size", 10),
            "passes": change("passes", 9, heuristic="bald"),
            "dropout": change("dropout", 0.1),
            "average_passes": change("average_passes", True),
            "reset": change("reset", "head"),
            "round_epochs": change("round_epochs", 3),
            "min_batches": change("min_batches", 3),
            "model": change("model", instead_of("timm", "Net")),
            "model.channels": CNN_WIDTHS,
            "head": change("head", "mlp"),
            "head.width": within("head", "mlp", "width", 8),
            "head.depth": within("head", "mlp", "depth", 2),
            "width": change("width", 32, **MASKS),
            "image_size": change("image_size", 24),
            "augment": change("augment", "light"),
            "flip": change("flip", "all", **MASKS),
            "label_smoothing": change("label_smoothing", 0.3),
            "balanced": change("balanced", True),
            "loss": change("loss", part("two_terms")),
            "metric": change("metric", part("counted")),
            "transform": change("transform", part("darken")),
        },
        leave_the_weights_alone=frozenset({"average_passes", "metric", "min_epochs"}),
        other_metrics=frozenset({"miou"}),
    ),
    "regression": Case(
        small=TINY | {"lr": 0.01},
        short=SHORT,
        whole={"search.epochs": 3},
        learned=0.8,
        busy=[{"freeze": "layer1", "ema_decay": 0.9, "accumulate": 2, "regularizer": "l2_sp"}],
        changes=BACKBONE_CHANGES | {"image_size": change("image_size", 24)},
    ),
}
