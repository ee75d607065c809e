"""What an output format asks of the reading. The two never import one another."""

import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.records.payloads import PayloadKind


class Demands:
    """The part of an output format that the reading sees. By default it takes any record."""

    payloads: PayloadKind = PayloadKind()
    # Whether each feature must have a declared type. A table's text classes then become numbers
    # with names, and a missing value is left out instead of being an empty feature.
    typed_features: bool = False
    one_image_mode: bool = False  # Whether all images must have the same channels.
    narrow_ids: bool = False  # Whether a tokenizer's ids may come as uint16, if they all fit.

    @property
    def wants_records(self) -> bool:
        return self.payloads.name == "records"

    @property
    def stored_payloads(self) -> PayloadKind:
        """Those of the shards, which differ from `payloads` if packing lies between."""
        return self.payloads

    def check_sample(self, records: pa.Array, path: str) -> None:
        """Checks a file's first records, to refuse early what the format could not write."""

    def annotate(self, inputs: Inputs) -> Inputs:
        """Adds what the output's options say of the features, such as the names of labels."""
        return inputs
