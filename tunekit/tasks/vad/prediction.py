"""`predict` for a scorer: a score for each frame, and the anomalous spans in seconds."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from tunekit.data.cache import cache_folder
from tunekit.data.formats.video_files import VideoFiles, kind_of
from tunekit.data.formats.video_lines import spans_in
from tunekit.data.formats.video_names import MEDIA_SUFFIXES, VIDEO_SUFFIXES
from tunekit.data.sheets import path_cell
from tunekit.errors import UserError
from tunekit.export.predictor import Item
from tunekit.tasks.base.prediction import PredictRequest, reason_for
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.vad.data import features_entry
from tunekit.tasks.vad.features import given_streams
from tunekit.tasks.vad.inference import Predictor
from tunekit.tasks.vad.metrics import ALARM, video_score
from tunekit.tasks.vad.settings import VadData
from tunekit.training.drawing import BAD, render_figure

logger = logging.getLogger(__name__)

USUAL_FPS = 30.0

_TABLES = {
    "predictions.csv": ["path", "score", "seconds", "anomalous_seconds"],
    "frame_scores.csv": ["path", "frame", "seconds", "score"],
    "spans.csv": ["path", "start", "end", "first_frame", "last_frame", "score"],
}


def predict(predictor: Predictor, order: PredictRequest) -> str:
    inputs, read, at_once = _sources(predictor, order)
    threshold = ALARM if order.threshold is None else order.threshold
    fps, alarms = order.fps or USUAL_FPS, []
    with ExitStack() as stack:
        add_video, add_frame, add_span = (
            stack.enter_context(order.table(*table)) for table in _TABLES.items()
        )
        for source, (scores, shown) in order.answers(inputs, read, predictor.predict, at_once):
            times = _edges(np.arange(len(scores)) / fps if shown is None else shown, fps)
            name, seconds = path_cell(source.name), times.round(3).tolist()
            for frame, score in enumerate(scores.round(6).tolist()):
                add_frame([name, frame, seconds[frame], score])
            spans = list(spans_in(scores > threshold))
            for start, end in spans:
                peak = f"{scores[start:end].max():.6g}"
                add_span([name, seconds[start], seconds[end], start, end - 1, peak])
            anomalous = round(sum(seconds[end] - seconds[start] for start, end in spans), 3)
            add_video([name, f"{video_score(scores):.6g}", seconds[-1], anomalous])
            alarms += [len(spans)] * bool(spans)
            if order.pictures:
                picture = _picture(source.name, times, scores, threshold)
                picture.save(order.file("pictures", source, ".png"))
    return f"spans above {threshold:g}: {sum(alarms):,}, in {len(alarms):,} of the videos"


def _sources(
    predictor: Predictor, order: PredictRequest
) -> tuple[list[Input], Callable[[str], Item], int]:
    """An input for each video, how to read its file, and how many to score at once."""
    if predictor.takes_videos:
        if order.fps:
            raise UserError("--fps is for features; a video has its own times")
        _ = predictor.extractor  # Before the threads that read would each build one.
        return order.inputs(VIDEO_SUFFIXES), predictor.read, 1
    data = order.data
    assert isinstance(data, VadData)
    if not (found := _features(order)):
        return [], predictor.read, 1
    if not order.fps:
        timing = f"{data.snippet} frames for each row, at {USUAL_FPS:g} a second"
        logger.info("Features have no times, so this takes %s; see data.snippet and --fps", timing)
    # The folder that holds them all may be the one that names their stream.
    root = Path(os.path.commonpath([Path(file).parent for file in found])).parent
    names = [os.path.relpath(file, root) for file in found]
    media = VideoFiles(root, names, is_raw=False, streams=data.streams)
    videos = {str(root / video.name): video.paths(root) for video in media.videos}
    entry = features_entry(root, cache_folder())

    def read(file: str) -> Item:
        return predictor.item(given_streams(videos[file], entry), data.snippet)

    return [source for file, source in found.items() if file in videos], read, 32


def _features(order: PredictRequest) -> dict[str, Input]:
    """Lists, frame labels and videos that lie among features are passed over."""
    kinds = dict[Input, str]()
    for source in order.inputs((*MEDIA_SUFFIXES, ".txt")):
        try:
            kinds[source] = kind_of(Path(source.file))
        except (OSError, UserError) as error:
            order.skipped[source.name] = reason_for(error)
    found = {source.file: source for source, kind in kinds.items() if kind == "features"}
    for source, kind in kinds.items():
        if kind != "features" and (not found or kind == "others" or source.name in order.given):
            order.skipped[source.name] = "the winner learned from features, and this holds none"
    return found


def _edges(starts: np.ndarray, fps: float) -> np.ndarray:
    """With the end of the last frame."""
    return np.append(starts, starts[-1] + (np.diff(starts[-2:]).sum() or 1 / fps))


def _picture(name: str, edges: np.ndarray, scores: np.ndarray, threshold: float) -> Image:
    figure = Figure((9, 2.6), layout="constrained")
    axes, changes = figure.add_subplot(), np.flatnonzero(np.diff(scores, prepend=-1))
    axes.stairs(scores[changes], edges[[*changes, -1]], baseline=None, linewidth=1.5)
    bars = [(edges[a], edges[b] - edges[a]) for a, b in spans_in(scores > threshold)]
    axes.broken_barh(bars, (-1, 3), color=BAD, alpha=0.2)
    axes.axhline(threshold, color="grey", linewidth=0.6, linestyle=":")
    axes.set(xlim=(0, edges[-1]), ylim=(-0.03, 1.03), xlabel="seconds", ylabel="score")
    axes.set_title(name[-90:], fontsize=10, parse_math=False)
    return render_figure(figure)
