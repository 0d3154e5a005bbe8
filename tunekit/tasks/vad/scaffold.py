"""A commented spec for video anomaly detection that fits the data."""

import json
import logging
from collections import Counter
from pathlib import Path

from tunekit.data.cache import cache_folder
from tunekit.tasks.base.template import as_comments, data_section, epoch_size_line
from tunekit.tasks.vad.data import listing_of
from tunekit.tasks.vad.settings import VadData

logger = logging.getLogger(__name__)

_TEMPLATE = """\
{facts}
task: vad
data:
{data}
space:  # What shapes the model. A scalar is a constant, and the defaults make trial 0.
  model: {{choice: [attention, mlp]}}  # an mlp sees each snippet alone
  streams: all  # or some of {streams}, joined by +
  width: {{choice: [64, 128]}}
  dropout: {{uniform: [0.1, 0.7], default: 0.3}}
  loss:  # a choice over a mapping is a branch, with settings of its own
    choice:
      bce: {{k: {{int: [1, 4], default: 3}}}}  # of the mean of a bag's k highest logits
      top_k: {{k: {{int: [1, 4], default: 3}}}}  # ranks anomalous bags above normal ones; also mil
      rtfm: {{k: 3}}  # by the magnitude of features
  segments: 32  # into which each training video is cut
  window: 30  # the snippets that are scored together
  smoothing: 3  # an anomaly lasts, so each score is averaged with its neighbours'
  lr: {{loguniform: [1e-4, 3e-3], default: 1e-3}}  # `tunekit lr-find` suggests a range
search:
  metric: smooth_auc  # or video_auc; with frame labels in val, frame_auc or frame_ap
  epochs: 9  # the most that one trial gets; poor trials stop after 1 or 3
{epoch_size}  trials: 48  # the search ends with whichever of these comes first
  time: 15m
"""
_EPOCH = 2000


def scaffold(data: VadData, written_path: str | None, has_gpu: bool) -> str:
    """From the listing alone, since extracting raw videos can take hours."""
    listing = listing_of(data, cache_folder())
    for note in listing.notes:
        logger.warning("%s", note)
    entries, splits = listing.entries, Counter(entry.split or "train" for entry in listing.entries)
    kind = "raw, for data.backbone or data.extractor" if listing.is_raw else "as features"
    anomalous = sum(entry.is_anomalous for entry in entries)
    facts = {"Videos": f"{len(entries):,}, of which {anomalous:,} are anomalous; {kind}"}
    if ".py:" in (data.extractor or ""):  # It was typed for the shell's folder, not the file's.
        data = data.model_copy(update={"extractor": str(Path(str(data.extractor)).absolute())})
    group = "folder  # or a path pattern,"
    return _TEMPLATE.format(
        facts=as_comments(facts, facts),
        data=data_section(data, written_path, "test" in splits, group, "videos"),
        streams="them" if listing.is_raw else json.dumps(list(entries[0].files)),
        epoch_size=epoch_size_line(splits["train"], _EPOCH),
    )
