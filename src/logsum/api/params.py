"""This module reads `params`, and holds the one rule for which values it supplies to a model.

An object of name to value sets any parameter. Results supply the values that they estimated, and nothing else, and
what the model file fixes stays fixed. Unless they only start a search, results must have estimated exactly the
model's free parameters, apart from those that it fixes, and must come from the same day, discount and horizon.

A calibration may also move a fixed parameter. Its results supply that, unless the file now fixes another value.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from logsum.api.loading import FORMAT, is_folder, parse_file
from logsum.core.errors import InputError, listing, suggestion
from logsum.dayplan.inputs.spec import Spec
from logsum.markov.spec import MarkovSpec
from logsum.run.progress import log

_SETTING = {"day": ("start", "end", "step", "travel"), "markov": ("discount", "horizon")}  # what estimates depend on
_KINDS = {"day": "a day-plan model", "markov": "a table model"}


class HasDict(Protocol):
    """An Estimate and a Series both have this."""

    def to_dict(self) -> Mapping[Any, Any]: ...


type ParamsInput = str | PathLike[str] | Mapping[str, Any] | HasDict | None


@dataclass(frozen=True)
class Params:
    values: Mapping[str, object] = field(default_factory=dict)  # of results, only those that were estimated
    results: Mapping[str, Any] | None = None  # the whole results.json, if that is what was given
    files: tuple[Path, ...] = ()

    def only(self, names: Collection[str]) -> "Params":
        return replace(self, values={name: value for name, value in self.values.items() if name in names})

    def calibrated(self, spec: Spec | MarkovSpec) -> list[str]:
        """List the model's fixed parameters that these results moved from the very value at which it fixes them."""
        entries = self.results["parameters"] if self.results else {}
        was = {name: entry.get("fixed_at") for name, entry in entries.items() if isinstance(entry, Mapping)}
        return [name for name, p in spec.parameters.by_name.items() if p.fixed and was.get(name) == p.value]


def read_params(params: Any) -> Params:
    if params is None:
        return Params()
    files: tuple[Path, ...] = ()
    if isinstance(params, str | PathLike):
        path = Path(params) / "results.json" if is_folder(params) else Path(params)
        params, files = parse_file(path, json.loads, "JSON"), (path.absolute(),)
    elif hasattr(params, "to_dict"):
        params = params.to_dict()
    if not isinstance(params, Mapping):
        raise InputError("params: must be a results.json, or an object of name to value.")
    if not isinstance(params.get("parameters"), Mapping):
        return Params(params, None, files)
    if isinstance(version := params.get("format"), int) and version > FORMAT:
        raise InputError(f"params: the results have format {version}, from a later logsum. Upgrade to read them.")
    entries = {name: e if isinstance(e, Mapping) else {"value": e} for name, e in params["parameters"].items()}
    return Params({name: e.get("value") for name, e in entries.items() if not e.get("fixed")}, params, files)


def setting_of(described: Mapping[str, Any]) -> dict[str, Any]:
    """Pick what estimates depend on, from results or from a model's `describe()`."""
    tables = {kind: described[kind] for kind in _SETTING if isinstance(described.get(kind), Mapping)}
    tables |= {"day": {"travel": "rounded", **tables["day"]}} if "day" in tables else {}  # as results once left unsaid
    return {key: table[key] for kind, table in tables.items() for key in _SETTING[kind] if key in table}


def supplied_values(given: Params, spec: Spec | MarkovSpec, start_values: bool = False) -> Mapping[str, object]:
    """Return the values that replace the model file's, or refuse results that belong to another model."""
    if given.results is None:
        return given.values
    known, free = spec.parameters.by_name, spec.parameters.names
    free += [] if start_values else given.calibrated(spec)
    extra = [name for name in given.values if name not in known]
    lacking = [name for name in free if name not in given.values]
    others = _other_setting(given.results, spec.describe())
    if not start_values:
        faults = [f"these were estimated {other}. Estimates depend on that: estimate this model." for other in others]
        if lacking and not others:
            faults.append(
                f"the results have no estimate of {listing(lacking, 12)}, which the model leaves free. "
                "Estimate this model, or give each a value with fixed = true."
            )
        if extra and not others:
            faults.append(
                f"the results estimated {listing(extra, 12)}, which the model lacks.{suggestion(extra[0], lacking)} "
                "The other estimates depend on that: estimate this model, or list each under [parameters]."
            )
        if faults:
            raise InputError(*(f"params: {fault}" for fault in faults))
    for other in others:
        log.warning("The start values were estimated %s.", other)
    for names, note in (
        (extra, "Passed over the estimates of %s, which the model lacks."),
        (
            [n for n in given.values if n in known and n not in free],
            "Passed over the estimates of %s, which the model fixes.",
        ),
        (lacking, "The results have no estimate of %s, so the search starts from the model file's values there."),
    ):
        if names:
            log.warning(note, listing(names, 12))
    return given.only(set(free)).values


def _other_setting(results: Mapping[str, Any], described: Mapping[str, Any]) -> list[str]:
    if kinds := [name for kind, name in _KINDS.items() if kind in results and kind not in described]:
        return [f"for {kinds[0]}, and this is not one"]

    def shown(key: str, value: Any) -> str:
        return f"no {key}" if value is None else f"{key} = {value}"

    own = setting_of(described)
    return [
        f"with {shown(key, value)}, and this model has {shown(key, own.get(key))}"
        for key, value in setting_of(results).items()
        if value != own.get(key)
    ]
