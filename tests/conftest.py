import os
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import logsum
from logsum.cli.main import main

SHARED = Path(__file__).parents[2] / "shared"


def slow_after(count, cases):
    """The first `count` cases run by default, and the rest with `-m slow`."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (index >= count)) for index, case in enumerate(cases)]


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


@pytest.fixture(scope="session")
def _browser():
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH, or named in CHROMIUM, to open the reports")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=quiet)
        yield browser
        browser.close()


@pytest.fixture
def open_page(_browser):
    """Opens a report at a phone's width. A console error, a request, a broken image or a wide page fails the test."""
    context, trouble = _browser.new_context(viewport={"width": 390, "height": 800}, offline=True), []

    def opened(path):
        page, address = context.new_page(), Path(path).absolute().as_uri()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url == address or r.url.startswith("data:") or trouble.append(r.url))
        page.goto(address)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield opened
    context.close()
    assert not trouble
