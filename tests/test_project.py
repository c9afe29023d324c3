"""The package's layers, and the examples in its docs."""

import ast
import re
from pathlib import Path

import logsum
from logsum.api.loading import read_model

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core", "io", "run importance", "markov search", "fitted", "dayplan", "estimation", "policy",
    "experiments report examples", "api drop7", "cli",
]  # fmt: skip


def test_imports_point_down():
    level = {package: index for index, line in enumerate(LAYERS) for package in line.split()}
    upward = []
    for path in Path(logsum.__file__).parent.glob("*/**/*.py"):
        own = path.relative_to(Path(logsum.__file__).parent).parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("logsum."):
                other = node.module.split(".")[1]
                upward += [f"{path.name} imports {node.module}"] * (other != own and level[other] >= level[own])
    assert not upward


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/commands.md", "python")[0], {})
    assert (tmp_path / "demo/results/results.json").is_file()


def test_the_model_files_in_the_docs_are_valid(tmp_path):
    for index, page in enumerate(["day-plans", "table-models"]):
        (tmp_path / f"{index}.toml").write_text(blocks(f"docs/{page}.md", "toml")[0])
    for path in [*tmp_path.glob("*.toml"), *(ROOT / "docs/models").glob("*.toml")]:
        assert read_model(path, None).spec.parameters.free
