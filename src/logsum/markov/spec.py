"""The model file of a table model, read and checked without touching any data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from logsum.core.datafiles import READING_KEYS, Source, read_sources
from logsum.core.errors import Faults
from logsum.core.formula.parse import Formulas
from logsum.core.formula.tree import Term
from logsum.core.parameters import Parameters, read_parameters
from logsum.core.section import Section

_READS = ("state", "action", "choice.*")
_TABLES = ("choices", "transitions", "observations")


@dataclass(frozen=True)
class MarkovSpec:
    discount: float
    horizon: int | None
    utility: tuple[Term, ...]
    sources: Mapping[str, Source]
    drop_infeasible: bool
    parameters: Parameters
    reader: Formulas  # for further formulas in the file's own names

    def describe(self) -> dict[str, Any]:
        return {"markov": {"discount": self.discount, "horizon": self.horizon}}


def read_markov_spec(document: Mapping[str, Any], values: Mapping[str, object], freed: Collection[str]) -> MarkovSpec:
    faults = Faults()
    top = Section(document, "", faults).expect(["data", "parameters", "define"], required=["markov"])
    markov = top.section("markov").expect(["discount", "horizon"], required=["utility"])
    data = top.section("data").expect([*_TABLES, "on_infeasible", *READING_KEYS])
    discount, horizon = markov.number("discount", 1, least=0), markov.number("horizon", 1, least=1)
    if discount > 1:
        markov.fault("discount", f"must be 1 or less, not {discount:g}.")
    if not horizon.is_integer():
        markov.fault("horizon", f"must be a whole number of decisions, not {horizon:g}.")
    parameters = read_parameters(top.section("parameters")).with_values(values, faults, freed)
    reader = Formulas(parameters, top.section("define"), _READS)
    spec = MarkovSpec(
        discount=discount,
        horizon=int(horizon) if "horizon" in markov else None,
        utility=reader.terms(markov, "utility", _READS),
        sources=read_sources(data, _TABLES),
        drop_infeasible=data.choice("on_infeasible", ("stop", "drop"), "stop") == "drop",
        parameters=parameters,
        reader=reader,
    )
    faults.raise_any()
    return spec
