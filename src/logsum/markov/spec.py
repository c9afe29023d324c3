"""This module reads and checks the file of a table model, without touching any data."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from logsum.core.datafiles import READING_KEYS, Source, read_sources
from logsum.core.errors import Faults
from logsum.core.formula.parse import Formulas
from logsum.core.formula.tree import ONE, ZERO, Node, Term, join, parameters_in, variables, whole
from logsum.core.mixture import Mixture, read_mixture, unobserved_names
from logsum.core.parameters import Parameters, read_parameters
from logsum.core.section import Section

_TERMINAL_READS = ("state", "state.*", "person.*")
_SCALE_READS = (*_TERMINAL_READS, "goal", "goal.*")
_CHOICE_READS = (*_SCALE_READS, "action", "choice.*", "period")
_OPTIONAL = ("goal", "period", "person")  # a parameter or a definition may take these names
_TABLES = ("choices", "transitions", "observations", "states", "persons")
_DERIVABLE = {"choices": ["choice.*"], "states": ["state.*"], "persons": ["person.*"], "observations": ["person.*"]}


class ActionNest(NamedTuple):
    """A nest holds actions that are close substitutes, and their scale relative to the state's."""

    name: str
    actions: tuple[Any, ...]
    scale: Node


@dataclass(frozen=True)
class MarkovSpec:
    """This holds what the model file says. Fixed parameters have become numbers in the formulas."""

    utility: tuple[Term, ...]
    available: Node
    discount: Node
    terminal: Node
    scale: Node
    nests: tuple[ActionNest, ...]
    ends: tuple[Any, ...]
    horizon: int | None
    stated_discount: float | str  # a number, or the formula as it was written
    runs_to_end: bool  # simulate = "to the end"
    sources: Mapping[str, Source]
    weight: str | None
    cluster: str | None
    drop_infeasible: bool
    parameters: Parameters
    reader: Formulas  # for further formulas in the file's own names
    totals: Mapping[str, Node] = field(default_factory=dict)  # formulas to sum over the expected choices
    mixture: Mixture | None = None

    @property
    def discounted(self) -> bool:
        return self.discount != ONE

    @property
    def scaled(self) -> bool:
        """Tell whether the state or some nest has a scale other than 1."""
        return self.scale != ONE or bool(self.nests)

    @property
    def shape_parameters(self) -> list[str]:
        """List the free parameters of the discount and the scales, for which 0 is no neutral value."""
        return parameters_in(self.discount, self.scale, *(nest.scale for nest in self.nests))

    @property
    def linear(self) -> bool:
        """Tell whether the model is a plain logit whose utility is linear in the free parameters."""
        return not (self.scaled or parameters_in(self.discount, self.terminal, *(t.feature for t in self.utility)))

    def describe(self) -> dict[str, Any]:
        return {"markov": {"discount": self.stated_discount, "horizon": self.horizon}}

    def formulas(self) -> Iterator[tuple[str, Node]]:
        """Yield every formula, with the key that it stands under."""
        yield from (("markov.utility", term.feature) for term in self.utility)
        yield from ((f"markov.{key}", getattr(self, key)) for key in ("available", "discount", "terminal", "scale"))
        yield from ((f"nests.{nest.name}.scale", nest.scale) for nest in self.nests)
        yield from ((f"total.{name}", node) for name, node in self.totals.items())
        yield from self.mixture.formulas() if self.mixture else ()

    def reads(self, table: str) -> bool:
        """Say whether some formula reads this variable, or a column of it."""
        return any(name.partition(".")[0] == table for name in variables(*(node for _, node in self.formulas())))

    def scales(self) -> list[tuple[str, Node, Node]]:
        """List each nest whose scale reads parameters alone, with that scale and the one above it."""
        if self.mixture:
            return self.mixture.scales(self)
        return [(nest.name, nest.scale, ONE) for nest in self.nests if not variables(nest.scale)]

    def with_totals(self, totals: Mapping[str, Any]) -> "MarkovSpec":
        """Return the model with these formulas of a choice to sum. Parameters in them are plain numbers."""
        table = Section(totals, "total", Faults())
        nodes = {name: self.reader.number(table, name, self.reader.vocabulary) for name in table}
        spec = replace(self, totals=nodes)
        _check_period(spec, table.faults)
        table.faults.raise_any()
        return spec


def read_markov_spec(document: Mapping[str, Any], values: Mapping[str, object], freed: Collection[str]) -> MarkovSpec:
    """Read a model file's content. `values` replace the parameters' own, and those in `freed` are free."""
    faults = Faults()
    top = Section(document, "", faults).expect(
        ["data", "parameters", "define", "nests", "classes", "random"], required=["markov"]
    )
    keys = ["available", "discount", "terminal", "scale", "ends", "horizon", "simulate"]
    markov = top.section("markov").expect(keys, required=["utility"])
    data = top.section("data").expect([*_TABLES, "weight", "cluster", "on_infeasible", *READING_KEYS])
    horizon = markov.number("horizon", 1, least=1)
    if not horizon.is_integer():
        markov.fault("horizon", f"must be a whole number of decisions, not {horizon:g}.")
    parameters = read_parameters(top.section("parameters")).with_values(values, faults, freed)
    reader = Formulas(parameters, top.section("define"), _CHOICE_READS, _OPTIONAL, unobserved_names(top, _CHOICE_READS))
    discount = _smooth(reader, markov, "discount", ["person.*"], ONE)
    if discount.op == "number" and not 0 <= discount.value <= 1:
        markov.fault(
            "discount", f"must be {'0 or more' if discount.value < 0 else '1 or less'}, not {discount.value:g}."
        )
    available = reader.value(markov, "available", _CHOICE_READS)
    spec = MarkovSpec(
        utility=reader.terms(markov, "utility", _CHOICE_READS),
        available=ONE if available is None else available,
        discount=discount,
        terminal=_smooth(reader, markov, "terminal", _TERMINAL_READS, ZERO),
        scale=_scale(reader, markov),
        nests=_read_nests(reader, top.section("nests")),
        ends=markov.values("ends"),
        horizon=int(horizon) if "horizon" in markov else None,
        stated_discount=discount.value if discount.op == "number" else str(markov.content["discount"]),
        runs_to_end=markov.choice("simulate", ("as observed", "to the end"), None) == "to the end",
        sources=read_sources(data, _TABLES, derivable=_DERIVABLE),
        weight=data.text("weight"),
        cluster=data.text("cluster"),
        drop_infeasible=data.choice("on_infeasible", ("stop", "drop"), "stop") == "drop",
        parameters=_bounding_discount(parameters, discount, markov),
        reader=reader,
        mixture=read_mixture(top, reader),
    )
    if spec.mixture:
        spec.mixture.check_names(spec.formulas(), faults)
    _check_period(spec, faults)
    faults.raise_any()
    return spec


def _smooth(reader: Formulas, table: Section, key: str, readable: Collection[str], default: Node) -> Node:
    """Read a formula that may hold parameters, as one tree."""
    known = len(table.faults.messages)
    terms = reader.terms(table, key, readable)
    return join("+", list(map(whole, terms)), ZERO) if key in table and len(table.faults.messages) == known else default


def _scale(reader: Formulas, table: Section) -> Node:
    scale = _smooth(reader, table, "scale", _SCALE_READS, ONE)
    if scale.op == "number" and not 0 < scale.value < float("inf"):
        table.fault("scale", f"must be above 0, not {scale.value:g}.")
    return scale


def _read_nests(reader: Formulas, table: Section) -> tuple[ActionNest, ...]:
    nests = []
    for name in table:
        entry = table.section(name).expect([], required=["actions", "scale"])
        if "actions" in entry and not entry.values("actions"):
            entry.fault("actions", "must name some actions.")
        nests.append(ActionNest(name, entry.values("actions"), _scale(reader, entry)))
    return tuple(nests)


def _bounding_discount(parameters: Parameters, discount: Node, markov: Section) -> Parameters:
    """Keep a parameter that is itself the discount from 0 to 1, so that an estimate can rest on either bound."""
    if discount.op != "parameter":
        return parameters
    own = parameters.by_name[discount.value]
    bounded = replace(own, lower=max(own.lower, 0.0), upper=min(own.upper, 1.0))
    if bounded.lower >= bounded.upper:
        markov.fault("discount", f"must be from 0 to 1, which the bounds of {own.name} do not allow.")
    return replace(parameters, by_name={**parameters.by_name, own.name: bounded})


def _check_period(spec: MarkovSpec, faults: Faults) -> None:
    for where, node in () if spec.horizon else spec.formulas():
        if "period" in variables(node):
            faults.add(f"{where}: reads period, so [markov] needs a horizon. Without one, every period is alike.")
