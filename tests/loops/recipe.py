"""Runs a recipe as it is, and writes down the first input of each step of its model.

Usage: python recipe.py RECIPE [ARGUMENTS], in the folder that has its datasets.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import torch

seen = []


def note(module, arguments):
    is_first = isinstance(module, torch.nn.Embedding) or getattr(module, "in_features", 0) == 2
    if is_first and torch.is_grad_enabled():
        seen.append(arguments[0].tolist())


torch.nn.modules.module.register_module_forward_pre_hook(note)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
Path(f"{Path(sys.argv[0]).name}.{os.environ['RANK']}.json").write_text(json.dumps(seen))
