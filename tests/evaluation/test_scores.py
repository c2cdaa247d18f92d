import json

import numpy as np
import pytest
import torch
import torch.distributed as dist
from PIL import Image
from torchmetrics.functional.classification import multiclass_confusion_matrix

from segaug.config import DataConfig, EvalConfig, ModelConfig
from segaug.data import ClassMap, open_dataset
from segaug.data.synthetic import draw_dataset
from segaug.errors import UserError
from segaug.evaluation import Scores, evaluate_model, open_predictions
from segaug.evaluation.counting import RunLengths
from segaug.inference import Predictor
from segaug.models import build_model


def scores_of(count, *pairs):
    scores = Scores(ClassMap({str(index): [index] for index in range(count)}))
    for index, maps in enumerate(pairs):
        scores.add(
            f"image {index}", RunLengths.of(*(np.asarray(it, scores.classes.dtype) for it in maps))
        )
    return json.loads(json.dumps(scores.to_json(), allow_nan=False))


def test_absent_classes_are_undefined_unless_predicted():
    assert scores_of(3, ([0, 0, 1, 1], [0, 0, 1, 1]))["iou"] == {"0": 1, "1": 1, "2": None}
    assert scores_of(3, ([0, 0, 1, 1], [0, 0, 1, 2]))["miou"] == 0.5


def test_ignored_pixels_count_for_nothing():
    scores = scores_of(2, ([0, 1, 255], [0, 1, 0]), ([255], [1]))
    assert scores["miou"] == scores["pixel_accuracy"] == 1
    assert scores["images"] == {"image 0": 1, "image 1": None}


def test_pixels_are_pooled_over_images():
    scores = scores_of(2, ([1], [1]), ([1] * 9, [1] + [0] * 8))
    assert scores["iou"]["1"] == 0.2
    assert scores["images"] == {"image 0": 1, "image 1": pytest.approx(1 / 18)}


def test_counts_are_exact():
    mask = np.full((4097, 4097), 18, np.uint8)
    assert scores_of(19, (mask, mask))["confusion"][18][18] == 16_785_409


def test_class_255_counts_among_many_and_the_matrix_is_left_out():
    scores = scores_of(600, ([255, 599, 32767], [255, 0, 0]))
    assert (scores["iou"]["255"], scores["iou"]["599"], scores["confusion"]) == (1, 0, None)


def test_indices_do_not_pass_for_mask_values(tmp_path):
    mask = np.array([[0, 1, 1, 2, 3]], np.uint8)
    files = {"images/val": mask, "masks/val": mask, "values": mask, "indices": mask.clip(1) - 1}
    for folder, content in files.items():
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(content).save(tmp_path / folder / "a.png")
    places = {"images": tmp_path / "images", "masks": tmp_path / "masks"}
    dataset = open_dataset(DataConfig(**places, classes={"a": 1, "b": 2, "c": 3}, ignore=0))
    assert open_predictions(tmp_path / "values", dataset).score().miou == 1
    assert open_predictions(tmp_path / "indices", dataset, train_ids=True).score().miou == 1
    with pytest.raises(UserError, match=r"a\.png holds class indices"):
        open_predictions(tmp_path / "indices", dataset).score()


def predictor_and_data(root):
    torch.manual_seed(0)
    dataset = open_dataset(DataConfig(root=root))
    model = build_model(ModelConfig(encoder="resnet18", pretrained=False), 19)
    return Predictor(model, dataset.classes, EvalConfig(precision="float32"), "cpu"), dataset


def test_a_models_matrix_is_torchmetrics(tmp_path):
    draw_dataset(tmp_path, train=1, val=3, size=(50, 70))
    predictor, dataset = predictor_and_data(tmp_path)
    images, labels = zip(*map(dataset.read, dataset.split("val")), strict=True)
    maps = (torch.from_numpy(np.stack(it)).long() for it in ([*map(predictor, images)], labels))
    expected = multiclass_confusion_matrix(*maps, num_classes=19, ignore_index=255)
    np.testing.assert_array_equal(evaluate_model(predictor, dataset).confusion, expected)


def evaluate_as_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for name in ("5", "1", "broken"):
        try:
            result = evaluate_model(*predictor_and_data(folder / name)).to_json()
        except UserError as error:
            result = str(error)
        (folder / f"{name}-{rank}.json").write_text(json.dumps(result))
    dist.destroy_process_group()


def test_two_ranks_count_each_image_once_and_share_errors(tmp_path):
    for name, count in {"5": 5, "1": 1, "broken": 2}.items():
        draw_dataset(tmp_path / name, train=1, val=count, size=(50, 70))
    next(tmp_path.glob("broken/leftImg8bit/val/*/*")).write_bytes(b"not a picture")
    torch.multiprocessing.spawn(evaluate_as_rank, args=(tmp_path,), nprocs=2)

    for name in ("5", "1"):
        alone = evaluate_model(*predictor_and_data(tmp_path / name)).to_json()
        for rank in (0, 1):
            assert json.loads((tmp_path / f"{name}-{rank}.json").read_text()) == alone
    for rank in (0, 1):
        assert "cannot be read" in (tmp_path / f"broken-{rank}.json").read_text()
