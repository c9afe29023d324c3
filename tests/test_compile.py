"""No kernel outlives a change of its sources, and a broken cache is rebuilt."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import logsum
from logsum.run.digest import code_digest

FILES = {
    "__init__": "",
    "rates": "RATE = 2\nOTHER = 5",
    "pair": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    first: int\n    second: int",
    "helper": "from logsum.run.compile import inline\nfrom toy import rates\n"
    "@inline\ndef scaled(x):\n    'Scale.'\n    return rates.RATE * x\ndef unused():\n    return 1",
    "operators": "import operator\nfrom numba import types\nfrom numba.extending import overload\n"
    "def shift(x):\n    pass\n@overload(shift)\ndef _shift(x):\n    return lambda x: x + 100",
    "entry": "from logsum.run.compile import kernel\nfrom toy.helper import scaled\nfrom toy.operators import shift\n"
    "@kernel\ndef total(pair):\n    return shift(scaled(pair.first))",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Import a small package afresh after an edit, and give its kernel's result and whether it was compiled."""
    (folder := tmp_path / "toy").mkdir()
    for name, text in FILES.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(name="rates", old="", new=""):
        (folder / f"{name}.py").write_text((folder / f"{name}.py").read_text().replace(old, new))
        total, pair = importlib.import_module("toy.entry").total, importlib.import_module("toy.pair").Pair(3, 4)
        result = total(pair)
        run.cache = Path(total.stats.cache_path)
        for module in [module for module in sys.modules if module.partition(".")[0] == "toy"]:
            del sys.modules[module]
        return result, not total.stats.cache_hits

    return run


def test_a_kernel_is_compiled_again_after_just_the_edits_that_reach_it(toy):
    assert [toy(), toy()] == [(106, True), (106, False)]
    assert toy("rates", "OTHER = 5", "OTHER = 6") == (106, False)
    assert toy("helper", "return 1", "return 2") == (106, False)
    assert toy("helper", "'Scale.'", "'Multiply.'\n    # by the rate") == (106, False)
    assert toy("rates", "RATE = 2", "RATE = 3") == (109, True)
    assert toy("helper", "RATE * x", "RATE - x") == (100, True)
    assert toy("operators", "100", "200") == (200, True)
    assert toy("pair", "first: int\n    second", "second: int\n    first") == (199, True)


def test_a_broken_cache_is_rebuilt(toy):
    toy()
    (index,), (data,) = toy.cache.glob("*.nbi"), toy.cache.glob("*.nbc")
    old = data.read_bytes()
    assert toy("rates", "RATE = 2", "RATE = 3") == (109, True)
    new = data.read_bytes()
    for path, content in (index, b"junk"), (data, b""), (data, old), (data, new[:2000] + bytes(50) + new[2050:]):
        path.write_bytes(content)
        assert [toy(), toy()] == [(109, True), (109, False)]


def test_all_cached_code_in_the_package_goes_through_the_digest():
    sources = {path: path.read_text() for path in Path(logsum.__file__).parent.rglob("*.py")}
    assert not [path for path, text in sources.items() if "cache=True" in text or "enable_caching" in text]


def test_the_digest_reaches_the_random_streams_from_the_kernels_that_draw(monkeypatch):
    package = importlib.import_module("logsum.dayplan.kernels")
    modules = [importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]
    kernels = [item for module in modules for item in vars(module).values() if hasattr(item, "py_func")]
    before = [code_digest(item) for item in kernels]
    monkeypatch.setattr("logsum.core.streams._GOLDEN", 1)
    assert 0 < sum(code_digest(item) != old for item, old in zip(kernels, before, strict=True)) < len(kernels)


def test_kernels_that_other_processes_cached_keep_their_own_helpers(tmp_path):
    """Numba numbers functions and record types afresh in each process, and names their code by those numbers."""
    (tmp_path / "sizes.py").write_text(
        "import sys, numpy as np\nfrom logsum.run.compile import kernel, routine\n"
        "@routine\ndef last(rows, depth):\n    return last(rows, depth - 1) + last(rows, depth - 2) if depth > 0 "
        "else rows[0].numbers[-1]\n"
        "@kernel\ndef entry(rows, depth):\n    return last(rows, depth)\n"
        "for width in map(int, sys.argv[1:]):\n"
        "    print(entry(np.arange(8.0).view([('numbers', float, (width,))]), 2))\n"
    )

    def run(*widths):
        command = [sys.executable, "-c", "import sizes", *widths]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()

    assert [run("2"), run("8"), run("2", "8")] == [["3.0"], ["21.0"], ["3.0", "21.0"]]
