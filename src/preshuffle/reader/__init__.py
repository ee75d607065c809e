"""Reads a stored dataset for training, with neither Beam nor TensorFlow."""

from preshuffle.reader.batch import Batch
from preshuffle.reader.dataset import Dataset
from preshuffle.reader.features import Feature
from preshuffle.reader.loading import load

__all__ = ["Batch", "Dataset", "Feature", "load"]
