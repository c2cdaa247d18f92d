"""One suite for both backends. Without a GPU the kernel runs in Triton's interpreter."""

import math
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from segaug import cross_entropy
from segaug.ops import loss_sums, mean_of, torch_backend


@pytest.fixture(params=["torch", "triton"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


def plain(logits, labels, table, weight, align_corners, ignore_index=255, smoothing=0):
    mode = {2: "linear", 3: "bilinear", 4: "trilinear"}[labels.ndim]
    z = F.interpolate(logits.double(), labels.shape[1:], mode=mode, align_corners=align_corners)
    z = torch.cat([0 * z, z], 1) if z.shape[1] == 1 else z
    labels = labels.long()
    if table is not None:
        z = z + table.double()[labels.where(labels != ignore_index, 0)].movedim(-1, 1)
    weight = None if weight is None else weight.double()
    return F.cross_entropy(z, labels, weight, ignore_index=ignore_index, label_smoothing=smoothing)


def agree(backend, device, outputs, source, target, align_corners, extras, smoothing=0, **form):
    logits = (3 * torch.randn(2, outputs, *source)).to(device, **form).requires_grad_()
    classes = max(outputs, 2)
    labels = torch.randint(classes, (2, *target), device=device)
    labels[torch.rand(labels.shape, device=device) < 0.2] = -100
    labels[0, : target[0] // 2] = 1  # Runs of one label, as real masks have.
    labels.view(-1)[0] = 0
    table = torch.rand(classes, classes, device=device, requires_grad=True) if extras else None
    weight = torch.rand(classes, device=device) + 0.1 if extras else None
    inputs = [logits, table] if extras else [logits]

    settings = -100, align_corners, backend, smoothing
    ours = mean_of(*loss_sums(logits, labels, table, weight, *settings))
    expected = plain(logits, labels, table, weight, align_corners, -100, smoothing)
    assert ours.item() == pytest.approx(expected.item(), rel=1e-5, abs=1e-6)
    gradients = [torch.autograd.grad(100 * loss, inputs) for loss in (ours, expected)]
    for got, want in zip(*gradients, strict=True):
        tolerance = max(2e-5, torch.finfo(got.dtype).eps)
        assert (got - want).abs().max() <= tolerance * want.abs().max() + 1e-6


@pytest.mark.parametrize(
    ("classes", "source", "target", "align_corners", "extras"),
    [
        (19, (3, 4), (17, 25), True, True),
        (19, (3, 4), (13, 9), False, False),
        (2, (5, 7), (5, 7), False, True),
        (3, (5, 7), (5, 7), True, False),
        (150, (2, 3), (7, 5), False, True),
        (5, (1, 1), (37, 3), False, True),
        (5, (9, 4), (4, 4), True, True),
        (4, (6, 6), (1, 11), False, False),
        (1, (3, 4), (7, 9), False, True),
        (1, (5, 7), (5, 7), False, False),
        (3, (2, 2, 3), (5, 4, 7), False, True),
        (1, (2, 3, 2), (3, 3, 5), True, False),
        (3, (3, 2, 4), (3, 2, 4), False, True),
        (3, (4,), (9,), False, False),
    ],
)
def test_value_and_gradients_equal_plain_torch(
    backend, device, classes, source, target, align_corners, extras
):
    agree(backend, device, classes, source, target, align_corners, extras)


@pytest.mark.parametrize(
    ("outputs", "source", "extras", "smoothing"),
    [
        (5, (3, 4), True, 0.1),
        (5, (5, 7), False, 0.3),
        (3, (5, 7), True, 1.0),
        (2, (3, 4), True, 0.2),
        (1, (5, 7), False, 0.2),
    ],
)
def test_label_smoothing_equals_torchs(backend, device, outputs, source, extras, smoothing):
    agree(backend, device, outputs, source, (5, 7), False, extras, smoothing)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bool])
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 1, 3, 4)])
def test_one_logit_is_torchs_binary_loss(backend, device, dtype, shape):
    logits = (50 * torch.randn(2, 1, 3, 4, device=device)).requires_grad_()
    masks = (torch.rand(shape, device=device) < 0.5).to(dtype)
    losses = (
        cross_entropy(logits, masks, backend=backend),
        F.binary_cross_entropy_with_logits(logits, masks.float().view(logits.shape)),
    )
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, logits)) for loss in losses))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_precisions_and_memory_formats(backend, device, dtype, memory_format):
    agree(
        backend, device, 19, (3, 4), (9, 7), False, True, dtype=dtype, memory_format=memory_format
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("classes", "source"), [(19, 97), (19, 769), (150, 25), (3000, 7)])
def test_large_inputs(backend, device, classes, source):
    agree(
        backend, device, classes, (source, source), (769 if classes < 999 else 49,) * 2, True, True
    )


sides = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(st.integers(1, 6), sides, sides, st.booleans(), st.booleans(), st.sampled_from([0, 0.1]))
def test_tiles_join_without_seams(classes, source, target, align_corners, extras, smoothing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch_backend, "CPU_TILE", 500)
        agree("torch", "cpu", classes, source, target, align_corners, extras, smoothing)


def test_a_constant_table(backend, device):
    logits = torch.randn(2, 3, 4, 5, device=device, requires_grad=True)
    labels, table = torch.randint(3, (2, 9, 9), device=device), torch.rand(3, 3, device=device)
    ours = mean_of(*loss_sums(logits, labels, table, None, 255, False, backend))
    expected = plain(logits, labels, table, None, False).float()
    torch.testing.assert_close(*((x, torch.autograd.grad(x, logits)) for x in (ours, expected)))


def test_plain_vectors(backend, device):
    logits = torch.randn(9, 5, device=device, requires_grad=True)
    labels = torch.randint(5, (9,), device=device)
    ours = cross_entropy(logits, labels, backend=backend, label_smoothing=0.1)
    expected = F.cross_entropy(logits, labels, label_smoothing=0.1)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, expected)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.uint16, torch.int64])
@pytest.mark.parametrize("classes", [2, 3])
def test_ignored_pixels_change_nothing(backend, device, dtype, classes):
    labels = torch.tensor([[[0, 1, 255, 255, 255, 255]]], device=device).to(dtype)
    logits = torch.zeros(1, classes, 1, 6, device=device)
    logits[..., 5] = torch.nan
    assert cross_entropy(logits, labels, backend=backend).item() == pytest.approx(math.log(classes))


def test_nothing_counted_gives_zero(backend, device):
    logits = torch.randn(1, 3, 2, 2, device=device, requires_grad=True)
    loss = cross_entropy(logits, torch.full((1, 4, 4), 255, device=device), backend=backend)
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()


def test_minus_100_does_not_ignore_class_156():
    labels = torch.full((1, 1, 1), 156, dtype=torch.uint8)
    loss = cross_entropy(torch.zeros(1, 200, 1, 1), labels, ignore_index=-100)
    assert loss.item() == pytest.approx(math.log(200))


@pytest.mark.parametrize("value", [89, 2, -1])
def test_a_stray_label_is_named(backend, device, value):
    logits, labels = (
        torch.zeros(1, 2, 2, 2, device=device),
        torch.zeros(1, 4, 4, device=device).long(),
    )
    stray = labels.clone()
    stray[0, 3, 1] = value
    with pytest.raises(ValueError, match=f"value {value} .* 0 to 1 and 255 is ignored"):
        # A GPU does not wait: the faulty call gives NaN, and the next one raises.
        assert cross_entropy(logits, stray, backend=backend).isnan() and logits.is_cuda
        cross_entropy(logits, labels, backend=backend)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": torch.zeros(1, 4, 4)}, "integer class indices"),
        ({"labels": torch.zeros(2, 4, 4).long()}, "do not fit"),
        ({"weight": [1, 2, 3]}, "one per class"),
        ({"backend": "cuda"}, "backend must be"),
        ({"label_smoothing": -0.1}, "between 0 and 1"),
        (
            {"logits": torch.zeros(1, 1, 2, 2), "labels": torch.full((1, 4, 4), 0.25)},
            r"fraction 0\.25 .*masks > 0\.5",
        ),
    ],
)
def test_bad_arguments(arguments, message):
    sound = {"logits": torch.zeros(1, 2, 2, 2), "labels": torch.zeros(1, 4, 4).long()}
    with pytest.raises(ValueError, match=message):
        cross_entropy(**sound | arguments)


def test_full_size_logits_are_never_allocated():
    logits = torch.randn(1, 19, 64, 64, requires_grad=True)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as run:
        cross_entropy(logits, torch.randint(19, (1, 512, 512))).backward()
    assert 0 < max(event.self_cpu_memory_usage for event in run.events()) < 19 * 512 * 512


@pytest.mark.gpu
def test_auto_is_repeatable_when_torch_must_be(device):
    logits = torch.randn(4, 19, 33, 33, device=device, requires_grad=True)
    labels = torch.randint(19, (4, 257, 257), device=device)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        first, second = (
            torch.autograd.grad(cross_entropy(logits, labels), logits)[0] for _ in "12"
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first, second)


COMPILE_FOR_HOPPER = """
import triton
from triton.backends.compiler import GPUTarget
from segaug.ops.triton_backend import fused_cross_entropy as kernel

constants = dict(CLASSES=19, LANES=32, CELLS=8, ROWS=16, RESIZE=True, GRADIENTS=True)
types = dict.fromkeys(kernel.arg_names, "*fp32") | dict.fromkeys(constants, "constexpr") | dict(
    logits="*bf16", labels="*u8", row_starts="*i32", column_starts="*i32",
    strides=("i32",) * 4, source_shape=("i32",) * 3, target_shape=("i32",) * 2,
    ignore_index="i32", table_copies="i32", own_share="fp32",
)
for absent in ([], ["table_gradient", "spread"], ["table", "table_gradient", "weight", "spread"]):
    source = triton.compiler.ASTSource(
        kernel, types | dict.fromkeys(absent, "constexpr"), constants | dict.fromkeys(absent)
    )
    print(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"])
"""


def test_the_kernel_compiles_for_sm_90(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE_FOR_HOPPER]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout.count(".target sm_90") == 3, result.stderr
