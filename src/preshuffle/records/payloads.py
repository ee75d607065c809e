"""The form in which examples travel from the inputs to an output format."""

import numpy as np
import pyarrow as pa

from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Hashes, Ints, unpack


class PayloadKind:
    """All that is ever asked about the content of a payload. Only reading and checking ask.

    By default a payload is a TFRecord frame, so its checksums are computed once and never again.
    """

    def from_records(self, records: pa.LargeBinaryArray) -> pa.Array:
        """The payloads for the TFRecord frames that an input gives. Any Arrow type will do."""
        return records

    def to_records(self, payloads: pa.Array) -> pa.LargeBinaryArray:
        """The way back, for those who look for a feature."""
        return payloads

    def sizes(self, payloads: pa.Array) -> Ints:
        """The bytes that each payload takes. They must not depend on its neighbours."""
        return np.diff(unpack(self.to_records(payloads))[1])

    def hashes(self, payloads: pa.Array, salts: Hashes) -> Hashes:
        """A hash of each payload together with its salt, which stands for its class."""
        return frames.hashes(self.to_records(payloads), salts)

    def columns(self, records: pa.LargeBinaryArray, salts: Hashes) -> dict[str, pa.Array]:
        """The columns `payload`, `hash` and, where a block needs it, `size`."""
        payloads = self.from_records(records)
        sized = {} if payloads.type == pa.large_binary() else {"size": self.sizes(payloads)}
        return {"payload": payloads, "hash": self.hashes(payloads, salts), **sized}
