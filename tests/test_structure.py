"""Rules of the source that import-linter cannot state."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# `rglob` does not follow the links to the last two.
FILES = [path for top in ("src", "transforms", "pipelines") for path in (ROOT / top).rglob("*.py")]
NODES = [(path, node) for path in FILES for node in ast.walk(ast.parse(path.read_text()))]


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_no_two_files_share_a_name():
    """Except those that have the same role in each folder."""
    names = Counter(path.name for path in FILES)
    shared = {name for name, count in names.items() if count > 1}
    assert shared == {"__init__.py", "base.py", "input.py", "output.py"}


def test_no_input_format_knows_the_output_or_the_encoder():
    imported = {
        node.module
        for path, node in NODES
        if isinstance(node, ast.ImportFrom) and {"inputs", "tables"} & set(path.parts[-3:-1])
    }
    unwanted = {"dataset.demands", "records.payloads", "records.encoder", "kernel.encode"}
    assert "preshuffle.records.input_block" in imported
    assert imported.isdisjoint(f"preshuffle.{name}" for name in unwanted)


def test_one_module_uses_beams_private_names():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__")

    def reaches_in(node):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("apache_beam"):
            return "internal" in node.module or any(is_private(x.name) for x in node.names)
        is_own = isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "super()")
        return isinstance(node, ast.Attribute) and is_private(node.attr) and not is_own

    found = {
        path.name
        for path, node in NODES
        if not path.is_relative_to(ROOT / "src") and reaches_in(node)
    }
    assert found == {"beam_patches.py"}


@pytest.mark.slow
def test_the_transforms_import_none_of_beams_inner_modules_and_no_patch():
    def modules(node):
        if isinstance(node, ast.ImportFrom):
            return [node.module]
        return [name.name for name in node.names] if isinstance(node, ast.Import) else []

    imported = {
        module
        for path, node in NODES
        if not path.is_relative_to(ROOT / "pipelines")
        for module in modules(node)
    }
    inner = r"apache_beam\.(.*\b(_|internal)|runners|portability|typehints\.decorators)"
    assert "apache_beam" in imported
    assert [module for module in imported if re.match(inner, module)] == []
    program = "import sys, preshuffle.transforms; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "preshuffle.transforms.write_dataset" in loaded
    assert [name for name in loaded if name.startswith("preshuffle.pipelines")] == []
