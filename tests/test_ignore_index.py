"""The default `ignore_index` never swallows a class, in any part of the library."""

import pytest
import torch
import torch.nn.functional as F

from segaug import ClassMix, ConfusionMatrix, Cutout, ISDALoss, cross_entropy


def test_255_is_counted_where_it_is_a_class():
    classifier, features = torch.nn.Conv2d(2, 300, 1), torch.randn(1, 2, 4, 4)
    logits, labels = classifier(features), torch.full((1, 4, 4), 255)
    labels[0, 0] = -100
    expected = F.cross_entropy(logits, labels)
    torch.testing.assert_close(cross_entropy(logits, labels), expected)
    torch.testing.assert_close(ISDALoss(classifier, 1, 0)(logits, labels, features), expected)
    assert cross_entropy(logits, labels.abs().clamp(min=255), ignore_index=255) == 0

    matrix = ConfusionMatrix(300)
    matrix.update(torch.tensor([0, 1, 1]), torch.tensor([0, 255, -100]))
    assert matrix.miou() == pytest.approx(1 / 3)


def test_cutout_never_labels_its_box_with_a_class():
    images, labels = torch.rand(4, 3, 16, 16), torch.full((4, 16, 16), 299)
    assert Cutout(p=1, num_classes=300)(images, labels)[1].unique().tolist() == [-100, 299]
    with pytest.raises(ValueError, match="ignore_index"):
        Cutout(p=1)(images, labels)


@pytest.mark.parametrize("num_classes", [None, 2])
def test_classmix_with_torchs_ignored_label(num_classes):
    images, labels = torch.rand(2, 3, 1, 2), torch.tensor([[[0, -100]], [[1, 1]]])
    mix = ClassMix(p=1, num_classes=num_classes, ignore_index=-100)
    assert mix(images, labels)[1].tolist() == [[[1, 1]], [[0, 1]]]
    with pytest.raises(ValueError, match=r"value -100 .* ignore_index"):
        ClassMix(p=1, num_classes=num_classes)(images, labels)
