"""Scoring a model or a folder of predictions. Importing this loads no torch."""

from segaug.evaluation.choosing import data_for_predictions, data_for_run
from segaug.evaluation.model import evaluate_model
from segaug.evaluation.saved import score_predictions
from segaug.evaluation.scores import Scores

__all__ = ["Scores", "data_for_predictions", "data_for_run", "evaluate_model", "score_predictions"]
