"""This module finds the lines of a model file that would admit infeasible days, and counts the days that they admit.

A day's cause is only the first rule that it breaks. So every count comes from matching the infeasible days again,
under the changed rules. Each line only loosens a rule, so the days that were kept need no second look.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Ints
from logsum.core.causes import Causes
from logsum.core.errors import InputError
from logsum.core.formula.tree import ONE, Node, conjuncts, join, walk
from logsum.dayplan.diaries.feasibility import NO_PLAN
from logsum.dayplan.diaries.matching import Reading, match_diaries, persons_who_fit
from logsum.dayplan.diaries.reading import ZONE_FIELDS, Diaries, Reports, Survey, order_diaries, stray_kind
from logsum.dayplan.diaries.unfolding import kind_of
from logsum.dayplan.inputs.region import Limits, Region
from logsum.dayplan.inputs.spec import HOME, Activity
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.io.ids import Lookup, canonical

_MOST_ROUNDS = 8  # of finding the causes that hide behind others
_MOST_KINDS = 20  # get lines in one round; a column of wrong codes can make thousands
_MOST_ZONE_PAIRS = 2e6  # to try for trips that would have no known end
_ADVICE = {
    "loop": "A parameter in place of 0 keeps loops as rare as they are.",
    "starts_day": "A parameter in place of 0 keeps such days as rare as they are.",
    "ends_day": "A parameter in place of 0 keeps such days as rare as they are.",
    "vehicle": "A term in tour then makes people keep to their vehicle.",
    "available": "Move the condition into the utility, with a parameter.",
    "can_start": "Move the condition into on_start, with a parameter.",
    "max_shift": "Check the travel times and the day's start and end first.",
    "missing": "The value then counts as unknown. If it stands for something that the model has, say that instead.",
    "derive": "Any other activity without at would do as well.",
}
_CONDITIONS = "available", "can_start"
_FIELDS: Mapping[str, Mapping[str, Any]] = {  # what a line makes of a mode or an activity
    **{key: {key: ()} for key in ("loop", "starts_day", "ends_day")},
    "vehicle": {"binding": False},
}
_NO_LINE = "No line admits these. Mend the cells, or empty those that are in doubt."


class Line(NamedTuple):
    """This is one line of a model file."""

    table: tuple[str, ...]
    key: str
    value: Any
    recodes: tuple[int, ...] = ()  # for a derived activity column, the activities that it keeps to their own zones
    guards: tuple[Node, ...] = ()  # for a condition, the parts of it that stay

    @property
    def heading(self) -> str:
        return f"[{'.'.join(name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _toml(name) for name in self.table)}]"

    def __str__(self) -> str:
        return f"{self.key} = {_toml(self.value)}"


class Remedies(NamedTuple):
    """This lists what would keep more days."""

    table: pd.DataFrame  # cause, days, lines, admits, advice
    toml: str  # all the lines
    admitted: int  # by all of them together


def find_remedies(region: Region, survey: Survey, causes: Causes) -> Remedies:
    """Return, for each kind of cause, the lines that would lift it and the days that those alone would admit."""
    dropped, by_kind = np.array(sorted(causes.found), np.int64), _by_kind(causes)
    days = {kind: len(persons) for kind, persons in by_kind.items()}
    trial = _Trial(region, survey.reports.take(np.isin(survey.reports.rows.person, dropped)))
    lines: dict[str, list[Line]] = {kind: [] for kind in by_kind}
    taken: list[Line] = []
    left, diaries = dropped, survey.take(np.isin(survey.person, dropped))
    for _ in range(_MOST_ROUNDS):
        offered = {kind: trial.lines_for(kind, diaries, by_kind[kind]) for kind in list(by_kind)[:_MOST_KINDS]}
        usable = trial.usable(taken, [line for own in offered.values() for line in own])
        new = {
            kind: [line for line in map(usable, own) if line and line not in lines.get(kind, [])]
            for kind, own in offered.items()
        }
        more = [*taken, *(line for own in new.values() for line in own)]
        if len(more) == len(taken) or (outcome := trial.match(more, left)) is None:
            break
        lines |= {kind: [*lines.get(kind, []), *own] for kind, own in new.items() if own}
        taken, (diaries, still) = more, outcome
        left, by_kind = np.array(sorted(still.found), np.int64), _by_kind(still)

    rows = []
    for kind, own in lines.items():
        alone = trial.match(own, dropped) if own else None
        admits = len(dropped) - len(alone[1].found) if alone else 0
        advice = [_ADVICE.get(line.table[1] if len(line.table) == 3 else line.key, "") for line in own]
        written = "\n".join(f"{line.heading} {line}" for line in trial.merged(own))
        rows.append((kind, days.get(kind, 0), written, admits, next(iter(advice), _NO_LINE)))
    tables = defaultdict(list)
    for line in trial.merged(taken):
        tables[line.heading].append(f"{line}\n")
    toml = "\n".join(f"{heading}\n{''.join(own)}" for heading, own in tables.items())
    table = pd.DataFrame(rows, columns=["cause", "days", "lines", "admits", "advice"])
    return Remedies(table, toml, len(dropped) - len(left))


def _by_kind(causes: Causes) -> dict[str, Ints]:
    """Return the persons with each kind of cause, the commonest first."""
    found = defaultdict(list)
    for person, (kind, _) in sorted(causes.found.items()):
        found[kind].append(person)
    return {kind: np.array(found[kind]) for kind in sorted(found, key=lambda kind: -len(found[kind]))}


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number


def _formula(node: Node, bracket: bool = False) -> str:
    """Write a condition as a model file would."""
    if not node.args:
        return node.value if node.op == "variable" else repr(_plain(node.value) if node.op == "number" else node.value)
    if node.op.isalpha() and node.op not in ("and", "or", "not", "if"):
        return f"{node.op}({', '.join(map(_formula, node.args))})"
    layout = {"not": "not {0}", "if": "{1} if {0} else {2}"}.get(node.op, f"{{0}} {node.op} {{1}}")
    text = layout.format(*(_formula(arg, True) for arg in node.args))
    return f"({text})" if bracket else text


class _Trial:
    """This holds the infeasible days, ready to be matched under other lines."""

    def __init__(self, region: Region, reports: Reports) -> None:
        self.region, self.spec, self.reports = region, region.spec, reports
        free = [index for index, activity in enumerate(self.spec.activities) if not activity.at]
        self.anywhere = free[-1] if free else None  # the activity offered for a stay that fits no other
        self.strays: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))  # by kind and column
        for column, cells in reports.strays.items():
            for cell in pd.unique(cells[~pd.isna(cells)]):
                self.strays[stray_kind(column, cell)][column].append(cell)

    def lines_for(self, kind: str, diaries: Diaries, persons: Ints) -> list[Line]:
        """Return the lines that would lift this kind of cause from these persons."""
        own = diaries.take(np.isin(diaries.person, persons))
        return [*self._of_data(kind), *self._of_modes(kind), *self._of_activities(kind, own, persons)]

    def _of_data(self, kind: str) -> Iterator[Line]:
        if kind in map(kind_of, ("in day", "overlap", "arrives")):
            yield Line(("data",), "max_shift", _plain(max(2 * self.spec.max_shift, 60)))
        columns, rows = self.strays.get(kind, {}), self.reports.rows
        nowhere = np.count_nonzero((rows.origin < 0) & (rows.destination < 0))
        if columns.keys() & ZONE_FIELDS and nowhere * len(self.region.zone_ids) ** 2 > _MOST_ZONE_PAIRS:
            return
        for column, cells in columns.items():
            markers = [int(own) if re.fullmatch(r"-?[0-9]{1,15}", own) else own for own in map(canonical, cells)]
            yield Line(("data", "missing", "trips"), column, markers)

    def _of_modes(self, kind: str) -> Iterator[Line]:
        for mode in self.spec.modes:
            vehicle = [kind_of("keeps vehicle", name) for name in (mode.name, "another mode")]
            if mode.binding and kind in (*vehicle, kind_of("has vehicle", mode.name)):
                yield Line(("modes", mode.name), "vehicle", "preferred")
            if mode.available != ONE and kind == kind_of("mode", mode.name):
                yield Line(("modes", mode.name), "available", True)

    def _of_activities(self, kind: str, own: Diaries, persons: Ints) -> Iterator[Line]:
        limits, day = self.region.limits, self.spec.day
        firsts = self._stays(own.take(own.is_first), "before", "origin") if kind == kind_of("start") else ()
        lasts = self._stays(own.take(own.is_last), "activity", "destination") if kind == kind_of("end") else ()
        for index, activity in enumerate(self.spec.activities):
            line = partial(Line, ("activities", activity.name))
            rules = "loop", "open", "can_start", "min_times", "max_times", "min_duration", "max_duration"
            broken = next((rule for rule in rules if kind == kind_of(rule, activity.name)), None)
            if index in firsts and activity.starts_day is None:
                yield line("starts_day", 0)
            if index in lasts and activity.ends_day is None:
                yield line("ends_day", 0)
            if kind == NO_PLAN and limits.min_times[index, persons].any():
                yield line("min_times", 0)
            if broken in ("loop", "min_times", "min_duration"):
                yield line(broken, 0)
            elif broken == "can_start" or (broken == "open" and activity.available != ONE):
                yield line(broken.replace("open", "available"), True)
            elif broken == "max_duration" and broken in activity.limits:
                yield line(broken, _plain(day.end - day.start))
            elif broken == "max_times":
                stays = np.bincount(own.person, (own.activity == index) * 1 + (own.is_first & (own.before == index)))
                yield line(broken, int(max(stays.max(), limits.max_times[index, limits.place[index] >= 0].max())))
            elif kind in (kind_of("place", activity.name), kind_of("has place", activity.name)):
                yield from self._recoding([index]) if index != HOME else ()

    def _stays(self, trips: Diaries, activity: str, zone: str) -> set[int]:
        """Return the activities away from home in which days start or end. An unknown one goes by its zone."""
        said, places = getattr(trips, activity), self.region.limits.place[:, trips.person]
        for index, own in enumerate(self.spec.activities):
            if own.at and index != HOME:
                there = (places[index] >= 0) & (places[index] == getattr(trips, zone))
                said = np.where((said < 0) & there, index, said)
        return set(np.where(said < 0, self.anywhere or HOME, said).tolist()) - {HOME}

    def _recoding(self, anchored: list[int]) -> Iterator[Line]:
        """Yield the line that makes a stay outside the person's own zone for it another activity."""
        activities = self.spec.activities
        numbered = any(not isinstance(code, str) for activity in activities for code in activity.codes)

        def cells(activity: Activity) -> list[Any]:
            return [own for own in (activity.name, *activity.codes) if isinstance(own, str) != numbered]

        if self.anywhere is None or not cells(activities[self.anywhere]):
            return
        old, tests = "inherited" if "activity" in self.spec.sources["trips"].derive else "activity", []
        for activity in (activities[index] for index in anchored):
            if not (activity.at and activity.at.op == "variable" and cells(activity)):
                return
            named, at = " or ".join(f"{old} == {cell!r}" for cell in cells(activity)), activity.at.value
            tests.append(f"({named}) and (missing({at}) or not missing(destination) and destination != {at})")
        formula = f"{cells(activities[self.anywhere])[0]!r} if not missing({old}) and ({' or '.join(tests)}) else {old}"
        yield Line(("data", "derive", "trips"), "activity", formula, tuple(anchored))

    def usable(self, taken: list[Line], offered: list[Line]) -> Callable[[Line], Line | None]:
        """Return what each offered line must become, if anything, for the model to stay one that can be solved.

        A rule may be what keeps a utility defined, as `zone.shops > 0` does for `log(zone.shops)`.
        """
        if all(line in taken for line in offered) or self._can_solve([*taken, *offered]):
            return lambda line: line
        found: list[Line | None] = []
        for line in offered:
            others = [*taken, *filter(None, found)]
            found.append(line if self._can_solve([*others, line]) else self._guarded(others, line))
        return lambda line: found[offered.index(line)]

    def _guarded(self, others: list[Line], line: Line) -> Line | None:
        """Return the line that lifts as many parts of a condition as can go."""
        if line.key not in _CONDITIONS:
            return None
        group, name = line.table
        parts = conjuncts(getattr(next(own for own in getattr(self.spec, group) if own.name == name), line.key))
        kept = tuple(parts)
        for part in parts:
            fewer = tuple(own for own in kept if own != part)
            kept = fewer if self._can_solve([*others, line._replace(guards=fewer)]) else kept
        if len(kept) == len(parts) or any(own.op == "curve" for part in kept for own in walk(part)):
            return None
        return line._replace(value=_formula(join("and", kept, ONE)), guards=kept)

    def _can_solve(self, lines: list[Line]) -> bool:
        of_model = [line for line in self.merged(lines) if line.table[0] != "data"]
        try:
            if of_model:
                DayPlanModel(reduce(self._applied, of_model, (self.region, self.reports))[0])
        except InputError:
            return False
        return True

    def merged(self, lines: Iterable[Line]) -> list[Line]:
        """Return one line for each key, which does what all the given ones do."""
        by_key: dict[tuple[Any, ...], list[Line]] = defaultdict(list)
        for line in lines:
            by_key[line.table, line.key].append(line)
        found: list[Line] = []
        for (table, key), own in by_key.items():
            if own[0].recodes:
                found += self._recoding(sorted({index for line in own for index in line.recodes}))
            elif isinstance(own[0].value, list):
                markers = [*self.spec.sources["trips"].missing.get(key, ()), *(v for line in own for v in line.value)]
                found.append(Line(table, key, list(dict.fromkeys(markers))))
            elif key in _CONDITIONS:
                found.append(own[-1])
            else:
                found.append(max(own, key=lambda line: line.value))
        return found

    def match(self, lines: Iterable[Line], persons: Ints) -> tuple[Diaries, Causes] | None:
        """Match these persons' days under the lines. Return None if the lines put the model past a limit."""
        start = self.region, self.reports.take(np.isin(self.reports.rows.person, persons))
        region, reports = reduce(self._applied, self.merged(lines), start)
        reading = Reading(region.spec.max_shift, region.spec.depart_resolution or 0)
        causes = Causes(len(region.person_ids))
        try:
            diaries = order_diaries(region, reports, causes, lambda some: persons_who_fit(region, some, reading))
            if len(known := persons[~causes.infeasible[persons]]):
                match_diaries(region, diaries.take(~causes.infeasible[diaries.person]), known, reading, causes)
        except InputError:
            return None
        return diaries, causes

    def _applied(self, inputs: tuple[Region, Reports], line: Line) -> tuple[Region, Reports]:
        """Return what reading the model and its tables with this line would give."""
        region, reports = inputs
        if line.table == ("data",):
            return replace(region, spec=replace(region.spec, max_shift=line.value)), reports
        if line.recodes:
            rows = reports.rows
            place = region.limits.place[rows.activity, rows.person]
            astray = (place < 0) | (rows.destination >= 0) & (rows.destination != place)
            activity = np.where(np.isin(rows.activity, line.recodes) & astray, self.anywhere or HOME, rows.activity)
            return region, replace(reports, rows=replace(rows, activity=activity))
        if line.table[0] == "data":
            cells = reports.strays[line.key]
            unmarked = np.where(Lookup(line.value).find(pd.Series(cells)) < 0, cells, np.nan)
            return region, replace(reports, strays={**reports.strays, line.key: unmarked})
        group, name = line.table
        options = list(getattr(region.spec, group))
        index = [option.name for option in options].index(name)
        if line.key in (*_FIELDS, *_CONDITIONS):
            fields = _FIELDS.get(line.key) or {line.key: join("and", line.guards, ONE)}
            options[index] = replace(options[index], **fields)
            changed: dict[str, Any] = {group: tuple(options)}
            return replace(region, spec=replace(region.spec, **changed)), reports
        limits = Limits(**{name: own.copy() for name, own in vars(region.limits).items()})
        value = region.spec.day.to_steps(np.array([line.value])) if "duration" in line.key else line.value
        getattr(limits, line.key.replace("duration", "steps"))[index] = value
        return replace(region, limits=limits), reports
