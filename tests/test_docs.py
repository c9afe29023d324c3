"""Every command and snippet of the docs."""

import re
import shlex
import tomllib

import pytest
from conftest import slow_after
from pages import ROOT, blocks, follow

import logsum
from logsum.api.loading import read_model
from logsum.cli.arguments import make_parser

FOLLOWED = ["first-model", "keeping-days", "model", "api"]
FOLLOWED_SLOWLY = ["reports", "elasticities", "welfare", "exports", "calibration", "tutorial", "regions"]
FRAGMENTS = ["day-plans", "formulas", "data", "rounded-times", "table-models", "maps"]
WITHOUT_CODE = ["index"]
NEED_DATA = ["sao-paulo", "activitysim", "performance"]
WITH_THEIR_OWN_TESTS = [
    "equilibrium",
    "forecast",
    "classes",
    "engine-demand",
    "route-choice",
    "swissmetro",
    "sampling",
    "fitted",
    "importance",
    "search",
    "drop7",
]


def test_no_page_is_left_out():
    pages = {path.stem for path in (ROOT / "docs").glob("*.md") if blocks(path)}
    assert pages == {
        *FOLLOWED,
        *FOLLOWED_SLOWLY,
        *FRAGMENTS,
        *WITHOUT_CODE,
        *NEED_DATA,
        *WITH_THEIR_OWN_TESTS,
        "contributing",
    }


@pytest.mark.parametrize("page", slow_after(len(FOLLOWED), [*FOLLOWED, *FOLLOWED_SLOWLY]))
def test_a_page_can_be_followed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow(f"docs/{page}.md") == []


def test_the_readme_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(re.search("venv|pip install|pytest", line) for _, line in follow("README.md"))
    assert (tmp_path / "demo/results/report.html").is_file()


def test_the_contributors_example_runs():
    assert all(re.search("venv|benchmarks", line) for _, line in follow("docs/contributing.md"))


@pytest.mark.parametrize("page", FRAGMENTS)
def test_parts_of_model_files_are_valid(page):
    """Those that are not whole go into the model at the head of the reference."""
    whole = tomllib.loads(blocks("docs/day-plans.md")[0][1])
    for _, text in blocks(f"docs/{page}.md"):
        part = tomllib.loads(text)
        assert read_model(part if "markov" in part else {"extends": whole} | part, None).spec.parameters.free


def test_the_surveys_model_files_are_valid():
    for path in (ROOT / "docs/models").glob("*.toml"):
        assert read_model(path, None).spec.parameters.free


@pytest.mark.parametrize("page", NEED_DATA)
def test_commands_that_need_a_survey_or_minutes_are_well_formed(page):
    for line in "".join(text for _, text in blocks(f"docs/{page}.md")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert make_parser().parse_args(arguments) if program == "logsum" else (ROOT / arguments[0]).is_file()


def test_the_python_page_names_everything_public():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in logsum.__all__ if f"`{name}`" not in page] == []


def test_every_command_and_page_is_listed():
    commands, index, readme = (
        (ROOT / name).read_text(encoding="utf-8") for name in ("docs/commands.md", "docs/index.md", "README.md")
    )
    names = re.findall(r"^    (\w+)", make_parser().format_help(), re.M)
    assert "estimate" in names and [name for name in names if f"`logsum {name} " not in commands] == []
    pages = {path.stem for path in (ROOT / "docs").glob("*.md")} - {"index"}
    assert [page for page in pages if f"(docs/{page}.md)" not in readme or f"\n{page}\n" not in index] == []


def test_the_version_is_stated_alike():
    assert f"version: {logsum.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == logsum.__version__
