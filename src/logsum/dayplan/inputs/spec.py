"""This module reads and checks a day-plan model file, without touching any data."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from logsum.core.arrays import Bools, Ints
from logsum.core.clock import format_clock
from logsum.core.datafiles import READING_KEYS, Source, read_sources
from logsum.core.errors import Faults, InputError, suggestion
from logsum.core.formula.kinds import Text, require_any, require_number
from logsum.core.formula.parse import Formulas
from logsum.core.formula.tree import (
    ONE,
    ZERO,
    Node,
    Term,
    apply,
    factors,
    join,
    parameters_in,
    substitute,
    variable,
    variables,
)
from logsum.core.limits import MOST_OPTIONS, MOST_STEPS
from logsum.core.mixture import Mixture, read_mixture, unobserved_names
from logsum.core.parameters import Parameters, read_parameters
from logsum.core.section import Section
from logsum.dayplan.inputs.day import Day
from logsum.dayplan.inputs.nests import Nests, read_nests
from logsum.dayplan.inputs.periods import read_periods

HOME = 0  # home's place among the activities
NO_VEHICLE = "none"
LIMITS = ("min_times", "max_times", "min_duration", "max_duration")

_TIME_READS = ("person.*", "skim.*", "origin", "destination", "origin.*", "destination.*", "t", "tour")
TRIP_READS = (*_TIME_READS, "time", "slack", "purpose", "previous")
_HOME_READS = ("person.*", "zone", "zone.*", "t", "done.*", "count.*")
_STAY_READS = (*_HOME_READS, "tour")
_VOCABULARY = tuple(dict.fromkeys((*TRIP_READS, *_STAY_READS, "duration")))
_TABLES = ("zones", "skims", "persons", "households", "trips")
_DERIVABLE = {"zones": ["zone.*"], "persons": ["person.*"], "trips": ["trip.*", "person.*"]}
_SETTINGS = (
    "weight",
    "cluster",
    "panel",
    "depart_unit",
    "depart_resolution",
    "depart_rounding",
    "max_shift",
    "on_infeasible",
)


@dataclass(frozen=True)
class Mode:
    name: str
    time: Node
    available: Node
    utility: tuple[Term, ...]
    vehicle: bool  # starting a tour with it names that tour
    binding: bool  # and it then serves the whole tour, and no other
    codes: tuple[Any, ...]

    @property
    def path_skims(self) -> list[str]:
        """The skims that `time` reads, unless it is 0 anyway where they all are."""
        skims = [name for name in variables(self.time) if name.startswith("skim.")]
        return [] if _vanishes(substitute(self.time, dict.fromkeys(skims, ZERO))) else skims

    def has_path(self, gapped: Collection[str]) -> Node:
        """Return the condition that a path exists. Two zones have none where every skim that `time` reads is 0.

        Many skims also leave their diagonal at 0. That means no path only in the `gapped` ones, which lack others too.
        """
        if not (skims := self.path_skims):
            return ONE
        some = [apply("or", apply("missing", variable(name)), apply("!=", variable(name), ZERO)) for name in skims]
        if not all(name in gapped for name in skims):
            some.append(apply("==", variable("origin"), variable("destination")))
        return join("or", some, ONE)


def _vanishes(node: Node) -> bool:
    return ZERO in factors(node)


@dataclass(frozen=True)
class Activity:
    name: str
    at: Node | None
    limits: Mapping[str, Node]  # those of LIMITS that the file gives
    available: Node
    can_start: Node
    on_start: tuple[Term, ...]
    per_minute: tuple[Term, ...]
    codes: tuple[Any, ...]
    # Utilities of what exists only where the file has the key.
    loop: tuple[Term, ...] | None = field(default=None, repr=False)
    starts_day: tuple[Term, ...] | None = field(default=None, repr=False)
    ends_day: tuple[Term, ...] | None = field(default=None, repr=False)

    def utilities(self) -> dict[str, tuple[Term, ...]]:
        """Return the utilities that the activity has, by their keys."""
        keys = "on_start", "per_minute", "loop", "starts_day", "ends_day"
        return {key: terms for key in keys if (terms := getattr(self, key)) is not None}


@dataclass(frozen=True)
class Tally:
    """This says what a run counts beside the logsums. With one, the sweep keeps each step's flows apart."""

    totals: Mapping[str, Node]  # trip formulas, which may read `mode`
    length: Node | None
    periods: Mapping[str, float]  # whose links are kept apart
    purposes: bool = False  # whether each purpose has links of its own too


@dataclass(frozen=True)
class Spec:
    """This holds a day-plan model file."""

    day: Day
    periods: Mapping[str, float]  # in the order of the clock
    sources: Mapping[str, Source]
    weight: str | None
    cluster: str | None
    depart_unit: str | None
    depart_resolution: float | None  # None where the file does not say
    rounded_down: bool
    max_shift: float
    drop_infeasible: bool
    parameters: Parameters
    modes: tuple[Mode, ...]
    activities: tuple[Activity, ...]
    reader: Formulas  # for further formulas in the file's own names
    nests: Nests | None
    loops: Mapping[str, Any]  # each activity's `loop` as it was written
    tally: Tally | None = None
    mixture: Mixture | None = None

    @property
    def stay_activities(self) -> Ints:
        """Return each stay type's activity. Each activity is a stay type, and so is a first stay with `starts_day`."""
        starters = [index for index, activity in enumerate(self.activities) if activity.starts_day is not None]
        return np.array([*range(len(self.activities)), *starters], np.int64)

    def utilities(self) -> dict[str, tuple[Term, ...]]:
        """Return every utility, by the key that it was written under."""
        of_stays = {
            f"activities.{a.name}.{key}": terms for a in self.activities for key, terms in a.utilities().items()
        }
        return {f"modes.{mode.name}.utility": mode.utility for mode in self.modes} | of_stays

    def nonlinear_parameters(self) -> list[str]:
        """List the parameters that a feature or a scale reads. Without any, utility is linear."""
        features = (term.feature for terms in self.utilities().values() for term in terms)
        return parameters_in(*features, *(self.nests.formulas().values() if self.nests else ()))

    def scales(self) -> list[tuple[str, Node, Node]]:
        """List each distinct scale of the nests: a label, the scale, and the one just above it."""
        if self.mixture:
            return self.mixture.scales(self)
        found: dict[tuple[str, Node, Node], list[str]] = {}
        for (index, _), activity in product(enumerate(self.modes), self.activities) if self.nests else ():
            assert self.nests is not None
            (lowest, middle, top), group = self.nests.scales(index, activity.name), self.nests.group_of(index)
            levels = [("mode", top, ONE), *([(group.name, middle, top)] if group else [])]
            if self.nests.destination and not activity.at:
                levels.append((f"destination, in {group.name}" if group else "destination", lowest, middle))
            for level in levels:
                found.setdefault(level, []).append(activity.name)
        labels = [label for label, _, _ in found]
        return [
            (label if labels.count(label) == 1 else f"{label}, for {', '.join(dict.fromkeys(purposes))}", scale, above)
            for (label, scale, above), purposes in found.items()
        ]

    @property
    def tours(self) -> list[str]:
        return [NO_VEHICLE, *(mode.name for mode in self.modes if mode.vehicle)]

    @property
    def tour_of_mode(self) -> Ints:
        return np.array([self.tours.index(mode.name) if mode.vehicle else 0 for mode in self.modes], np.int64)

    @property
    def modes_on_tours(self) -> Bools:
        """Flag, as [mode, tour], the modes that each kind of tour may use."""
        binding, own = np.array([mode.binding for mode in self.modes]), self.tour_of_mode
        free_tours = ~np.isin(np.arange(len(self.tours)), own[binding])
        return (own[:, None] == np.arange(len(self.tours))) | (~binding[:, None] & free_tours)

    @property
    def id_columns(self) -> list[str]:
        """List the columns of persons whose numbers are names."""
        panel = self.mixture.panel if self.mixture else None
        places = [activity.at.value for activity in self.activities if activity.at and activity.at.op == "variable"]
        return ["person", *(name.partition(".")[2] for name in places), *filter(None, [self.cluster, panel])]

    def describe(self) -> dict[str, Any]:
        day = self.day
        step = int(day.step) if day.step.is_integer() else day.step
        meaning = {"travel": "interpolated" if day.interpolated else "rounded", "loops": dict(self.loops)}
        return {"day": {"start": format_clock(day.start), "end": format_clock(day.end), "step": step} | meaning}

    def formulas(self) -> Iterator[tuple[str, Node]]:
        """Yield every expression of the model, with the key it was written under."""
        for mode in self.modes:
            yield f"modes.{mode.name}.time", mode.time
            yield f"modes.{mode.name}.available", mode.available
            yield from ((f"modes.{mode.name}.utility", term.feature) for term in mode.utility)
        for activity in self.activities:
            where = f"activities.{activity.name}"
            nodes = {"at": activity.at, "available": activity.available, "can_start": activity.can_start}
            yield from ((f"{where}.{key}", node) for key, node in (nodes | dict(activity.limits)).items() if node)
            yield from ((f"{where}.{key}", t.feature) for key, terms in activity.utilities().items() for t in terms)
        yield from self.nests.formulas().items() if self.nests else ()
        if self.tally:
            yield from ((f"total.{name}", node) for name, node in self.tally.totals.items())
            yield from [("length", self.tally.length)] if self.tally.length else []
        yield from self.mixture.formulas() if self.mixture else ()

    def check_kinds(self, columns: Mapping[str, Text], faults: Faults) -> None:
        """Refuse formulas that mix text and numbers. `columns` holds the variables that the data makes text."""
        purposes = [activity.name for activity in self.activities]
        texts = {"tour": Text("tour is text", self.tours), "purpose": Text("purpose is text", purposes), **columns}
        texts["previous"] = Text("previous is text", purposes)
        texts["mode"] = Text("mode is text", [mode.name for mode in self.modes])
        texts |= self.mixture.texts if self.mixture else {}

        def text_of(name: str) -> Text | None:
            return texts.get(name)

        for where, node in self.formulas():
            with faults.catch(where):
                (require_any if where.endswith(".at") else require_number)(node, text_of)


def read_spec(document: Mapping[str, Any], values: Mapping[str, object], freed: Collection[str]) -> Spec:
    """Check a parsed model file, with `values` in place of its own parameter values."""
    faults = Faults()
    top = Section(document, "", faults)
    top.expect(
        ["periods", "data", "parameters", "define", "activities", "nests", "classes", "random"],
        required=["day", "modes"],
    )
    day = _read_day(top)
    periods = read_periods(top.section("periods"), day, of_skims=True)
    data = top.section("data").expect([*_TABLES, *_SETTINGS, *READING_KEYS])
    parameters = read_parameters(top.section("parameters")).with_values(values, faults, freed)
    unobserved, panel = unobserved_names(top, _VOCABULARY), data.text("panel")
    formulas = Formulas(parameters, top.section("define"), _VOCABULARY, ["previous", "count"], unobserved)
    modes, activities = top.section("modes"), top.section("activities")
    if "modes" in top and not modes.content:
        top.fault("modes", "needs at least one mode, such as [modes.walk].")
    for table in (modes, activities):
        if len(table.content) > MOST_OPTIONS:
            raise InputError(f"{table.path}: there are {len(table.content):,}, and the most is {MOST_OPTIONS}.")
    spec = Spec(
        day=day,
        periods=periods,
        sources=read_sources(data, _TABLES, several=["skims"], joined=["households"], derivable=_DERIVABLE),
        weight=data.text("weight"),
        cluster=data.text("cluster") or panel,
        depart_unit=data.choice("depart_unit", ("hours", "minutes", "hhmm"), None),
        depart_resolution=data.number("depart_resolution", 0, least=0) if "depart_resolution" in data else None,
        rounded_down=data.choice("depart_rounding", ("nearest", "down"), "nearest") == "down",
        max_shift=data.number("max_shift", 60, least=0),
        drop_infeasible=data.choice("on_infeasible", ("stop", "drop"), "stop") == "drop",
        parameters=parameters,
        reader=formulas,
        mixture=read_mixture(top, formulas, panel),
        nests=read_nests(top.section("nests"), list(modes), formulas),
        loops={name: own.content["loop"] for name in activities if "loop" in (own := activities.section(name))},
        modes=tuple(_read_mode(name, modes.section(name), formulas) for name in modes),
        activities=(
            _read_home(activities.section("home"), formulas),
            *(_read_activity(name, activities.section(name), formulas) for name in activities if name != "home"),
        ),
    )
    if "depart_rounding" in data and "depart_resolution" not in data:
        data.fault("depart_rounding", "needs depart_resolution, the minutes to which departures were rounded.")
    _check_names(spec, faults)
    faults.raise_any()
    return spec


def _read_day(top: Section) -> Day:
    table = top.section("day").expect(["travel"], required=["start", "end", "step"] if "day" in top else [])
    start, end, step = table.clock("start"), table.clock("end"), table.number("step", math.nan)
    interpolated = table.choice("travel", ("interpolated", "rounded"), "interpolated") == "interpolated"
    if start is None or end is None or math.isnan(step):
        return Day(0.0, 1440.0, 60.0, interpolated)
    if step <= 0:
        table.fault("step", f"must be above 0, not {step:g}.")
    elif end <= start:
        table.fault("end", f'must be after the start. For the next morning, write "{format_clock(end + 1440)}".')
    elif (end - start) / step > MOST_STEPS:
        table.fault("step", f"gives more than {MOST_STEPS:,} steps a day.")
    elif not math.isclose((end - start) / step, round((end - start) / step)):
        table.fault("step", f"the day's {end - start:g} minutes are not a whole number of steps of {step:g}.")
    return Day(start, end, step, interpolated)


def _read_mode(name: str, table: Section, formulas: Formulas) -> Mode:
    table.expect(["available", "utility", "vehicle", "codes"], required=["time"])
    vehicle = table.content.get("vehicle", False)
    if not isinstance(vehicle, bool) and vehicle != "preferred":
        table.fault("vehicle", f'must be true, false or "preferred", not {vehicle!r}.')
    if name == NO_VEHICLE and vehicle:
        table.fault("vehicle", f'a vehicle cannot be called "{NO_VEHICLE}": that is the tour without one.')
    return Mode(
        name,
        time=formulas.value(table, "time", _TIME_READS) or ONE,
        available=formulas.value(table, "available", TRIP_READS) or ONE,
        utility=formulas.terms(table, "utility", TRIP_READS),
        vehicle=bool(vehicle),
        binding=vehicle is True,
        codes=table.values("codes"),
    )


def _read_home(table: Section, formulas: Formulas) -> Activity:
    table.expect(["per_minute", "on_start", "loop", "codes"])
    on_start, per_minute = (formulas.terms(table, key, _HOME_READS) for key in ("on_start", "per_minute"))
    loop = _optional(table, "loop", ["person.*"], formulas)
    return Activity("home", variable("person.home"), {}, ONE, ONE, on_start, per_minute, table.values("codes"), loop)


def _optional(table: Section, key: str, readable: Collection[str], formulas: Formulas) -> tuple[Term, ...] | None:
    return formulas.terms(table, key, readable) if key in table else None


def _read_activity(name: str, table: Section, formulas: Formulas) -> Activity:
    table.expect(
        ["at", *LIMITS, "available", "can_start", "on_start", "per_minute", "loop", "starts_day", "ends_day", "codes"]
    )
    if "loop" in table and "at" not in table:
        table.fault("loop", "is for home and for activities with `at`. Any other can already follow itself.")
    return Activity(
        name,
        at=formulas.value(table, "at", ["person.*"]),
        limits={key: node for key in LIMITS if (node := formulas.value(table, key, ["person.*"]))},
        available=formulas.value(table, "available", _STAY_READS) or ONE,
        can_start=formulas.value(table, "can_start", _STAY_READS) or ONE,
        on_start=formulas.terms(table, "on_start", _STAY_READS),
        per_minute=formulas.terms(table, "per_minute", (*_STAY_READS, "duration")),
        codes=table.values("codes"),
        loop=_optional(table, "loop", ["person.*"], formulas),
        starts_day=_optional(table, "starts_day", _STAY_READS, formulas),
        ends_day=_optional(table, "ends_day", _STAY_READS, formulas),
    )


def _check_names(spec: Spec, faults: Faults) -> None:
    for table, options in (("modes", spec.modes), ("activities", spec.activities)):
        owners: dict[object, str] = {option.name: option.name for option in options}
        for option in options:
            for code in option.codes:
                if (
                    owner := owners.setdefault(code if isinstance(code, str) else f"{code:g}", option.name)
                ) != option.name:
                    faults.add(f"{table}.{option.name}.codes: {code} already stands for {owner}.")
    for where, node in spec.formulas():
        check_variables(spec, where, node, faults)
    if spec.mixture:
        spec.mixture.check_names(spec.formulas(), faults)


def check_variables(spec: Spec, where: str, node: Node, faults: Faults) -> None:
    """Refuse variables that exist in the language, but not in this model."""
    away = {activity.name: activity for activity in spec.activities[1:]}
    for table, _, name in (name.partition(".") for name in variables(node)):
        if table in ("done", "count") and name not in away:
            faults.add(f"{where}: {table}.{name} must name an activity other than home.{suggestion(name, away)}")
        elif table == "count" and "max_times" not in away[name].limits:
            faults.add(f"{where}: count.{name} needs a max_times under [activities.{name}], so that counting ends.")
        elif table == "slack" and spec.day.interpolated:
            faults.add(
                f"{where}: slack is what rounding adds to a travel time, and times are interpolated. Remove it, or add "
                'travel = "rounded" under [day].'
            )
