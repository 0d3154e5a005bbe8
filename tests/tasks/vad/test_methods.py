import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from tunekit.tasks.vad.bags import segmented
from tunekit.tasks.vad.losses import Distillation, contrast, pseudo_labels, weak_terms
from tunekit.tasks.vad.metrics import Outcome, measure, smooth_auc
from tunekit.tasks.vad.model import (
    Scorer,
    TemporalAttention,
    against_background,
    over_frames,
    window_starts,
)
from tunekit.tasks.vad.module import swap_scenes
from tunekit.tasks.vad.settings import Distil, Mil, Pel, Rtfm, TopK

PAIR = torch.tensor([[0.1, 0.9, 0.8, 0.2], [0.1, 0.3, 0.2, 0.1]], dtype=torch.float64)


def total(loss, scores, features=None):
    return float(sum(weak_terms(loss, scores.logit(), features).values()))


def test_the_ranking_losses_have_their_known_values():
    assert total(Mil(), PAIR) == pytest.approx(0.4002408)
    assert total(TopK(k=2), PAIR) == pytest.approx(1 - 0.85 + 0.25 + 0.0002408)
    assert total(Mil(), PAIR.repeat_interleave(3, dim=0)) == pytest.approx(0.4002408)


def test_rtfm_scores_the_segments_of_largest_norm():
    features = torch.tensor([[9.0, 1, 7, 2], [1, 4, 0, 2]], dtype=torch.float64)[..., None]
    bce = -(math.log((0.1 + 0.8) / 2) + math.log(1 - (0.3 + 0.1) / 2)) / 2
    rest = 1e-4 * (100 - 8 + 3) ** 2 + 8e-4 * 1.01 + 8e-3 * math.sqrt(1.5)
    assert total(Rtfm(k=2), PAIR, features) == pytest.approx(bce + rest)


@pytest.mark.parametrize("is_high", [[True, False, True, False, False], [False] * 5])
def test_the_contrastive_term_follows_its_formula(is_high):
    u, t = torch.nn.functional.normalize(torch.randn(2, 5, 3), dim=2)
    losses = {}
    for i, high in enumerate(is_high):
        own = math.exp(u[i] @ t[i] / 2)
        others = sum(math.exp(u[i] @ t[j] / 2) for j in range(5) if is_high[j] != high)
        losses.setdefault(high, []).append(-math.log(own / (own + others)))
    found = contrast(3 * u, t, torch.tensor(is_high), tau=2)
    assert float(found) == pytest.approx(sum(map(np.mean, losses.values())), rel=1e-5)


def test_pel_judges_a_normal_video_by_one_segment_and_an_anomalous_one_by_a_sixteenth():
    scores = torch.tensor([[0.5] * 14 + [0.8, 0.8], [0.1] * 15 + [0.3]], dtype=torch.float64)
    assert total(Pel(), scores) == pytest.approx(-(math.log(0.8) + math.log(0.7)) / 2)


def test_a_student_learns_the_teachers_timeline_and_not_its_level():
    loss, features = Distillation(Distil(), 2, 2), torch.randn(2, 4, 2)
    taught = PAIR.logit().float()
    shifted, flat = (loss(x, features, taught, features) for x in (taught - 3, torch.zeros(2, 4)))
    assert float(shifted["timeline"]) == pytest.approx(0, abs=1e-6)
    assert float(flat["timeline"]) == pytest.approx(taught.numpy().var(axis=1).mean())
    assert float(flat["bce"]) == pytest.approx(math.log(2))


@torch.no_grad()
def test_a_student_is_told_how_far_it_is_from_the_best_contrast():
    loss = Distillation(Distil(alpha=0.5, tau=2), 2, 2)
    loss.shared = torch.nn.Identity()
    taught = torch.tensor([[9.0, -9, -9, -9], [0, 0, 0, 0]])
    features = torch.tensor([[1.0, 0]] + [[-1, 0]] * 7).view(2, 4, 2)
    agreeing, opposed = (loss(taught, sign * features, taught, features) for sign in (1, -1))
    assert float(agreeing["contrast"]) == pytest.approx(0, abs=1e-5)
    gaps = [math.log((1 + n * math.e) / (1 + n / math.e)) for n in (1, 7)]
    assert float(opposed["contrast"]) == pytest.approx(0.5 * 2**2 * sum(gaps))


def test_pseudo_labels_span_each_anomalous_video():
    peak, flat = [0.2] * 5 + [0.7] + [0.2] * 5, [0.5] * 11
    found = pseudo_labels(torch.tensor([peak, flat, peak, peak]).logit())
    assert found[0].tolist() == pytest.approx([0] * 3 + [1] * 5 + [0] * 3, abs=1e-9)
    assert not found[1:].any()


@pytest.mark.parametrize("level", [-22.0, 0.3, 22.0])
def test_pseudo_labels_need_no_float64_for_a_confident_or_a_flat_teacher(level):
    logits = level + torch.tensor([[0.0] * 5 + [1] + [0] * 5, [0] * 11]).repeat(2, 1)
    found = pseudo_labels(logits)
    assert found[0].tolist() == pytest.approx([0] * 3 + [1] * 5 + [0] * 3)
    assert found.dtype == torch.float32 and not found[1:].any()


def test_a_swap_moves_a_bag_towards_a_normal_scene_and_keeps_what_happens():
    events = torch.tensor([-1.0, 0, 1])[:, None]
    bags = torch.tensor([10.0] * 50 + [0] * 50)[:, None, None] + events
    swapped = swap_scenes(bags, most=0.5)
    scenes = swapped.mean(dim=1, keepdim=True)
    assert torch.allclose(swapped - scenes, events, atol=1e-5)
    assert 5 <= scenes[:50].min() < 6 and 9 < scenes[:50].max() <= 10 and not scenes[50:].any()


def test_a_scene_that_looks_anomalous_is_discounted_and_a_normal_one_is_not():
    event = np.array([0.0] * 6 + [4] * 2)
    alarming, more_alarming, calm = (against_background(expit(event + n)) for n in (8, 14, -8))
    assert alarming == pytest.approx([2 / 3] * 6 + [(1 + math.e**4) / (2 + math.e**4)] * 2, 1e-3)
    assert more_alarming == pytest.approx(alarming, abs=1e-3)
    assert calm == pytest.approx(expit(event - 8))


@given(st.lists(st.floats(-12, 12).filter(lambda logit: abs(logit) > 0.01), min_size=1))
@settings(deadline=None, max_examples=30, database=None, derandomize=True)
def test_discounting_the_scene_keeps_a_videos_order_and_its_alarms(logits):
    scores = expit(np.sort(logits))
    discounted = against_background(scores)
    assert (np.diff(discounted) >= -1e-12).all() and np.array_equal(discounted > 0.5, scores > 0.5)


@torch.no_grad()
def test_local_attention_sees_only_what_is_within_reach():
    layer, streams = TemporalAttention(4, 1, reach=2, mixes_local=True), torch.randn(1, 2, 9, 4)
    changed = torch.cat([streams[:, :, :3], torch.randn(1, 2, 6, 4)], dim=2)
    assert not torch.allclose(layer(streams)[:, :, 0], layer(changed)[:, :, 0])
    layer.local_share.fill_(30)
    assert torch.allclose(layer(streams)[:, :, 0], layer(changed)[:, :, 0], atol=1e-6)


@torch.no_grad()
def test_attention_adds_content_across_streams_and_distances_both_ways():
    layer, streams = TemporalAttention(4, 1, reach=2), torch.randn(1, 3, 5, 4)
    to_keys, to_queries = layer.distances.normal_()[:, 0].mT
    q, k, v = layer.project(layer.norm(streams[0])).chunk(3, dim=-1)
    logits = torch.zeros(3, 5, 5)
    for s, i, j in np.ndindex(3, 5, 5):
        ahead, behind = np.clip([j - i, i - j], -2, 2) + 2
        logits[s, i, j] = q[s, i] @ (k[s, j] + k[(s + 1) % 3, j] + to_keys[ahead])
        logits[s, i, j] += k[s, j] @ to_queries[behind]
    expected = streams + layer.merge((logits / 4).softmax(dim=-1) @ v)
    assert torch.allclose(layer(streams), expected, atol=1e-5)


@pytest.mark.parametrize("length", [1, 3, 8, 13, 100])
def test_segments_are_means_of_their_snippets(length):
    rows = np.random.default_rng(0).random((length, 2))
    bounds = [(i * length // 8, (i + 1) * length // 8) for i in range(8)]
    expected = [rows[start : max(end, start + 1)].mean(axis=0) for start, end in bounds]
    assert segmented(rows, 8) == pytest.approx(np.array(expected), rel=1e-5)


@settings(deadline=None, max_examples=30, database=None)
@given(
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=4),
    window=st.integers(1, 9),
    overlap=st.floats(0, 0.99),
    batch=st.integers(1, 20),
)
def test_batched_windows_give_the_mean_of_single_ones(lengths, window, overlap, batch):
    config = {"model": {"name": "attention", "heads": 2, "reach": 3}, "width": 8, "dropout": 0}
    config |= {"streams": {"a": 3, "b": 2}, "window": window, "overlap": overlap, "smoothing": 1}
    model, rng = Scorer(config).eval(), np.random.default_rng(0)
    videos = [{"a": rng.normal(size=(n, 2, 3)), "b": rng.normal(size=(n, 2))} for n in lengths]
    for video, found in zip(videos, model.score(videos, batch), strict=True):
        each = [[] for _ in video["a"]]
        for start in window_starts(len(each), window, overlap):
            for crop in range(2):
                rows = np.hstack([video["a"][:, crop], video["b"]])[start : start + window]
                for place, logit in enumerate(model(torch.tensor(rows)[None])[0][0], start):
                    each[place].append(logit.sigmoid().item())
        assert found == pytest.approx([np.mean(scores) for scores in each], abs=1e-6)


def test_windows_start_at_each_stride_and_the_last_ends_at_the_end():
    assert window_starts(70, 30, 0.5).tolist() == [0, 15, 30, 40]
    assert window_starts(60, 30, 0).tolist() == [0, 30]


def test_scores_cover_snippets_or_are_stretched_over_segments():
    assert over_frames(np.arange(3), 9, 4).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2]
    assert over_frames(np.arange(2), 9, 4).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 1]
    assert over_frames(np.arange(2), 8, 16).tolist() == [0, 0, 0, 0, 1, 1, 1, 1]


def test_frames_of_all_videos_are_pooled():
    anomalous = Outcome(True, np.array([0.9, 0.3, 0.1]), np.array([True, True, False]))
    normal = Outcome(False, np.array([0.6, 0.2, 0.2, 0.2]), np.zeros(4, bool))
    expected = {"frame_auc": 0.9, "frame_ap": (1 + 2 / 3) / 2, "false_alarm_rate": 0.25}
    found = measure([anomalous, normal])
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert "frame_auc" not in measure([anomalous._replace(truth=None), normal])
    assert measure([normal]).keys() == {"false_alarm_rate"}


def test_smooth_auc_ranks_models_whose_auc_is_1_and_ignores_confidence():
    labels, noise = np.arange(12) < 6, np.random.default_rng(0).uniform(-1, 1, 12)
    scores = [smooth_auc(labels, expit(noise + gap * labels)) for gap in (3, 5, 9, 20)]
    assert (np.diff([0.9, *scores, 1]) > 1e-3).all()
    assert smooth_auc(labels, expit(4 * (noise + 3 * labels) - 2)) == pytest.approx(scores[0])
    assert smooth_auc(labels, np.full(12, 0.3)) == pytest.approx(0.5)


def test_scores_that_know_only_the_videos_labels_find_no_moment():
    truth = np.array([False, True, False, False])
    normal = Outcome(False, np.zeros(3), np.zeros(3, bool))
    whole, exact = (
        measure([Outcome(True, scores, truth), normal]) for scores in (np.ones(4), truth * 1.0)
    )
    assert whole["frame_auc"] == whole["label_only_auc"] == exact["label_only_auc"] == 0.75
    assert (whole["anomalous_auc"], exact["anomalous_auc"]) == (0.5, 1)


def test_moment_auc_prefers_finding_the_moment_to_knowing_the_video_and_both_to_noise():
    rng, labels = np.random.default_rng(0), np.arange(60) < 30
    moments = labels[:, None] & (np.arange(32) < 8)
    scenes = rng.normal(size=(60, 1))

    def measured(logits):
        pairs = zip(labels, np.broadcast_to(expit(logits), moments.shape), strict=True)
        return measure([Outcome(label, scores, None) for label, scores in pairs])

    moment, video = (measured(scenes + 4 * known) for known in (moments, labels[:, None]))
    noise = measured(3 * rng.normal(size=moments.shape))
    assert moment["smooth_auc"] == pytest.approx(video["smooth_auc"])
    assert moment["moment_auc"] - 0.05 > video["moment_auc"] > noise["moment_auc"] + 0.05
