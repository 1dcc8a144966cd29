"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# test_triton_launches.py, test_torch_distributed.py and test_distribute.py run these.
RUN_ELSEWHERE = {"triton.md", "torch-distributed.md", "many-devices.md"}
ONE_ENGINE = {
    "checking-kernels.md": pytest.mark.simulator,
    "own-kernels.md": pytest.mark.simulator,
    "sharing-memory.md": pytest.mark.host_engine,
}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def runs_here(page):
    return python_blocks(page) and page.name not in RUN_ELSEWHERE


def with_marks(page):
    return pytest.param(page, id=page.name, marks=ONE_ENGINE.get(page.name, ()))


@pytest.mark.parametrize("page", [with_marks(page) for page in PAGES if runs_here(page)])
def test_a_pages_code_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in python_blocks(page):
        exec(compile(block, page.name, "exec"), names)


def outside_code_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", outside_code_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.host_engine
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`]*`", "", outside_code_blocks(page))
    assert [link for link in re.findall(r"]\((?!http)([^)]+)", prose) if not leads_somewhere(link, page)] == []


@pytest.mark.host_engine
def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
