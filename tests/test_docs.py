import re
from pathlib import Path

import pytest

from tests.support import command_parsers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_flag_is_documented():
    documented = set(re.findall(r"--[a-z-]+", "".join(page.read_text() for page in PAGES)))
    assert set(command_parsers()["build"].flags()) - documented - {"--help"} == set()
