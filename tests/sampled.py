"""Builds datasets whose schema comes from a sample, as those of earlier releases does."""

from unittest import mock

from preshuffle.dataset.census import Census


def as_released():
    return mock.patch.object(Census, "described", lambda _, inputs: inputs)
