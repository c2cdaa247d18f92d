import copy
import pickle

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
from torch import nn
from torchvision.models import segmentation

from segaug import ISDALoss


def small():
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, 2), nn.ReLU(), nn.Conv2d(6, 4, 1), nn.Upsample(scale_factor=2)
    )


def assert_reads_the_classifier(model, classifier, size, pick=lambda output: output, labels=None):
    keys, seen = list(model.state_dict()), []
    classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    attached = ISDALoss.attach(model, 1, covariance="diagonal")
    labels = torch.randint(4, (2, size, size)) if labels is None else labels
    logits = pick(model(torch.randn(2, 3, size, size)))
    by_hand = ISDALoss(classifier, 1, covariance="diagonal")
    assert attached(logits, labels) == by_hand(logits, labels, seen[0])
    assert list(model.state_dict()) == keys


@pytest.mark.parametrize("arch", sorted(smp.MODEL_ARCHITECTURES_MAPPING))
def test_every_smp_architecture(arch):
    encoder, size = {"dpt": ("tu-test_vit", 160), "pan": ("resnet18", 128)}.get(
        arch, ("resnet18", 64)
    )
    model = smp.create_model(arch, encoder, encoder_weights=None, classes=4)
    convolutions = [m for m in model.segmentation_head.modules() if isinstance(m, nn.Conv2d)]
    assert_reads_the_classifier(model, convolutions[-1], size)


@pytest.mark.parametrize(
    "build", [segmentation.deeplabv3_mobilenet_v3_large, segmentation.fcn_resnet50]
)
def test_torchvision(build):
    model = build(weights_backbone=None, num_classes=4, aux_loss=True)
    assert_reads_the_classifier(model, model.classifier[-1], 33, lambda output: output["out"])


@pytest.mark.parametrize("name", ["resnet10t", "test_convnext", "test_vit", "test_efficientnet"])
def test_timm(name):
    model = timm.create_model(name, num_classes=4)
    assert_reads_the_classifier(model, model.get_classifier(), 160, labels=torch.tensor([1, 1]))


def test_sequential():
    model = small()
    assert_reads_the_classifier(model, model[2], 16)


def test_two_classifiers_are_listed():
    model = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    with pytest.raises(
        ValueError, match=r"classifier\.low_classifier, classifier\.high_classifier"
    ):
        ISDALoss.attach(model, 1)
    named = ISDALoss.attach(model, 1, classifier="classifier.high_classifier")
    assert named.classifier is model.classifier.high_classifier


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_other_forward_passes_do_not_disturb_it(duplicate):
    model, images, labels = small(), torch.randn(2, 3, 16, 16), torch.randint(4, (2, 16, 16))
    criterion = ISDALoss.attach(model, 1)
    logits = model(images)
    duplicate(model)(5 * images)
    model(7 * images)
    with torch.no_grad():
        model(9 * images)
    assert criterion(logits, labels) == ISDALoss(model[2], 1)(logits, labels, model[:2](images))


def test_under_torch_compile():
    model, labels = small(), torch.randint(4, (2, 16, 16))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    criterion, by_hand = ISDALoss.attach(compiled, 1), ISDALoss(model[2], 1)
    for images in torch.randn(3, 2, 3, 16, 16):
        logits = compiled(images)
        torch.testing.assert_close(
            criterion(logits, labels), by_hand(logits, labels, model[:2](images))
        )


def test_inside_a_compiled_step():
    model, labels = small(), torch.randint(4, (2, 16, 16))
    criterion, by_hand = ISDALoss.attach(model, 1), ISDALoss(model[2], 1)
    step = torch.compile(lambda images: criterion(model(images), labels), backend="aot_eager")
    for images in torch.randn(3, 2, 3, 16, 16):
        features = model[:2](images)
        torch.testing.assert_close(step(images), by_hand(model[2:](features), labels, features))


def test_detach_undoes_it():
    model = small()
    criterion = ISDALoss.attach(model, 1)
    criterion.detach()
    assert not model[2]._forward_hooks
    with pytest.raises(ValueError, match="Pass features"):
        criterion(model(torch.randn(1, 3, 8, 8)), torch.zeros(1, 8, 8).long())


@pytest.mark.parametrize("how", ["attached", "with features", "on a copy", "shifted"])
def test_the_usual_validation_loop_changes_nothing(how):
    model, labels = small(), torch.randint(4, (2, 14, 14))
    criterion = ISDALoss.attach(model, 1, strength=5)
    criterion(model(torch.randn(2, 3, 16, 16)), labels).backward()
    before = copy.deepcopy(criterion.state_dict())

    judged = (copy.deepcopy(model) if how == "on a copy" else model).eval()
    with torch.no_grad():
        logits = judged(images := torch.randn(2, 3, 16, 16))
        if how == "shifted":
            loss = nn.functional.cross_entropy(criterion.shift(logits, labels), labels)
        else:
            loss = criterion(logits, labels, model[:2](images) if how == "with features" else None)
    torch.testing.assert_close(loss, nn.functional.cross_entropy(logits, labels))
    torch.testing.assert_close(criterion.state_dict(), before, rtol=0, atol=0)


def test_training_with_frozen_batch_norm_is_still_training():
    model = small().eval()
    criterion = ISDALoss.attach(model, 1)
    criterion(model(torch.randn(2, 3, 16, 16)), torch.randint(4, (2, 14, 14)))
    assert criterion.step == 1


@pytest.mark.parametrize("activation", ["softmax2d", "sigmoid"])
@pytest.mark.parametrize("training", [True, False])
def test_probabilities_are_refused(activation, training):
    model = smp.FPN("tu-test_resnet", encoder_weights=None, classes=4, activation=activation)
    criterion = ISDALoss.attach(model.train(training), 1)
    with torch.set_grad_enabled(training), pytest.raises(ValueError, match="activation=None"):
        criterion(model(torch.randn(2, 3, 32, 32)), torch.randint(4, (2, 32, 32)))
