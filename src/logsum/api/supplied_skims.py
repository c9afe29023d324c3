"""This module puts a supply side's skims in place of a model's own, in memory and in a model file."""

import copy
import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from logsum.api.loading import read_document, spec_of
from logsum.api.model import Model
from logsum.core.arrays import Array, Floats
from logsum.core.errors import Faults, InputError
from logsum.core.formula.tree import Node, variables
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.spec import Spec
from logsum.io.derive import open_extended
from logsum.io.formats import with_index_as_columns
from logsum.io.ids import as_labels, canonical
from logsum.io.shapes import LinkResults, read_map, read_places
from logsum.io.skims import Skims
from logsum.io.tables import inputs_of

SIGNATURE = "# Written by `logsum equilibrium`."


def skims_in(*nodes: Node) -> list[str]:
    """List the skims that some formulas read."""
    return [name.partition(".")[2] for name in variables(*nodes) if name.startswith("skim.")]


def with_period(name: str, period: str) -> str:
    """Return the name of a matrix's variant, or the plain name in a model without periods."""
    return f"{name}__{period}" if period else name


class OwnSkims:
    """This holds a model's skims, as [period, origin, destination] for the periods that its day has."""

    def __init__(self, model: Model, spec: Spec) -> None:
        self.model, self.source = model, spec.sources["skims"]
        table = open_extended(spec.sources["zones"], model._inputs, ["zone"], ["zone"])
        self.zones: Array = as_labels(np.array([canonical(cell) for cell in table.filled("zone").to_numpy()], object))
        self.map = read_map(model._file.document)
        self.places = read_places(self.map, table, self.zones)
        self.used = np.unique(period_at(spec.day, spec.periods))
        self.periods = [(list(spec.periods) or [""])[index] for index in self.used]
        self.offered = Skims(inputs_of(self.source, model._inputs), self.source, self.zones, list(spec.periods))
        self.readers = {name: where for where, node in spec.formulas() for name in skims_in(node)}

    def has(self, name: str, offered: Skims | None = None) -> bool:
        return any((offered or self.offered).find(name, period) for period in (None, *self.periods))

    def read(self, name: str, offered: Skims | None = None) -> Floats:
        """Read a skim. One that is the same in every period takes the memory of one."""
        offered = offered or self.offered
        stored = offered.variants(name, self.periods, self.readers)
        matrices = offered.stack(stored if len(set(stored)) > 1 else stored[:1])
        return np.broadcast_to(matrices, (len(stored), *matrices.shape[1:]))

    def named(self, skims: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return the matrices under their names, each with its period."""
        return {with_period(n, p): own for n in skims for p, own in zip(self.periods, skims[n], strict=True)}

    def trial(self, skims: Mapping[str, Floats]) -> Model:
        """Return the model with just these skims, which have its own names and need no markers."""
        document = dict(self.model._file.document)
        data = document["data"] = dict(document.get("data", {}))
        for key in data.keys() & {"columns", "missing"}:
            data[key] = {table: own for table, own in data[key].items() if table != "skims"}
        steady = {name: own[0] for name, own in skims.items() if not own.strides[0]}
        return self._with(document, steady | self.named({n: own for n, own in skims.items() if n not in steady}))

    def _with(self, document: Mapping[str, Any], matrices: Mapping[str, Floats]) -> Model:
        file = dataclasses.replace(self.model._file, document=document, spec=spec_of(document, {}))
        return self.model._with_tables({"skims": matrices}, "equilibrium", file)

    def renames(self, supplied: Collection[str]) -> dict[str, str]:
        """Return the entries of [data.columns.skims] that must change, because `merged` has the model's own names."""
        own = {"zone", *supplied, *(with_period(name, period) for name in supplied for period in self.periods)}
        return {name: name for name in self.source.columns if name in own}

    def merged(self, found: Mapping[str, Floats]) -> Mapping[str, Floats]:
        """Return every matrix of the model's skim files, with those `found` in place of the old ones."""
        offered, new = self.offered, self.named(found)

        def stored(names: Collection[str]) -> set[str | None]:
            return {offered.find(name, period) for name in names for period in (None, *self.periods)}

        old = stored(found) - stored(self.readers.keys() - found.keys())
        taken = {name.casefold() for name in new}
        kept = [name for name in offered.names if name not in old and name.casefold() not in taken]
        return _OnDemand({name: partial(offered.read, name) for name in kept} | {n: new[n].view for n in new})

    def settled(self, found: Mapping[str, Floats], links: LinkResults | None) -> Model:
        """Return the model with the skims `found`, with all its others, and with the traffic for later maps."""
        document = copy.deepcopy(dict(self.model._file.document))
        document["map"] = {**document.get("map", {}), "links": links or False}
        if renames := self.renames(found):
            document["data"]["columns"]["skims"] |= renames
        return self._with(document, dict(self.merged(found).items()))

    def model_files(self, supplied: Collection[str], folder: Path, has_links: bool) -> dict[str, Any]:
        """Return a model.toml for `folder` that reads skims.omx, and any table that the model got as a data frame."""
        model, files = self.model, {}
        own = model._file.files[0] if model._file.files else None
        content = copy.deepcopy(dict(model._file.document))
        with Faults().catch():  # a model that came as a dict, or whose file has changed, is written out whole
            if own and own.suffix == ".toml" and read_document(own)[0] == content:
                content = {"extends": _from(folder, own)}
        if has_links or "links" in model._file.document.get("map", {}):
            content.setdefault("map", {})["links"] = has_links and "links.geojson"
        data = content.setdefault("data", {})
        data["skims"] = "skims.omx"
        if renames := self.renames(supplied):
            data.setdefault("columns", {}).setdefault("skims", {}).update(renames)
        for name in sorted(model._inputs.keys() - {"skims"}):
            path = _from(folder, table) if isinstance(table := model._inputs[name], str | PathLike) else f"{name}.csv"
            if isinstance(table, pd.DataFrame):
                files[path] = with_index_as_columns(table).rename(columns=str)
            data[name] = data.get(name, {}) | {"file": path} if name == "households" else path
        note = f"{SIGNATURE} Its times hold for the --params that it was given.\n"
        return files | {"model.toml": (note + tomli_w.dumps(_as_toml(content))).encode()}


class _OnDemand(Mapping[str, Floats]):
    """These matrices are read one at a time, since a region's skim files may not fit in memory."""

    def __init__(self, readers: Mapping[str, Callable[[], Floats]]) -> None:
        self._readers = readers

    def __getitem__(self, name: str) -> Floats:
        return self._readers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def items(self) -> Any:
        """Yield the names and matrices, without what is no skim, such as a table's column of text."""
        for name in self:
            with suppress(InputError):
                yield name, self[name]


def _from(folder: Path, path: str | PathLike[str]) -> str:
    try:
        return Path(os.path.relpath(Path(path).parent.resolve() / Path(path).name, folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return Path(path).absolute().as_posix()


def _as_toml(content: Any) -> Any:
    """Turn the paths and NumPy numbers that a model's dict may hold into what TOML has."""
    if isinstance(content, Mapping):
        return {str(key): _as_toml(value) for key, value in content.items() if value is not None}
    if isinstance(content, Sequence) and not isinstance(content, str):
        return list(map(_as_toml, content))
    return (
        content.item()
        if isinstance(content, np.generic)
        else os.fspath(content)
        if isinstance(content, PathLike)
        else content
    )
