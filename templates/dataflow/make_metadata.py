"""Rewrites metadata.json from preshuffle's options. `make metadata` runs it."""

import json
from pathlib import Path
from typing import Any

from preshuffle import Options


def metadata() -> dict[str, Any]:
    parameters = []
    for name, spec in Options.specs().items():
        if spec.group == "local runs":
            continue
        form = spec.placeholder or "true or false"
        advice = " To repeat it, put a semicolon between the values." if spec.repeatable else ""
        parameters.append(_parameter(name, f"{form}: {spec.help}.{advice}"))
    parameters.append(_parameter("config", "FILE: a YAML file of options; parameters win."))
    return {
        "name": "preshuffle",
        "description": "Builds a globally shuffled, batch-packed training dataset.",
        "parameters": parameters,
    }


def _parameter(name: str, help_text: str) -> dict[str, Any]:
    return {
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "helpText": help_text,
        # Nothing is required, because a config file may give even the input and the output.
        "isOptional": True,
    }


if __name__ == "__main__":
    Path(__file__).with_name("metadata.json").write_text(json.dumps(metadata(), indent=2) + "\n")
