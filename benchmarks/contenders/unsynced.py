"""The `preshuffle` command with its syncing taken out, to show what the syncing costs."""

import runpy

from preshuffle.storage import local

if __name__ == "__main__":
    assert local.LocalStorage.sync and local.start_writeback  # Fails if they are renamed.
    local.LocalStorage.sync = local.start_writeback = lambda *_: None
    runpy.run_module("preshuffle", run_name="__main__")
