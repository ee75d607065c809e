"""The `preshuffle` command with one way of moving payloads: `one_way WAY build ...`."""

import sys
from unittest.mock import patch

from preshuffle.pipelines.cli import main, startup

if __name__ == "__main__":
    way, *arguments = sys.argv[1:]
    startup.import_beam()
    large_record = 0 if way == "large" else 1 << 40
    changes = {
        "planning.plan._fits_mapped": lambda *_: way == "mapped",
        "planning.plan._stays_cached": lambda *_: way == "cached",
        "reading.coalescing.LARGE_RECORD": large_record,
        "transforms._runtime.transport.LARGE_RECORD": large_record,
    }
    if way != "shelf":
        changes["transforms._runtime.shelf.Shelf.lend"] = lambda *_: None
    for name, value in changes.items():
        patch(f"preshuffle.{name}", value).start()
    sys.exit(main(arguments))
