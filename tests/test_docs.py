"""Every example in the README, the manual and examples/ runs as printed."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import unnoise as un

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)):
        assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or list(tmp_path.iterdir()), "the example neither printed nor drew anything"


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in un.__all__ if getattr(un, name).__doc__ is None or f"`{name}" not in reference] == []


def test_the_calibration_page_names_every_calibration_test():
    page = (ROOT / "docs" / "calibration.md").read_text(encoding="utf-8")
    cells = re.findall(r"\| (`[^|]*`) \|$", page, re.MULTILINE)
    sources = "\n".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests").glob("test_*.py"))
    tests = re.findall(r"^def test_calibration_(\w+)", sources, re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(tests)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_headings(page):
    for target, section in re.findall(r"\]\(([\w./]*)#([^)\s]+)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / (target or page.name)).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert section in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], target
