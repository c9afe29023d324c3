"""This module keeps a model loaded. Heavy imports wait until the model file has passed its checks."""

from __future__ import annotations

import copy
import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from logsum.api.loading import ModelFile, ModelInput, read_model, spec_of
from logsum.api.meaning import Meaning, with_meaning
from logsum.api.values import fitted_run, values_of
from logsum.core.errors import Faults, suggestion
from logsum.dayplan.inputs.spec import Spec
from logsum.io.inputs import CachedInputs
from logsum.markov.spec import MarkovSpec
from logsum.run.threads import using_threads

if TYPE_CHECKING:
    import pandas as pd

    from logsum.core.problem import Observed, Population
    from logsum.dayplan.inputs.region import Region

_MOST_BUILT = 4  # enough for a loop that scores, simulates, prices and exports
_NOTEBOOK_ROWS = 100


class _Built(NamedTuple):
    """This holds an `Observed` or a `Population`, with all that it depends on apart from the tables."""

    observed: bool
    key: tuple[Any, ...]
    people: Any


class Model:
    """This is a model with its data, as `load` returns it. Every function takes one in place of a model file.

    It never changes: it keeps copies of the frames and arrays that it was given. Other values of the free parameters
    rebuild nothing. Threads may share it, and their calls then take turns, each on all cores.

    Attributes
    ----------
    parameters : DataFrame
        The model file's `value`, `fixed`, `lower` and `upper`, by name.

    Examples
    --------
    >>> model = logsum.load(logsum.example("smallnet", "demo"))
    >>> print(model)
    A day-plan model: start = 00:00, end = 24:00, step = 30, travel = rounded
    modes: car, passenger, train, bicycle, walk
    activities: home, work, shop, leisure
    parameters: 8 free, 0 fixed
    days: 200, of which 0 are infeasible
    """

    # Members with an underscore are for the rest of `logsum.api`.

    def __init__(self, file: ModelFile, inputs: Mapping[str, Any]) -> None:
        self._file, self._inputs = file, inputs
        self._built: deque[_Built] = deque(maxlen=_MOST_BUILT)  # the latest used is last
        self._lock = threading.RLock()  # held for a whole command, because what is built has scratch space

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the inputs, so that another process builds its own."""
        return Model, (self._file, self._inputs)

    def replace(self, **tables: Any) -> Model:
        """Return a model with other tables. It reads those now, and none of the others again.

        Parameters
        ----------
        **tables : DataFrame or path
            Any of `zones`, `skims`, `persons`, `households` and `trips`, or for a table model `choices`,
            `transitions`, `states`, `persons` and `observations`. Each replaces the whole table. `skims` may also be
            a dict of matrices, or a list of files. Diaries are matched again when a function first needs them, so
            new persons can be simulated without any.

        Returns
        -------
        Model

        Examples
        --------
        >>> model = logsum.load(logsum.example("smallnet", "demo"))
        >>> skims = pd.read_csv("demo/skims.csv")
        >>> dearer = model.replace(skims=skims.assign(car_cost=2 * skims["car_cost"]))
        >>> logsum.welfare(model, dearer, money="-0.00088 * theta_travel").total < 0
        True
        """
        model = self._with_tables({name: _snapshot(table) for name, table in tables.items()}, "replace")
        model._read(tables)
        return model

    @property
    def parameters(self) -> pd.DataFrame:
        import pandas as pd

        columns = ["value", "fixed", "lower", "upper"]
        known = self._file.spec.parameters.by_name
        rows = [[getattr(parameter, column) for column in columns] for parameter in known.values()]
        return pd.DataFrame(rows, pd.Index(list(known), name="parameter"), columns)

    def _facts(self) -> dict[str, str]:
        spec, (setting,) = self._file.spec, self._file.spec.describe().values()
        shown = ", ".join(f"{key} = {v}" for key, v in setting.items() if isinstance(v, str | int | float))
        facts = {"A day-plan model" if isinstance(spec, Spec) else "A table model": shown}
        if isinstance(spec, Spec):
            facts["modes"] = ", ".join(mode.name for mode in spec.modes)
            facts["activities"] = ", ".join(activity.name for activity in spec.activities)
        free = len(spec.parameters.free)
        facts["parameters"] = f"{free:,} free, {len(spec.parameters.by_name) - free:,} fixed"
        if built := sorted(self._built.copy(), key=lambda entry: entry.observed):
            people = built[-1].people
            facts[people.unit] = f"{len(people.person_ids):,}, of which {len(people.causes.found):,} are infeasible"
        return facts

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {fact}" for name, fact in self._facts().items())

    def _repr_html_(self) -> str:
        from html import escape

        from logsum.report.tables import render

        table = self.parameters.reset_index().replace([-float("inf"), float("inf")], float("nan"))
        facts = "".join(f"<dt>{name}</dt><dd>{escape(fact)}</dd>" for name, fact in self._facts().items())
        return f"<dl>{facts}</dl>{render(table.head(_NOTEBOOK_ROWS), 'html')}"

    @property
    def _files(self) -> tuple[Path, ...]:
        """List the input files, which no command may overwrite."""
        return (*self._file.files, *_paths(self._inputs))

    def _has(self, table: str) -> bool:
        return table in self._inputs or bool(self._file.spec.sources[table].paths)

    def _with_tables(self, tables: Mapping[str, Any], caller: str, file: ModelFile | None = None) -> Model:
        """Return a model with other tables, or another model file. It keeps what those do not touch."""
        file, before = file or self._file, self._file.spec.sources
        sources = file.spec.sources
        for name in tables.keys() - sources.keys():
            known = [*sources, *(() if caller in ("load", "replace") else ("threads", "scheduler", "progress"))]
            raise TypeError(f"{caller}() takes no argument '{name}' for this model.{suggestion(name, known)}")
        tables = {name: table for name, table in tables.items() if table is not None}
        if not tables and file is self._file:
            return self
        given = {n: table for n, table in self._inputs.items() if n in sources and sources[n].paths == before[n].paths}
        stale = {*tables, *(name for name in before if before[name] != sources.get(name))}
        if "zones" in stale and "skims" in given and "skims" not in tables:
            given["skims"] = self._labelled(given["skims"])
        cache = self._inputs if isinstance(self._inputs, CachedInputs) else None
        model = Model(file, given | tables if cache is None else cache.changed(given | tables, stale))
        if file is self._file and stale == {"trips"}:  # a population reads no diaries
            model._lock = self._lock
            model._built.extend(entry for entry in self._built.copy() if not entry.observed)
        return model

    def _with_meaning(self, meaning: Meaning | None) -> Model:
        """Return a view of this model that shares all that is built, which is kept apart by its meaning."""
        if (document := with_meaning(self._file.document, meaning)) is self._file.document:
            return self
        view = Model(
            dataclasses.replace(self._file, document=document, spec=spec_of(document, {}), adopted=True), self._inputs
        )
        view._built, view._lock = self._built, self._lock
        return view

    def _with_values(self, values: Mapping[str, object], freed: Collection[str] = ()) -> Spec | MarkovSpec:
        """Set parameter values. Fixed ones are part of the formulas, so only those need the file read again."""
        spec, faults = self._file.spec, Faults()
        parameters = spec.parameters.with_values(values, faults, freed)
        faults.raise_any()
        if any(p.fixed and p != parameters.by_name[name] for name, p in spec.parameters.by_name.items()):
            return spec_of(self._file.document, values, freed)
        reader = copy.copy(spec.reader)
        reader.parameters = parameters
        return dataclasses.replace(spec, parameters=parameters, reader=reader)

    def _observed(self, spec: Spec | MarkovSpec) -> Observed:
        if spec.mixture:
            from logsum.mixture.observed import mixed_observed

            return self._build(True, mixed_observed, spec)
        if isinstance(spec, Spec):
            from logsum.dayplan.observed import ObservedDays

            return self._build(True, ObservedDays, spec)
        from logsum.markov.problem import ObservedChoices

        return self._build(True, ObservedChoices, spec)

    def _population(self, spec: Spec | MarkovSpec) -> Population:
        if spec.mixture:
            from logsum.mixture.population import mixed_population

            return self._build(False, mixed_population, spec)
        if isinstance(spec, Spec):
            from logsum.dayplan.population import DayPlanPopulation

            return self._build(False, DayPlanPopulation, spec)
        from logsum.markov.population import Starters

        return self._build(False, Starters, spec)

    def _build(self, observed: bool, make: Callable[..., Any], spec: Spec | MarkovSpec) -> Any:
        fixed = [parameter for parameter in spec.parameters.by_name.values() if parameter.fixed]
        key = (fixed, spec.describe(), repr(spec.tally) if isinstance(spec, Spec) else spec.totals)
        if run := fitted_run():  # its landmarks hold for this call only
            run.prepare(people := make(spec, self._inputs), values_of(spec))
            return people
        with self._lock:
            entry = next((e for e in self._built if (e.observed, e.key) == (observed, key)), None)
            if entry is None:
                entry = _Built(observed, key, make(spec, self._inputs))
            else:
                self._built.remove(entry)
            self._built.append(entry)
            return entry.people

    def _read(self, replaced: Collection[str] | None = None) -> None:
        """Read every table now, so that faults show here and later changes to the files do not matter.

        Where some were only `replaced`, the sweep and the matching wait for the function that needs them.
        """
        spec, inputs = self._file.spec, self._inputs
        with using_threads(None):
            if isinstance(spec, MarkovSpec):
                self._read_table_model(spec)
            elif replaced is None:
                (self._observed if self._has("trips") else self._population)(spec)
            else:
                from logsum.dayplan.diaries.reading import open_trips

                persons, _ = self._region(spec)
                if "trips" in replaced:
                    open_trips(spec, inputs, persons)

    def _read_table_model(self, spec: MarkovSpec) -> None:
        from logsum.io.tables import open_source
        from logsum.markov.observations import open_persons
        from logsum.markov.tables import load_process, spelt_columns

        if not self._has("observations"):  # it can still be solved
            open_persons(spec, self._inputs)
            load_process(spec, self._inputs, Faults())
            return
        source = spec.sources["observations"]
        required = [name for name in ("person", "state") if name not in source.derive]
        table = open_source(source, self._inputs, required, spelt_columns(spec), whole=False)
        (self._observed if table.heading("action") or "action" in source.derive else self._population)(spec)

    def _region(self, spec: Spec) -> tuple[Any, Region]:
        from logsum.dayplan.inputs.region import load_region, open_persons

        persons = open_persons(spec, self._inputs, faults := Faults())
        return persons, load_region(spec, self._inputs, persons, faults)

    def _labelled(self, skims: Any) -> Any:
        """Label bare matrices with this model's zones, so that they also hold for another order of zones."""
        import numpy as np
        import pandas as pd

        if isinstance(skims, list | tuple):
            return list(map(self._labelled, skims))
        if not isinstance(skims, Mapping) or not isinstance(self._file.spec, Spec):
            return skims
        bare = [name for name, matrix in skims.items() if not isinstance(matrix, str | PathLike | pd.DataFrame)]
        ids = self._region(self._file.spec)[1].zone_ids if bare else np.empty(0)
        square = [name for name in bare if np.shape(skims[name]) == (len(ids), len(ids))]
        return {**skims, **{name: pd.DataFrame(np.asarray(skims[name]), ids, ids) for name in square}}


type AnyModel = Model | ModelInput


def load(model: AnyModel, **tables: Any) -> Model:
    """Read a model and its data, check them, and match the diaries, once for any number of later calls.

    Parameters
    ----------
    model : path or dict
        A model file, a folder with a model.toml, or the file's content.
    **tables : DataFrame or path
        These replace the files under [data], by name, as in `Model.replace`.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        With every fault in the file and its tables. Infeasible days are no fault here: `check` lists them.

    Examples
    --------
    >>> model = logsum.load(logsum.example("smallnet", "demo"))
    >>> max([0.01, 0.03, 0.05], key=lambda delta: logsum.score(model, params={"delta": delta}).log_likelihood)
    0.03
    """
    if not isinstance(model, Model):
        model = Model(read_model(_copied(model)), CachedInputs({}))
    loaded = model._with_tables({name: _snapshot(table) for name, table in tables.items()}, "load")
    loaded._read()
    return loaded


def model_of(model: AnyModel, tables: Mapping[str, Any], caller: str, meaning: Meaning | None = None) -> Model:
    """Return the model for one call. Unless it was loaded, it copies and caches no table."""
    return (
        model._with_meaning(meaning) if isinstance(model, Model) else Model(read_model(model, None, meaning), {})
    )._with_tables(tables, caller)


def scenario_of(
    base: Model, scenario: AnyModel, shared: Mapping[str, Any], own: Mapping[str, Any], meaning: Meaning | None
) -> Model:
    """Return the scenario's model. It has the tables `shared` unless it brings its own, and `own` in any case."""
    if not isinstance(scenario, Model):
        return base._with_tables(own, "welfare", read_model(scenario, base._file.document, meaning))
    sources, before = scenario._file.spec.sources, base._file.spec.sources
    kept = {
        name: table
        for name, table in shared.items()
        if name in sources and sources[name].paths == before[name].paths and name not in scenario._inputs
    }
    return scenario._with_meaning(meaning)._with_tables(kept | dict(own), "welfare")


def _copied(content: Any) -> Any:
    if isinstance(content, Mapping):
        return {key: _copied(value) for key, value in content.items()}
    return list(map(_copied, content)) if isinstance(content, list) else content


def _snapshot(table: Any) -> Any:
    """Copy a table, so that neither a later change to it nor a change of the working folder reaches the model."""
    if isinstance(table, str | PathLike):
        return Path(table).absolute()
    if isinstance(table, Mapping):
        return {name: _snapshot(part) for name, part in table.items()}
    if isinstance(table, list | tuple):
        return list(map(_snapshot, table))
    if hasattr(table, "copy"):
        return table.copy()
    return table.__array__().copy() if hasattr(table, "__array__") else table


def _paths(table: Any) -> Iterator[Path]:
    if isinstance(table, str | PathLike):
        yield Path(table).absolute()
    elif isinstance(table, Mapping | list | tuple):
        for part in table.values() if isinstance(table, Mapping) else table:
            yield from _paths(part)
