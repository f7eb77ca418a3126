"""The one interface to every model: a `Predictor` turns a scan into a `Prediction`."""

from scanbridge.prediction.grid import Grid
from scanbridge.prediction.predictor import Hints, Predictor
from scanbridge.prediction.probabilities import Probabilities
from scanbridge.prediction.result import Prediction

__all__ = ["Grid", "Hints", "Prediction", "Predictor", "Probabilities"]
