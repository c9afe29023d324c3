import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import logsum
from logsum.cli.main import main

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the folder ../shared, which holds data that cannot be published here")
    return SHARED


class Folder:
    """A model folder that a test can edit."""

    def __init__(self, path):
        self.path, self.out = path, path / "out"

    def __fspath__(self):
        return str(self.path)

    def edit(self, old, new, name="model.toml"):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new, 1))
        return self

    def table(self, name):
        return pd.read_csv(self.path / f"{name}.csv")

    def document(self):
        """The model file as a dict, with paths that work from anywhere."""
        document = tomllib.loads((self.path / "model.toml").read_text())
        for key, value in document["data"].items():
            if isinstance(value, str) and (self.path / value).is_file():
                document["data"][key] = str(self.path / value)
        return document

    def run(self, command, *options):
        return main([command, str(self.path / "model.toml"), "--out", str(self.out), *map(str, options)])


@pytest.fixture(scope="session")
def _examples(tmp_path_factory):
    return tmp_path_factory.mktemp("examples")


@pytest.fixture
def example(_examples, tmp_path):
    def copy(name):
        if not (_examples / name).exists():
            logsum.example(name, _examples / name)
        return Folder(Path(shutil.copytree(_examples / name, tmp_path / name)))

    return copy


@pytest.fixture
def town(example):
    return example("town")


@pytest.fixture
def smallnet(example):
    return example("smallnet")


@pytest.fixture
def grid(example):
    return example("grid")
