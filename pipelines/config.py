"""Reads `--config FILE`."""

from collections.abc import Mapping
from typing import Any

import yaml

from preshuffle.errors import UsageError
from preshuffle.options import Options
from preshuffle.storage import storage_of

_LIMIT = 64 << 20
_SHARES = "weights", "temperature", "stage"


class _TextLoader(yaml.BaseLoader):
    """Keeps every scalar as text: YAML's own guesses turn the classes `no` and `01` into others."""

    def construct_scalar(self, node: Any) -> Any:
        absent = node.style is None and node.value in ("", "~", "null")
        return None if absent else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                problem = "each key must be a name that is given once"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            mapping[key.value] = self.construct_object(value, deep=deep)
        return mapping


def with_config(path: str | None, given: Mapping[str, Any]) -> Options:
    """The options of a config file, if there is one, under those given that are not None."""
    given = {name: value for name, value in given.items() if value is not None}
    config = {} if path is None else read_config(path)
    if given.keys() & set(_SHARES):  # Any of them replaces the file's shares.
        config |= dict.fromkeys(_SHARES)
    return Options.from_mapping(config | given)


def read_config(path: str) -> dict[str, Any]:
    """The options in a YAML file, by their names with underscores."""
    try:
        with storage_of(path).open(path) as file:
            config = yaml.load(file.read(_LIMIT), _TextLoader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.\nCheck --config.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: {error.problem}.\nCorrect the YAML there.") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(
            f"{path} is not YAML text.\nSave it as UTF-8, or check --config."
        ) from None
    if not isinstance(config, dict):
        raise UsageError(
            f"{path} holds no options.\nWrite one on each line, as in `batch_size: 32`."
        )
    named = {name.replace("-", "_"): value for name, value in config.items()}
    if len(named) < len(config):
        raise UsageError(f"{path} gives an option with dashes and with underscores.\nKeep one.")
    return named
