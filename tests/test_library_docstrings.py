"""`help` explains every argument of the side libraries, and its examples run."""

import doctest
import inspect
import re

import pytest

import logsum
from logsum import drop7, fitted, importance, search

PUBLIC = {"study": logsum.study} | {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (drop7, fitted, importance, search)
    for name in module.__all__
    if not name.isupper()
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_arguments_are_explained_and_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thing = getattr(PUBLIC[name], "py_func", PUBLIC[name])
    text = inspect.getdoc(thing)
    if inspect.isfunction(thing) or "Parameters\n" in text:
        explained = re.findall(r"\w+", " ".join(re.findall(r"^(\*\*\w+|[\w, ]+(?= : ))", text, re.M)))
        assert set(inspect.signature(thing).parameters) <= set(explained) and ">>> " in text
    assert doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, None, 0)).failed == 0
