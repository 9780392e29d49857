"""Imports point down only, and the parts that could be swapped for each other never import each other."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "hmmkit"
LAYERS = [
    {"__main__"},
    {"cli"},
    {"reports", "testing"},
    {"plot", "estimators", "files"},
    {"learn", "program"},
    {"models"},
    {"emissions", "chains", "engine"},
    {"kinetics"},
    {"core"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module == "hmmkit":
            yield from (alias.name for alias in node.names if alias.name in DEPTH)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("hmmkit."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize(
    "package", sorted({path.stem for path in PACKAGE.iterdir()} - {"__init__", "__pycache__", "py"})
)
def test_imports_point_down(package):
    files = [*(PACKAGE / package).rglob("*.py"), *PACKAGE.glob(f"{package}.py")]
    upward = {
        (str(path.relative_to(PACKAGE)), other)
        for path in files
        for other in imported_packages(path)
        if other != package and DEPTH[other] <= DEPTH[package]
    }
    assert package in DEPTH
    assert not upward
