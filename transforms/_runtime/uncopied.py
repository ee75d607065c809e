"""Objects that the threads of a local run share, although Beam pickles all that it gives them."""

import uuid
import weakref
from typing import Any

_LIVE: "weakref.WeakValueDictionary[str, Uncopied]" = weakref.WeakValueDictionary()


class Uncopied:
    """Unpickles as the very same object. So it cannot leave its process."""

    def __reduce__(self) -> tuple[Any, ...]:
        _LIVE[name := vars(self).setdefault("_name", uuid.uuid4().hex)] = self
        return _find, (name,)


def _find(name: str) -> Uncopied:
    return _LIVE[name]
