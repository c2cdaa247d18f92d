"""The measures beside a plain count of pixels, and the intervals beside scipy's bootstrap."""

import numpy as np
import pytest
from scipy import stats

from segaug.data import ClassMap
from segaug.evaluation import Scores
from segaug.evaluation.counting import RunLengths
from segaug.evaluation.paired import paired_difference

CLASSES = 4


def draw(images, seed=0, group_size=1):
    """Truth (N, 200) with ignored pixels, and how often each image's pixels are wrong."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([4, 2, 1, 0.3, 0.5], images)
    truth = np.array([rng.choice([*range(CLASSES), 255], 200, p=it) for it in shares], np.uint8)
    return truth, rng.beta(1, 4, images // group_size).repeat(group_size)[:, None]


def predict(truth, errors, seed=1):
    rng = np.random.default_rng(seed)
    is_wrong = (rng.random(truth.shape) < errors) | (truth == 255)
    # A guess of CLASSES is a prediction of no class.
    return np.where(is_wrong, rng.integers(CLASSES + 1, size=truth.shape), truth).astype(np.uint8)


def scored(truth, prediction, classes=CLASSES, group_size=1):
    scores = Scores(ClassMap({str(index): [index] for index in range(classes)}))
    for index, maps in enumerate(zip(truth, prediction, strict=True)):
        scores.add(f"{index:05}", RunLengths.of(*maps), f"group {index // group_size}")
    return scores


def overlaps(truth, prediction, classes=CLASSES):
    """Intersection and union, each (N, C)."""
    labelled = truth[..., None] == np.arange(classes)
    predicted = (prediction[..., None] == np.arange(classes)) & (truth != 255)[..., None]
    return (labelled & predicted).sum(1), (labelled | predicted).sum(1)


def miou(hits, union):
    hits, union = hits.sum(0), union.sum(0)
    return np.mean(hits[union > 0] / union[union > 0])


def scipy_interval(statistic, count):
    options = {"method": "percentile", "n_resamples": 3000, "vectorized": False}
    result = stats.bootstrap([np.arange(count)], statistic, random_state=5, **options)
    return np.array(result.confidence_interval)


def assert_alike(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.07 * np.ptp(theirs))


def test_each_measure_is_its_count_of_pixels():
    truth, errors = draw(12)
    prediction = predict(truth, errors)
    metrics, dices = scored(truth, prediction).to_json(), []
    for label in range(CLASSES):
        labelled, predicted = truth == label, (prediction == label) & (truth != 255)
        hits = np.sum(labelled & predicted)
        expected = {
            "dice": 2 * hits / (labelled.sum() + predicted.sum()),
            "precision": hits / predicted.sum(),
            "recall": hits / labelled.sum(),
            "area_ratio": predicted.sum() / labelled.sum(),
        }
        assert {key: metrics[key][str(label)] for key in expected} == pytest.approx(expected)
        dices.append(expected["dice"])
    assert metrics["mdice"] == pytest.approx(np.mean(dices))


def test_what_divides_by_nothing_is_null():
    # Class 1 is never predicted, class 2 is never true, and class 3 is neither.
    metrics = scored(*np.uint8([[[0, 0, 1]], [[0, 2, 0]]])).to_json()
    assert [*metrics["dice"].values()] == [0.5, 0, 0, None]
    assert [*metrics["precision"].values()] == [0.5, None, 0, None]
    assert [*metrics["recall"].values()] == [0.5, 0, None, None]
    assert [*metrics["area_ratio"].values()] == [1, 0, None, None]
    assert metrics["miou_interval"] is None  # One image cannot be resampled.


@pytest.mark.parametrize(("images", "group_size"), [(40, 1), (120, 8), (1500, 1)])
def test_the_interval_is_a_bootstrap_of_groups(images, group_size):
    truth, errors = draw(images, group_size=group_size)
    prediction = predict(truth, errors)
    metrics = scored(truth, prediction, group_size=group_size).to_json()
    hits, union = (it.reshape(-1, group_size, CLASSES).sum(1) for it in overlaps(truth, prediction))
    assert metrics["groups"] == len(hits)
    expected = scipy_interval(lambda drawn: miou(hits[drawn], union[drawn]), len(hits))
    assert_alike(metrics["miou_interval"], expected)


def test_the_images_of_a_lone_group_are_resampled():
    truth, errors = draw(20)
    alone, apart = (scored(truth, predict(truth, errors), group_size=it) for it in (20, 1))
    assert alone.to_json()["miou_interval"] == apart.to_json()["miou_interval"]


def test_two_groups_that_agree_by_chance_get_their_images_interval():
    truth, errors = draw(20)
    twice = [np.concatenate([it, it]) for it in (truth, predict(truth, errors))]
    two, apart = (scored(*twice, group_size=it).to_json()["miou_interval"] for it in (20, 1))
    assert two == apart
    assert two[1] - two[0] > 0.01


def test_a_cost_is_what_the_score_gains_without_that_images_errors():
    truth, errors = draw(9)
    prediction = predict(truth, errors)  # Among five classes, the last is in no mask.
    prediction[1:][prediction[1:] == 4] = 0
    prediction[0, truth[0] == 1] = 4
    metrics = scored(truth, prediction, classes=5).to_json()
    hits, union = overlaps(truth, prediction, 5)
    costs, gains = {}, {}
    for index in range(9):
        mended = prediction.copy()
        mended[index] = truth[index]
        after = overlaps(truth, mended, 5)
        costs[f"{index:05}"] = miou(*after) - miou(hits, union)
        gains[index] = after[0][:, 3].sum() / after[1][:, 3].sum() - metrics["iou"]["3"]
    assert metrics["costs"] == pytest.approx(costs)
    assert list(metrics["costs"]) == sorted(costs, key=costs.get, reverse=True)
    assert metrics["worst"]["3"] == [
        {
            "image": f"{index:05}",
            "cost": pytest.approx(gains[index]),
            "missed": np.sum((truth[index] == 3) & (prediction[index] != 3)),
            "false": np.sum(~np.isin(truth[index], [3, 255]) & (prediction[index] == 3)),
        }
        for index in sorted(gains, key=gains.get, reverse=True)[:3]
    ]
    assert [it["image"] for it in metrics["worst"]["4"]] == ["00000"]


def test_a_missed_lesion_costs_more_than_a_missed_speck():
    truth = np.zeros((3, 1000), np.uint8)
    truth[0, :2] = truth[1:, :200] = 1
    prediction = truth.copy()
    prediction[0, :2] = prediction[1, :100] = 0
    metrics = scored(truth, prediction).to_json()
    assert metrics["images"]["00000"] < metrics["images"]["00001"]
    assert list(metrics["costs"]) == ["00001", "00000", "00002"]


def test_a_paired_interval_tells_what_two_separate_ones_cannot():
    truth, errors = draw(40)
    predictions = predict(truth, errors + 0.02), predict(truth, errors)
    baseline, other = (scored(truth, it) for it in predictions)
    assert other.to_json()["miou_interval"][0] < baseline.miou < other.miou
    result = paired_difference(baseline, other)
    before, after = (np.array(overlaps(truth, it)) for it in predictions)
    assert result["difference"] == pytest.approx(miou(*after) - miou(*before))
    expected = scipy_interval(lambda it: miou(*after[:, it]) - miou(*before[:, it]), 40)
    assert_alike(result["interval"], expected)
    assert (result["verdict"], paired_difference(other, baseline)["verdict"]) == ("better", "worse")


@pytest.mark.parametrize(
    ("extra_errors", "group_size", "verdict"), [(0, 1, "within noise"), (0.3, 8, "too few to tell")]
)
def test_equal_models_and_few_groups_get_no_winner(extra_errors, group_size, verdict):
    truth, errors = draw(40)
    predictions = predict(truth, errors, seed=2), predict(truth, errors + extra_errors, seed=3)
    result = paired_difference(*(scored(truth, it, group_size=group_size) for it in predictions))
    assert result["difference"] != 0
    assert result["verdict"] == verdict
