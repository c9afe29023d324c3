"""`help` explains every argument and attribute, and its examples run."""

import dataclasses
import doctest
import inspect
import re

import pandas as pd
import pytest

import logsum
from logsum.api.running import Options

PUBLIC = {name: getattr(logsum, name) for name in logsum.__all__ if name.casefold() != "study"}
PUBLIC["Model.replace"] = logsum.Model.replace


def explained(thing):
    return {
        name
        for names in re.findall(r"^([\w*, ]+) : ", inspect.getdoc(thing), re.M)
        for name in re.findall(r"\w+", names)
    }


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if inspect.isfunction(thing)])
def test_every_argument_is_explained(name):
    arguments = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}
    if "options" in arguments:
        arguments.remove("options")
        arguments |= set() if "**options" in PUBLIC[name].__doc__ else set(Options.__annotations__)
    assert arguments <= explained(PUBLIC[name])
    assert "Returns\n" in PUBLIC[name].__doc__ and ">>> " in PUBLIC[name].__doc__


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if dataclasses.is_dataclass(thing)])
def test_a_result_has_the_attributes_that_it_explains(name):
    kind = PUBLIC[name]
    assert set() < explained(kind) <= {*dir(kind), *(field.name for field in dataclasses.fields(kind))}


@pytest.mark.parametrize("name", [name for name in PUBLIC if "." not in name])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"logsum": logsum, "pd": pd}):
        assert runner.run(example).failed == 0
