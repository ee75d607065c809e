"""What an output format asks of the inputs. The two layers meet only here."""

from typing import ClassVar

import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.records.payloads import FramedRecords, PayloadKind


class Demands:
    """Every output format is one of these. By default it takes any record as it is."""

    payloads: ClassVar[PayloadKind] = FramedRecords()
    # Whether each feature must have a declared type. A table's text classes then become numbers
    # with names, and a missing value is left out instead of being an empty feature.
    typed_features: ClassVar[bool] = False
    one_image_mode: ClassVar[bool] = False  # Whether all images must have the same channels.

    def check_sample(self, records: pa.Array, path: str) -> None:
        """Looks at a file's first records, to refuse at once what would fail after all the work."""

    def annotate(self, inputs: Inputs) -> Inputs:
        """Adds what the output's options say of the features, such as the names of labels."""
        return inputs
