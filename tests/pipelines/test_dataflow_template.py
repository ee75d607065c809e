"""The Flex Template's files. tests/cloud has the job graph that its launcher makes."""

import json
import os
import re
import runpy
import subprocess

from preshuffle import Options
from preshuffle.pipelines.cli import make_parser
from preshuffle.pipelines.cli.flags import beam_flags_from, options_from
from tests.jobs import TEMPLATES

FOLDER, ROOT = TEMPLATES / "dataflow", TEMPLATES.parent
METADATA = json.loads((FOLDER / "metadata.json").read_text())


def test_the_metadata_is_in_step_with_the_options():
    made = runpy.run_path(str(FOLDER / "make_metadata.py"))["metadata"]()
    assert made == METADATA, "Run `make metadata`."
    names = {parameter["name"] for parameter in METADATA["parameters"]}
    assert names ^ Options.specs().keys() == {"config", "workers", "memory_limit", "temp_dir"}
    assert not names & {"runner", "project", "job_name", "template_location", "region"}
    assert all(each["label"] and each["helpText"] for each in METADATA["parameters"])


def test_parameters_become_options():
    flags = runpy.run_path(str(FOLDER / "launcher.py"))["flags"]
    parameters = [
        "--input=web=gs://b/day=1/*; books=gs://b/x,y;",
        "--remainder=drop;test=fill",
        "--split=train=0.9,test=0.1",
        "--class_by=",
        "--overwrite=false",
        "--no_use_public_ips",
    ]
    parsed = make_parser().parse_args(["build", *flags(parameters)])
    beam_flags = beam_flags_from(parsed)
    assert options_from(parsed) == Options(
        input=["web=gs://b/day=1/*", "books=gs://b/x,y"],
        remainder=["drop", "test=fill"],
        split="train=0.9,test=0.1",
    )
    assert beam_flags == ["--no_use_public_ips"]


def test_the_image_has_the_pinned_beam_and_files_that_exist():
    dockerfile = (FOLDER / "Dockerfile").read_text()
    pinned = re.search(r"^apache-beam==(\S+)", (ROOT / "constraints.txt").read_text(), re.M)[1]
    assert f"_sdk:{pinned}\n" in dockerfile
    assert "'.[gcp,aws,tensorflow]'" in dockerfile
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.M)
    assert len(copies) > 1 and all((ROOT / name).exists() for name in " ".join(copies).split())


def test_the_run_script_keeps_commas_inside_parameters(tmp_path):
    (tmp_path / "gcloud").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "gcloud").chmod(0o755)
    given = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "IMAGE": "i", "TEMPLATE": "t"}
    command = [FOLDER / "run.sh", "input=a=x y;b=z", "weights=a=3,b=1"]
    said = subprocess.check_output(command, env=given | {"REGION": "r"}, text=True).splitlines()
    assert said[-1] == "^~~^sdk_container_image=i~~input=a=x y;b=z~~weights=a=3,b=1"
