"""Runs the command line on a Beam whose source is edited as it is imported.

Usage: changed_beam.py MODULES PATTERN REPLACEMENT [the command's arguments]. It first patches Beam
as templates/worker.py does, because the workers of this process use the same cache.
"""

import re
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from preshuffle.pipelines.cli import main
from preshuffle.pipelines.cli.startup import import_beam

modules, pattern, replacement, *arguments = sys.argv[1:]
stored_code, edited = SourceFileLoader.get_code, []


def edited_code(loader, name):
    if re.fullmatch(rf"apache_beam\.({modules})", name) and not name.endswith("_pb2"):
        source, count = re.subn(pattern, replacement, loader.get_source(name))
        if count:
            edited.append(name)
            return loader.source_to_code(source, loader.path)
    return stored_code(loader, name)


SourceFileLoader.get_code = edited_code
import_beam()
runpy.run_path(Path(__file__).parents[3] / "templates" / "worker.py")["report_load_failures"]()
status = main(arguments)
assert edited, "This Beam has no such name."
sys.exit(status)
