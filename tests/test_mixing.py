import pytest
import torch

from segaug import ClassMix, CutMix, Cutout, Mixup
from segaug.mixing.draws import Boxes

METHODS = [CutMix, ClassMix, Mixup, Cutout]


def numbered(count, *size):
    """Image i and its mask are filled with i."""
    size = size or (12, 20)
    masks = torch.arange(count, dtype=torch.uint8).view(-1, *[1] * len(size)).repeat(1, *size)
    return torch.stack([masks] * 3, 1).float(), masks


def test_a_centred_box_has_the_images_proportions():
    draw = Boxes(torch.tensor([0]), torch.tensor([0.75]), torch.tensor([[0.5, 0.5]]), 64, 256)
    expected = torch.zeros(1, 64, 256, dtype=torch.bool)
    expected[:, 16:48, 64:192] = True
    assert torch.equal(draw.blank(torch.zeros_like(expected), 1), expected)
    assert draw.shares.tolist() == [0.25]


@pytest.mark.parametrize(("depth", "kept"), [(8, 7 / 8), (1, 3 / 4)])
def test_a_box_in_a_volume_is_a_cuboid_of_the_drawn_share(depth, kept):
    draw = Boxes(torch.tensor([0]), torch.tensor([kept]), torch.full((1, 3), 0.5), depth, 16, 32)
    expected = torch.zeros(1, depth, 16, 32, dtype=torch.bool)
    expected[:, depth // 4 : depth - depth // 4, 4:12, 8:24] = True
    assert torch.equal(draw.blank(torch.zeros_like(expected), 1), expected)
    assert draw.shares.tolist() == [1 - kept]


@pytest.mark.parametrize("size", [(12, 20), (5, 6, 7)])
@pytest.mark.parametrize("method", [CutMix, Cutout])
def test_boxes_as_slices_and_as_a_mask_agree(method, size):
    images, masks = numbered(64, *size)
    # Gradients call for the mask, which is what a GPU always takes.
    sliced, masked = (
        method(p=0.8)(batch + 1, masks, torch.Generator().manual_seed(0))[0]
        for batch in (images, images.clone().requires_grad_())
    )
    assert torch.equal(sliced, masked)
    assert not torch.equal(sliced, images + 1)


def test_boxes_reach_every_border_and_no_image_is_its_own_partner():
    images, masks = numbered(200, 64, 256)
    changed = CutMix(p=1, alpha=50)(images, masks)[1] != masks
    assert changed.flatten(1).any(1).all()
    for border in (changed[:, 0], changed[:, -1], changed[:, :, 0], changed[:, :, -1]):
        assert 0.2 < border.any(1).float().mean() < 0.5


def test_each_image_has_its_own_coin():
    images, masks = numbered(250)
    changed = (CutMix(p=0.3, alpha=50)(images, masks)[1] != masks).flatten(1).any(1)
    assert changed.float().mean() == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize("method", [CutMix, ClassMix])
def test_image_and_mask_move_together(device, method):
    masks = torch.tensor([1, 2], device=device).view(2, 1, 1).repeat(1, 12, 20)
    masks[1, ::2] = 255
    images = masks[:, None].repeat(1, 3, 1, 1).float().to(memory_format=torch.channels_last)
    mixed_images, mixed_masks = method(p=1, alpha=50)(images, masks)
    assert torch.equal(mixed_images[:, 2].long(), mixed_masks)
    assert mixed_masks.dtype == masks.dtype
    assert set(mixed_masks[0].unique().tolist()) == ({1, 2, 255} if method is CutMix else {1, 2})
    assert mixed_images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("size", [(4, 4), (4, 4, 4)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
@pytest.mark.parametrize("method", METHODS)
def test_binary_masks_and_volumes_with_or_without_a_channel_axis(device, method, dtype, size):
    images = (torch.rand(4, 1, *size, device=device) < 0.5) + 1.0
    masks = (images - 1).to(dtype)
    (mixed, with_axis), (_, without) = (
        method(p=1, alpha=50)(images, labels, torch.Generator().manual_seed(0))
        for labels in (masks, masks[:, 0])
    )
    assert torch.equal(with_axis[:, 0], without)
    assert (with_axis != masks).any()
    if method is not Mixup:
        assert torch.equal(with_axis.float(), (mixed - 1).where(mixed > 0, 255))


def test_classmix_pastes_half_of_the_classes_whole():
    masks = torch.stack([torch.full((2, 6), 9), torch.arange(6).repeat(2, 1)])
    pasted = ClassMix(p=1)(torch.zeros(2, 1, 2, 6), masks)[1][0]
    assert (pasted != 9).sum(0).sort().values.tolist() == [0, 0, 0, 2, 2, 2]


def test_cutout_ignores_what_it_blanks():
    images, masks = numbered(3)
    blanked, labels = Cutout(p=1, alpha=50)(images + 1, masks)
    assert (labels == 255).any()
    assert torch.equal(blanked[:, 0] == 0, labels == 255)


def test_mixup_labels_pixels_in_the_blends_proportion():
    images, masks = numbered(2, 200, 200)
    blended, labels = Mixup(p=1)(images, masks)
    torch.testing.assert_close(labels.float().mean((1, 2)), blended[:, 0, 0, 0], rtol=0, atol=0.01)


@pytest.mark.parametrize("method", [CutMix, Mixup])
def test_soft_labels_are_the_share_really_pasted(device, method):
    images = torch.eye(16, device=device).view(16, 16, 1, 1).repeat(1, 1, 13, 29)
    mixed, soft = method(p=0.8, num_classes=16)(images, torch.arange(16, device=device))
    torch.testing.assert_close(soft.double(), mixed.double().mean((2, 3)), rtol=0, atol=2e-7)
    torch.testing.assert_close(soft.sum(1), torch.ones(16, device=device))
    assert (soft.diagonal() < 1).any()


@pytest.mark.parametrize("method", METHODS)
def test_a_generator_repeats_and_inputs_stay(device, method):
    images, masks = (x.to(device) for x in numbered(6))
    state = torch.get_rng_state()
    first = method(p=1, generator=torch.Generator().manual_seed(3))(images, masks)
    second = method(p=1)(images, masks, torch.Generator().manual_seed(3))
    torch.testing.assert_close(first, second)
    torch.testing.assert_close((images, masks), numbered(6), check_device=False)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("count", "p"), [(1, 1), (4, 0)])
@pytest.mark.parametrize("method", [CutMix, ClassMix, Mixup])
def test_nothing_to_mix(method, count, p):
    torch.testing.assert_close(method(p)(*numbered(count)), numbered(count))


@pytest.mark.parametrize(
    ("mix", "labels", "message"),
    [
        (CutMix(), torch.zeros(2, 5, 5), "do not fit"),
        (CutMix(), torch.tensor([0, 1]), "num_classes"),
        (Mixup(num_classes=2), torch.tensor([0, 89]), "value 89"),
        (ClassMix(num_classes=2), torch.tensor([0, 1]), "needs masks"),
    ],
)
def test_bad_labels(mix, labels, message):
    with pytest.raises(ValueError, match=message):
        mix(torch.zeros(2, 3, 4, 4), labels)
