"""Every Python block of the manual runs, a page at a time, and so does every example. The manual is whole."""

import os
import re
import runpy
import shutil
from pathlib import Path

import pytest

import hmmkit as hk

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [page for page in [ROOT / "README.md", *MANUAL] if BLOCK.search(page.read_text())]
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page_runs(page):
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(page.read_text()):
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_example_runs(script, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_the_reference_has_every_public_name_and_only_real_members():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert set(hk.__all__) <= set(re.findall(r"hmmkit\.(\w+)", reference))
    for name, members in re.findall(r"::: hmmkit\.(\w+)\n +options: {members: \[(.*)\]", reference):
        assert [member for member in members.split(", ") if not hasattr(getattr(hk, name), member)] == [], name


def test_the_site_lists_every_page():
    listed = re.findall(r"- (\S+\.md)", (ROOT / "mkdocs.yml").read_text())
    assert sorted(ROOT / "docs" / page for page in listed) == MANUAL


def test_links_lead_to_pages_and_headings():
    for page in [ROOT / "README.md", *MANUAL]:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
