"""Pins every public name, signature and flag. Whatever is listed is supported for ever.

After adding one on purpose: `python -m tests.test_public_surface > tests/public_surface.txt`.
"""

import dataclasses
import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec

import preshuffle
import preshuffle.transforms
from tests.support import command_parsers

HERE = Path(__file__).parent
_PROTOCOLS = ("__iter__", "__len__")
# What docs/api.md promises of the elements between the steps.
_ELEMENTS = {
    "Block": ("examples", "key"),
    "NumberedBlock": ("block",),
    "Placement": ("batches", "block", "classes", "epoch", "places", "positions", "rows", "seats"),
}


# A released line never changes, so each argument that came later has a line of its own.
_LATER = ("skip", "split_batches", "pad")
_NEVER_STORED = ("largest_group", "tfds_infos")


def signatures(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    groups = [p for p in bare if p.name not in _LATER], *([p] for p in bare if p.name in _LATER)
    return [str(inspect.Signature(group)) for group in groups]


def keys(kind, path):
    """The path of every key that JSON of this type can have."""
    if isinstance(kind, msgspec.inspect.StructType):
        for field in (x for x in kind.fields if x.name not in _NEVER_STORED):
            yield f"{path}.{field.name}"
            yield from keys(field.type, f"{path}.{field.name}")
    elif inner := getattr(kind, "item_type", None) or getattr(kind, "value_type", None):
        yield from keys(inner, f"{path}[]")


def members(kind, path):
    fields = {*getattr(kind, "__annotations__", ()), *vars(kind)}
    for name in sorted(name for name in fields if name[0] != "_" or name in _PROTOCOLS):
        member = vars(kind).get(name)
        endings = signatures(member) if inspect.isfunction(member) else [""]
        yield from (f"{path}.{name}{ending}" for ending in endings)


def describe(path, thing):
    if thing is preshuffle.Manifest:
        yield from keys(msgspec.inspect.type_info(thing), path)
    elif thing is preshuffle.Options:
        yield from (f"{path}.{f.name} = {f.default!r}" for f in dataclasses.fields(thing))
    elif thing in (preshuffle.Dataset, preshuffle.Batch):  # Only `load` makes these.
        yield from members(thing, path)
    elif promised := _ELEMENTS.get(thing.__name__):
        yield from (f"{path}.{name}" for name in promised if name in thing.__annotations__)
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{path}: {thing.__base__.__name__}, exit status {thing.exit_status}"
    elif inspect.isclass(thing):
        is_ours = getattr(thing.__init__, "__module__", "").startswith("preshuffle.")
        endings = signatures(thing.__init__) if is_ours else ["()"]
        yield from (path + ending for ending in endings)
    else:
        yield from (path + ending for ending in signatures(thing))


def surface():
    for module in (preshuffle, preshuffle.transforms):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for command, parser in command_parsers().items():
        yield from (f"preshuffle {command} {flag}" for flag in sorted(parser.flags()))
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]
    yield from (f"preshuffle[{extra}]" for extra in project["optional-dependencies"])


def test_the_public_surface_is_as_listed():
    assert list(surface()) == (HERE / "public_surface.txt").read_text().splitlines()


def test_the_package_imports_nothing_heavy_until_it_is_used():
    program = "import sys, preshuffle; preshuffle.Options(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"apache_beam", "numpy", "pyarrow", "tensorflow"} & set(loaded)


def test_every_c_file_is_compiled():
    root, tool = HERE.parent, tomllib.loads((HERE.parent / "pyproject.toml").read_text())["tool"]
    sources = {path.relative_to(root).as_posix() for path in root.glob("src/**/*.c")}
    assert set(tool["setuptools"]["ext-modules"][0]["sources"]) == sources


if __name__ == "__main__":
    print(*surface(), sep="\n")
