"""Reads a stored dataset for training, with neither Beam nor TensorFlow."""

from preshuffle.reader.batch import Batch
from preshuffle.reader.dataset import Dataset, load
from preshuffle.reader.features import Feature

__all__ = ["Batch", "Dataset", "Feature", "load"]
