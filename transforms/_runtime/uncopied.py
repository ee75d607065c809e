"""Objects that the threads of a local run share, although Beam pickles all that it gives them."""

import uuid
import weakref
from dataclasses import dataclass
from typing import Any

_LIVE: "weakref.WeakValueDictionary[str, Uncopied]" = weakref.WeakValueDictionary()


class Uncopied:
    """Unpickles as the very same object. So it cannot leave its process."""

    def __reduce__(self) -> tuple[Any, ...]:
        _LIVE[name := vars(self).setdefault("_name", uuid.uuid4().hex)] = self
        return _find, (name,)


class Slot(Uncopied):
    """Keeps one value of any type."""

    def holding(self, value: object) -> object:
        """Gives what unpickles as the very value, for as long as the slot lives."""
        self.value = value
        return _ValueOf(self)


@dataclass(frozen=True)
class _ValueOf:
    slot: Slot

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.slot, "value")


def _find(name: str) -> Uncopied:
    return _LIVE[name]
