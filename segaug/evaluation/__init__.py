"""Scoring a model or a folder of predictions. Importing this loads no torch."""

from segaug.evaluation.choosing import data_for_review, data_for_run, predictions_for_data
from segaug.evaluation.model import evaluate_model
from segaug.evaluation.saved import open_predictions
from segaug.evaluation.scores import Scores

__all__ = [
    "Scores",
    "data_for_review",
    "data_for_run",
    "evaluate_model",
    "open_predictions",
    "predictions_for_data",
]
