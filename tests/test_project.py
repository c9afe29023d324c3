"""The package's layers."""

import ast
import graphlib
from pathlib import Path

import pytest

import logsum

LAYERS = {  # from the bottom; packages on one line do not import each other
    "logsum": [
        "core", "io", "run importance", "markov search", "fitted", "dayplan", "estimation", "mixture", "policy",
        "experiments report examples", "api drop7", "cli",
    ],
    "logsum.dayplan": [
        "inputs", "kernels", "sweep", "diaries", "scoring demand", "proposal", "observed", "population", "fitting",
    ],
}  # fmt: skip


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    level = {name: index for index, line in enumerate(LAYERS[package]) for name in line.split()}
    root, upward = Path(logsum.__file__).parents[1].joinpath(*package.split(".")), []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for name in imports(path) if not own.startswith("__") else ():
            other = name.removeprefix(f"{package}.").partition(".")[0] if name.startswith(f"{package}.") else own
            upward += [f"{path.name} imports {name}"] * (other != own and level[other] >= level[own])
    assert not upward


def sources():
    root = Path(logsum.__file__).parents[1]
    return {".".join(path.relative_to(root).with_suffix("").parts): path for path in root.glob("logsum/**/*.py")}


def test_no_modules_import_each_other_in_a_circle():
    paths = sources()
    needs = {
        module: {part for name in imports(path) for part in (name, name.rpartition(".")[0]) if part in paths}
        for module, path in paths.items()
    }
    assert any(needs.values())
    graphlib.TopologicalSorter(needs).prepare()
