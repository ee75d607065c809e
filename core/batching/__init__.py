"""The ways of packing examples into batches and putting the batches in order."""

from preshuffle.batching.base import Batching
from preshuffle.batching.mixed import Mixed
from preshuffle.batching.pk import PK
from preshuffle.batching.pure import Pure
from preshuffle.batching.stratified import Stratified

BATCHINGS: dict[str, type[Batching]] = {
    "mixed": Mixed,
    "pure": Pure,
    "stratified": Stratified,
    "pk": PK,
}
