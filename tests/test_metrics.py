import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segaug import ConfusionMatrix


def scored(classes, prediction, labels, dtype=torch.int64, **settings):
    matrix = ConfusionMatrix(classes, **settings)
    matrix.update(torch.tensor(prediction).to(dtype), torch.tensor(labels).to(dtype))
    return matrix


@given(st.data(), st.sampled_from([2, 19, 200, 300]), st.sampled_from([255, -100, -1, 0, 32767]))
def test_equals_counting_by_hand(data, classes, ignore_index):
    some_class = st.integers(0, classes - 1)
    pairs = data.draw(
        st.lists(st.tuples(some_class, some_class | st.just(ignore_index)), min_size=1)
    )
    expected = torch.zeros(classes, classes, dtype=torch.int64)
    for predicted, truth in pairs:
        if truth != ignore_index:
            expected[truth, predicted] += 1
    matrix = scored(classes, *zip(*pairs, strict=True), ignore_index=ignore_index)
    assert torch.equal(matrix.matrix, expected)


def test_an_absent_class_is_undefined_unless_predicted():
    matrix = scored(3, [0, 0, 1, 1], [0, 0, 1, 1])
    assert matrix.iou()[:2].tolist() == [1, 1]
    assert math.isnan(matrix.iou()[2])
    assert matrix.miou() == 1
    assert scored(3, [0, 2, 1, 1], [0, 0, 1, 1]).miou() == 0.5


@pytest.mark.parametrize("under_ignored", [0, 255])
def test_ignored_pixels_do_not_count(under_ignored):
    assert scored(2, [0, 1, under_ignored], [0, 1, 255], torch.uint8).miou() == 1


def test_a_binary_volume_with_a_float_mask():
    masks = torch.zeros(1, 1, 4, 2, 3)
    masks[:, :, :3] = 1
    matrix = ConfusionMatrix(2)
    matrix.update(masks.roll(1, 2) > 0, masks)
    assert matrix.matrix.tolist() == [[0, 6], [6, 12]]
    with pytest.raises(ValueError, match="fraction"):
        matrix.update(masks > 0, masks / 2)


def test_images_are_pooled_not_averaged():
    matrix = scored(2, [1], [1])
    matrix.update(torch.ones(9).long(), torch.tensor([1] + [0] * 8))
    assert matrix.iou()[1] == 0.2


def test_counts_are_exact_and_uint8_does_not_wrap(device):
    matrix, mask = (
        ConfusionMatrix(19),
        torch.full((4097, 4097), 18, dtype=torch.uint8, device=device),
    )
    matrix.update(mask, mask)
    assert matrix.matrix[18, 18] == matrix.matrix.sum() == 16_785_409


@pytest.mark.parametrize(
    ("prediction", "labels", "message"),
    [
        ([0], [89], "89 in labels"),
        ([2], [0], "2 in prediction"),
        ([0], [-3], "-3"),
        ([0], [0, 1], "shape"),
    ],
)
def test_bad_input(prediction, labels, message):
    with pytest.raises(ValueError, match=message):
        scored(2, prediction, labels)
