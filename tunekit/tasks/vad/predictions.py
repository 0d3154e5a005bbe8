"""A scorer's predictions: written as frame scores and anomalous spans, or scored against labels."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from PIL.Image import Image

from tunekit.contract import Metrics
from tunekit.data.cache import cache_folder
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import some
from tunekit.data.formats.listing import VideoEntry
from tunekit.data.formats.videos.files import VideoFiles, kind_of
from tunekit.data.formats.videos.folders import are_photos, holds_masks
from tunekit.data.formats.videos.frames import USUAL_FPS, VIDEO_SUFFIXES, frames_among, video_of
from tunekit.data.formats.videos.lines import spans_in
from tunekit.data.formats.videos.names import MEDIA_SUFFIXES, label_called, stream_called
from tunekit.data.splits import given_splits
from tunekit.errors import UserError
from tunekit.export.predictor import OWN_CODE, Item
from tunekit.progress import with_progress
from tunekit.tasks.base.evaluation import BaseEvaluator, Evaluation
from tunekit.tasks.base.prediction import BaseWriter, PredictRequest, reason_for
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.vad.data import Clip, clip_of, features_entry, open_dataset, read_listing
from tunekit.tasks.vad.decoding import BrokenVideo
from tunekit.tasks.vad.features import given_streams
from tunekit.tasks.vad.inference import Predictor, Timeline
from tunekit.tasks.vad.metrics import ALARM, Outcome, measure, video_score
from tunekit.tasks.vad.module import as_tensors
from tunekit.training.drawing import BAD, render_figure
from tunekit.training.lettering import save_picture

logger = logging.getLogger(__name__)


class Writer(BaseWriter[Predictor]):
    """Writes a table each of the videos, their frames and their anomalous spans."""

    def __init__(self, predictor: Predictor, request: PredictRequest) -> None:
        super().__init__(predictor, request)
        self._threshold = ALARM if request.threshold is None else request.threshold
        self._span_counts: list[int] = []

    def headers(self) -> Mapping[str, Sequence[str]]:
        return {
            "predictions.csv": ["path", "score", "seconds", "anomalous_seconds"],
            "frame_scores.csv": ["path", "frame", "seconds", "score"],
            "spans.csv": ["path", "start", "end", "first_frame", "last_frame", "score"],
        }

    def find_inputs(self) -> list[Input]:
        """Return an input for each video. Of features, that is one of the video's files."""
        request = self.request
        if self.predictor.takes_videos:
            _ = self.predictor.extractor  # Before the threads that read would each build one.
            return self._raw_videos()
        if not (found := self._feature_files()):
            return []
        if not request.fps:
            timing = f"{request.data.snippet} frames for each row, at {USUAL_FPS:g} a second"
            logger.info(
                "Features have no times, so this takes %s; see data.snippet and --fps", timing
            )
        # The folder that holds them all may be the one that names their stream.
        root = Path(os.path.commonpath([Path(file).parent for file in found])).parent
        if stream_called(root.name, request.data.streams):  # As in flow/Arson/video.npy.
            root = root.parent
        names = [os.path.relpath(file, root) for file in found]
        media = VideoFiles(root, names, is_raw=False, streams=request.data.streams)
        self._stream_files = {str(root / video.name): video.paths(root) for video in media.videos}
        self._cache_entry = features_entry(root, cache_folder())
        return [source for file, source in found.items() if file in self._stream_files]

    def read(self, file: str) -> Item:
        if self.predictor.takes_videos:
            return self.predictor.read(file)
        streams = given_streams(self._stream_files[file], self._cache_entry)
        return self.predictor.item(streams, self.request.data.snippet)

    def write(self, source: Input, answer: Timeline) -> None:
        scores, fps = answer.scores, self.request.fps or USUAL_FPS
        starts = None if Path(source.file).is_dir() else answer.seconds
        edges = _edges(np.arange(len(scores)) / fps if starts is None else starts, fps)
        seconds = edges.round(3).tolist()
        for frame, score in enumerate(scores.round(6).tolist()):
            self.add_row(source, frame, seconds[frame], score, table="frame_scores.csv")
        spans = list(spans_in(scores > self._threshold))
        for start, end in spans:
            peak = f"{scores[start:end].max():.6g}"
            self.add_row(
                source, seconds[start], seconds[end], start, end - 1, peak, table="spans.csv"
            )
        anomalous = round(sum(seconds[end] - seconds[start] for start, end in spans), 3)
        self.add_row(source, f"{video_score(scores):.6g}", seconds[-1], anomalous)
        if spans:
            self._span_counts.append(len(spans))
        if self.request.pictures:
            picture = _picture(source.name, edges, scores, self._threshold)
            save_picture(picture, self.request.file("pictures", source, ".png"))

    def finish(self) -> str:
        spans, videos = sum(self._span_counts), len(self._span_counts)
        return f"spans above {self._threshold:g}: {spans:,}, in {videos:,} of the videos"

    def _raw_videos(self) -> list[Input]:
        """Return the video files, and then the folders of frames."""
        request, files, images = self.request, [], defaultdict(list)
        for source in request.inputs((*VIDEO_SUFFIXES, *IMAGE_SUFFIXES)):
            if source.file.lower().endswith(IMAGE_SUFFIXES) and source.name not in request.given:
                images[Path(source.file).parent].append(source)
            else:
                files.append(source)
        taken = {
            place for s in files for place in (Path(s.file).parent, Path(s.file).with_suffix(""))
        }
        folders, others = [], {}
        for folder, sources in images.items():
            name, stem = (str(Path(path).parent) for path in (sources[0].name, sources[0].stem))
            if folder in taken:
                others[name] = "its images lie beside a video file"
            elif reason := _why_no_video(folder, sources, is_asserted=bool(request.fps)):
                others[name] = reason
            else:
                folders.append(Input(name, str(folder), folder.name if stem == "." else stem))
        if not (files or folders):
            request.skipped.update(others)
        elif others:
            reasons = [f"{name} ({reason})" for name, reason in others.items()]
            logger.warning("Passed over the images in %s", some(reasons, 3))
        if files and request.fps and not folders:
            raise UserError(
                "--fps is for features and folders of frames; a video has its own times"
            )
        if folders and not request.fps:
            logger.info("Frames have no times, so this takes %g a second; see --fps", USUAL_FPS)
        return [*files, *folders]

    def _feature_files(self) -> dict[str, Input]:
        """Return the files of features, without the lists, labels and videos among them."""
        request, kinds = self.request, dict[Input, str]()
        for source in request.inputs((*MEDIA_SUFFIXES, ".txt")):
            try:
                kinds[source] = kind_of(Path(source.file))
            except (OSError, UserError) as error:
                request.skipped[source.name] = reason_for(error)
        found = {source.file: source for source, kind in kinds.items() if kind == "features"}
        for source, kind in kinds.items():
            if kind != "features" and (
                not found or kind == "others" or source.name in request.given
            ):
                request.skipped[source.name] = (
                    "the winner learned from features, and this holds none"
                )
        return found


def _why_no_video(folder: Path, images: Sequence[Input], is_asserted: bool) -> str | None:
    """Return why the images in a folder are no video. With `is_asserted`, any sequence is one."""
    root = folder.parent.parent
    frames = frames_among(os.path.relpath(image.file, root) for image in images)
    if not frames:
        return "it holds still images, and not the numbered frames of one video"
    if holds_masks(root, frames):
        return "it holds masks"
    if not is_asserted and (label_called(folder.name) is not None or are_photos(root, [frames])):
        return "it seems to hold still images; if they are a video's frames, give --fps"
    return None


def _edges(starts: np.ndarray, fps: float) -> np.ndarray:
    """Return when each frame starts, and then when the last one ends."""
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


class Evaluator(BaseEvaluator[Predictor]):
    """Scores a scorer on the search's validation videos, or on others."""

    def run(self) -> Evaluation:
        if self.request.seed is None:
            return self._run_on_other_videos()
        data = self.request.data.model_copy(update={"extractor": self._extractor()})
        dataset = open_dataset(data, self.request.seed, cache_folder(), self.parts.import_folders)
        clips = [dataset.clips[row] for row in self.validation_rows(dataset)]
        return Evaluation(self._measure(self._outcomes(clips, data.snippet)), len(clips))

    def _run_on_other_videos(self) -> Evaluation:
        takes_videos = self.predictor.takes_videos
        data = self.request.data.model_copy(
            update={"format": "videos" if takes_videos else "features"}
        )
        listing = read_listing(Path(str(data.path)), data, to_train=False)
        splits = pa.table({"split": pa.array([e.split for e in listing.entries], pa.string())})
        rows = self.requested_rows(given_splits(splits, np.ones(len(splits), bool)))
        cache_entry = features_entry(listing.root, cache_folder())
        snippet = self.config["snippet"] if takes_videos else data.snippet
        outcomes, digests, skipped = [], [], []
        for row in with_progress(rows, len(rows), f"Scoring the winner on {len(rows):,} videos"):
            entry = listing.entries[row]
            try:
                outcomes += self._outcomes([self._read(entry, snippet, cache_entry)], snippet)
            except (BrokenVideo, UserError, ValueError) as error:
                skipped.append(f"{entry.name} ({error})")
            else:
                digests.append(entry.digest())
        if not outcomes:
            raise UserError(f"no video in {data.path} could be used: {some(skipped)}")
        return Evaluation(
            self._measure(outcomes), len(outcomes), skipped, digests=np.array(digests)
        )

    def _extractor(self) -> str | None:
        """Return `data.extractor`, which for a file is the winner's own copy."""
        name = (self.config["extraction"] or {}).get("extractor")
        if name and ".py:" in name:
            return str(self.predictor.folder.resolve() / OWN_CODE / name)
        return name

    def _read(self, entry: VideoEntry, snippet: int, cache_entry: Path) -> Clip:
        if not self.predictor.takes_videos:
            streams = self.predictor.item(given_streams(entry.files, cache_entry)).inputs
            return clip_of(entry, streams, snippet)
        [files] = entry.files.values()
        item = self.predictor.read(video_of(files))
        return clip_of(entry, item.inputs, snippet, seconds=item.original[2])

    def _outcomes(self, clips: Sequence[Clip], snippet: int) -> list[Outcome]:
        items = [Item(clip.streams, None, (clip.frames, snippet, None)) for clip in clips]
        return [
            Outcome(clip.is_anomalous, timeline.scores, clip.truth())
            for clip, timeline in zip(clips, self.predictor.predict(items), strict=True)
        ]

    def _measure(self, outcomes: list[Outcome]) -> Metrics:
        metrics = measure(outcomes, self.config["smooth_by_frame"])
        metrics |= self.own_metrics(*as_tensors(outcomes))
        if not metrics:
            path = self.request.data.path
            raise UserError(f"{path} has neither normal videos nor frame labels to score by")
        return metrics
