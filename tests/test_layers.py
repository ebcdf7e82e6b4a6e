"""Imports run one way: cli -> io, report -> jobs and verbs -> models, results -> _kernels."""

import ast
from pathlib import Path
from typing import NamedTuple

import pytest

SOURCE = Path(__file__).resolve().parents[1] / "src"

# From the top down. A part may import its own layer and those below.
LAYERS = [
    {"__init__", "__main__", "cli"},
    {"report"},
    {"io"},
    {"audio", "changes", "denoising", "moments", "separation", "streams", "trajectory"},
    {"inference"},
    {"models", "results"},
    {"amounts", "series", "timeline"},
    {"_kernels"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


class Import(NamedTuple):
    module: str  # the one that imports
    target: str  # the dotted path of what it imports
    function: str | None  # the one that it stands in


def part_of(path):
    return path.split(".")[1]


def imports_in(node, module, function=None):
    if isinstance(node, ast.Import):
        yield from (Import(module, alias.name, function) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = module.split(".")[: -node.level] + ([node.module] if node.module else [])
        yield from (Import(module, ".".join([*base, alias.name]), function) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child, module, node.name if isinstance(node, ast.FunctionDef) else function)


@pytest.fixture(scope="module")
def imports():
    found = []
    for path in (SOURCE / "unnoise").rglob("*.py"):
        module = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
        found += imports_in(ast.parse(path.read_text(encoding="utf-8")), module)
    return [one for one in found if one.target.startswith("unnoise.") and one.target != "unnoise.__version__"]


def draws_itself(one):
    """Every result has `.plot()`, which loads the drawing code only when it is called."""
    return one.function == "plot" and part_of(one.target) == "report"


def replaces_a_file(one):
    """Saved models and states go through the one atomic writer, which imports nothing else of unnoise."""
    return one.module == "unnoise.streams.files" and one.target.startswith("unnoise.io.atomic.")


def test_imports_run_down_the_layers_but_for_two_exceptions(imports):
    upward = [one for one in imports if DEPTH[part_of(one.target)] < DEPTH[part_of(one.module)]]
    assert [one for one in upward if not (draws_itself(one) or replaces_a_file(one))] == []
    assert any(map(draws_itself, upward)) and any(map(replaces_a_file, upward))
    assert [one for one in imports if one.module == "unnoise.io.atomic"] == []


def test_no_module_imports_a_private_name(imports):
    assert [one for one in imports if any(name.startswith("_") for name in one.target.split(".")[2:])] == []
