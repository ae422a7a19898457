import csv
import io
import json
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
import scipy.stats
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulation import simulated
from shapebias.measures import decision, probe, spread, trends
from shapebias.measures.embedded import EmbeddedStimuli
from shapebias.measures.knn import RULES, find_neighbours
from shapebias.measures.score import Outcomes, score
from shapebias.measures.table import apply_measures
from shapebias.measures.values import to_json
from synthgen import InputError
from synthgen.stimuli.cues import Cues


def knn_scores(embeddings, cues, k=5):
    return to_json(apply_measures(EmbeddedStimuli(embeddings, cues, k)))


def plain_counts(embeddings, cues, disjoint, k=5):
    unit, counts = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), [0, 0]
    for query in range(len(cues)):
        shares = (cues.shape_sources == cues.shape_sources[query]) | (
            cues.texture_sources == cues.texture_sources[query]
        )
        nearest = [key for key in np.argsort(-unit @ unit[query]) if key != query and not (disjoint and shares[key])][
            :k
        ]
        for place, labels in enumerate((cues.shapes, cues.textures)):
            counts[place] += (
                Counter(labels[nearest].tolist()).most_common(1)[0][0] == labels[query]
            )  # ties: the first seen
    return counts


def small_case(seed, count=150):
    rng = np.random.default_rng(seed)
    embeddings, cues = simulated(rng, 0.5, 0.5, 0.5)
    chosen = rng.choice(len(cues), count, replace=False)
    return embeddings[chosen], cues.select(chosen)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(1, 9))
def test_knn_counts_are_those_of_a_plain_loop(seed, k):
    embeddings, cues = small_case(seed)
    for rule, found in knn_scores(embeddings, cues, k).items():
        assert [found["shape_correct"], found["texture_correct"]] == plain_counts(embeddings, cues, rule != "knn", k)


def test_an_images_pull_is_what_deleting_its_sources_costs():
    embeddings, cues = small_case(0)
    outcomes = find_neighbours(embeddings, cues)["knn"].outcomes

    def lost_without(deleted):
        return outcomes.right.sum(1) - plain_counts(embeddings[~deleted], cues.select(~deleted), False)

    for image in range(8):
        shape, texture = (sources == sources[image] for sources in (cues.shape_sources, cues.texture_sources))
        assert np.array_equal(
            outcomes.pull[:, image], lost_without(shape) + lost_without(texture) - lost_without(shape & texture)
        )


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_permuting_labels_and_files_changes_nothing(seed):
    (embeddings, cues), rng = small_case(seed), np.random.default_rng(seed)
    order, renamed = rng.permutation(len(cues)), rng.permutation(16)
    other = replace(cues, shapes=renamed[cues.shapes], textures=renamed[cues.textures]).select(order)
    for rule, found in knn_scores(embeddings[order] * 1e30, other).items():
        expected = knn_scores(embeddings, cues)[rule]
        assert found.pop("by_k") == expected.pop("by_k")
        assert found.pop("interval") == pytest.approx(expected.pop("interval")) and found == pytest.approx(expected)


@pytest.mark.parametrize(("value", "cause"), [(1, "constant"), (0, "constant"), (np.nan, "NaN"), (np.inf, "infinity")])
def test_embeddings_that_rank_nothing_are_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        knn_scores(np.full((150, 8), value), small_case(0)[1])


def test_a_row_of_zeros_is_near_nothing():
    embeddings, cues = small_case(0)
    embeddings[:5] = 0
    for neighbours in find_neighbours(embeddings, cues).values():
        assert neighbours.voters[5:].min() >= 5


def test_the_formulas_and_the_undefined_case():
    cues = small_case(0, 10)[1]
    found = score(Outcomes.of(np.array([[1] * 4 + [0] * 6, [0] * 2 + [1] * 6 + [0] * 2], bool), cues))
    assert (found.shape_bias, found.shape_bias_union, found.accuracy_corrected) == pytest.approx((0.4, 0.5, 0.4))
    nothing = score(Outcomes.of(np.zeros((2, 10), bool), cues))
    assert nothing.shape_bias is nothing.interval is nothing.accuracy_corrected is None


def test_intervals_cover_the_truth_when_sources_are_shared():
    rng, scores = np.random.default_rng(0), {rule: [] for rule in RULES}
    for _ in range(300):
        embeddings, cues = simulated(rng, 0.45, 0.45, 0.6)
        found = find_neighbours(embeddings, cues)
        for rule in RULES:
            scores[rule].append([found[rule].outcomes.bias, *found[rule].score().interval])
    for trials in scores.values():
        values, low, high = np.transpose(trials)
        assert (
            0.92 <= np.mean((low <= values.mean()) & (values.mean() <= high)) <= 0.98
        )  # 0.95, give or take 2.4 errors


def test_the_mean_picks_knife_and_the_sum_picks_dog():
    probabilities, table = np.zeros((1, 1000)), decision.categories()
    probabilities[0, table["dog"]["imagenet"]], probabilities[0, table["knife"]["imagenet"]] = 0.005, 0.1
    choices = decision.choices_among(list(table), imagenet_indices=range(1000))
    assert [decision.decide(probabilities, choices, pool)[0] for pool in ("mean", "sum")] == ["knife", "dog"]


def test_the_categories_are_the_published_ones(reference):
    published = json.loads(reference("imagenet-16-classes.json").read_text())
    assert {name: row["imagenet"] for name, row in decision.categories().items()} == {
        k: sorted(v) for k, v in published.items()
    }


@pytest.mark.parametrize(
    ("who", "expected"),
    [("subject", [9236, 398]), ("alexnet", [283, 376]), ("googlenet", [228, 503]), ("vgg", [130, 625])],
)
def test_published_decisions_give_the_published_counts(reference, who, expected):
    archive, counts = zipfile.ZipFile(reference("geirhos-decisions.zip")), np.zeros(2, int)
    for name in (name for name in archive.namelist() if who in name.lower() and name.endswith(".csv")):
        rows = list(csv.DictReader(io.TextIOWrapper(archive.open(name))))
        cues, places = Cues.from_names([row["imagename"] for row in rows])
        found = decision.decision_score(np.array([row["object_response"] for row in rows])[places], cues)
        counts += [found.shape_correct, found.texture_correct]
    assert counts.tolist() == expected
    assert decision.human_bias() == pytest.approx(9236 / (9236 + 398))


def blobs(seed, count, scales=1):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 4
    features = (np.eye(4, 12)[labels] * 1.5 + rng.normal(size=(count, 12))) @ np.random.default_rng(9).normal(
        size=(12, 12)
    )
    return probe.Labelled(torch.tensor(features * scales, dtype=torch.float32), torch.tensor(labels))


def test_the_converged_probe_is_logistic_regression_whatever_the_features_scale():
    train, val = blobs(0, 400), blobs(1, 2000)
    x, others = (
        ((part.features - train.features.mean(0)) / train.features.std(0)).double().numpy() for part in (train, val)
    )

    def loss(values):
        weight = values[:48].reshape(12, 4)
        return (
            -scipy.special.log_softmax(x @ weight + values[48:], 1)[np.arange(400), train.labels].mean()
            + 12 / 3200 * (weight**2).sum()
        )

    best = scipy.optimize.minimize(loss, np.zeros(52)).x
    expected = np.mean((others @ best[:48].reshape(12, 4) + best[48:]).argmax(1) == val.labels.numpy())
    scales = np.geomspace(1e-2, 1e2, 12)
    assert probe.converged_probe(blobs(0, 400, scales), blobs(1, 2000, scales), 4).mean() == pytest.approx(
        expected, abs=0.005
    )


def test_with_fewer_images_than_features_the_head_is_still_at_the_minimum():
    features, labels = torch.randn(20, 60, generator=torch.Generator().manual_seed(0)), torch.arange(20) % 3
    head = probe.fit_head(probe.Labelled(features, labels), 3)
    weight = head.weight.requires_grad_()
    (torch.nn.functional.cross_entropy(head(features), labels) + 60 / 160 * weight.square().sum()).backward()
    assert weight.grad.norm() < 0.02 * weight.norm()


def test_the_other_probes():
    train, val = blobs(0, 400), blobs(1, 200)
    similarity = torch.nn.functional.normalize(val.features) @ torch.nn.functional.normalize(train.features).T
    votes = [
        Counter(train.labels[row.argsort(descending=True)[:20]].tolist()).most_common(1)[0][0] for row in similarity
    ]
    assert probe.knn_accuracy(train, val) == np.mean(votes == val.labels.numpy())
    easy = probe.Labelled(torch.eye(4).repeat(48_000, 1) * 50, torch.arange(4).repeat(48_000))
    assert probe.paper_probe(easy, easy, 4) == probe.class_mean_accuracy(easy, easy) == 1
    assert (
        probe.paper_probe(train, val, 4) < probe.converged_probe(train, val, 4).mean() - 0.1
    )  # 14 steps at 1e-4 learn little


@given(st.integers(1, 12), st.integers(1, 5))
def test_the_vendi_score_of_k_orthogonal_clusters_is_k(k, copies):
    assert spread.vendi_score(np.tile(np.eye(k, 16), (copies, 1)) * 3) == pytest.approx(k)


def test_the_frechet_distance_of_two_gaussians():
    rng = np.random.default_rng(0)
    roots, means = rng.normal(size=(2, 5, 5)), rng.normal(size=(2, 5))
    one, two = (root.T @ root for root in roots)
    expected = np.square(means[0] - means[1]).sum() + np.trace(one + two - 2 * scipy.linalg.sqrtm(one @ two).real)
    samples = rng.normal(size=(2, 200_000, 5)) @ roots + means[:, None]
    assert spread.frechet_distance(*samples) == pytest.approx(expected, rel=0.02)
    assert spread.frechet_distance(samples[0, :3], samples[0, :3]) == pytest.approx(0, abs=1e-9)


def test_a_set_that_misses_a_mode_has_precision_but_half_the_recall():
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(1200, 2)) + 100 * (np.arange(1200) % 2)[:, None]
    assert spread.precision_and_recall(rng.normal(size=(1200, 2)), reference) == pytest.approx((1, 0.5), abs=0.04)


def test_trends_agree_with_scipy():
    xs, ys = np.random.default_rng(0).normal(size=(2, 7))
    line, slope = scipy.stats.linregress(xs, ys), trends.slope_of(xs, ys)
    assert slope.interval == pytest.approx(scipy.stats.t.interval(0.95, 5, line.slope, line.stderr))
    assert trends.mean_of(ys).interval == pytest.approx(scipy.stats.ttest_1samp(ys, 0).confidence_interval())
