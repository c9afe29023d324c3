"""The day-plan contract by brute force. It shares no code with logsum: formulas run as Python, plans are listed."""

import itertools
import math
from types import SimpleNamespace

import numpy as np


def minutes(text):
    hours, rest = text.split(":")
    return 60 * int(hours) + int(rest)


class Names(dict):
    """Evaluates definitions on demand, so that they see the variables of the formula that uses them."""

    def __missing__(self, name):
        if name not in self["_define"]:
            raise KeyError(name)
        return eval(self["_define"][name], {}, self)


class Oracle:
    """A plan is a tuple of trips (depart, origin, destination, mode, activity, arrive), with times in minutes."""

    def __init__(self, model, zones, skims, persons, values=None):
        self.model = model
        self.start, self.end = minutes(model["day"]["start"]), minutes(model["day"]["end"])
        self.step = model["day"]["step"]
        self.zones = {row["zone"]: SimpleNamespace(**row) for row in zones.to_dict("records")}
        self.skims = {(row["origin"], row["destination"]): row for row in skims.to_dict("records")}
        self.persons = {row["person"]: SimpleNamespace(**row) for row in persons.to_dict("records")}
        self.activities = {"home": {}} | model.get("activities", {})
        self.compiled = {}
        self.set_values(values or {})

    def set_values(self, values):
        self.names = {"_define": self.model.get("define", {}), "clock": minutes, "missing": lambda x: x != x}
        self.names |= {"exp": math.exp, "log": math.log, "sqrt": math.sqrt}
        for name, entry in self.model["parameters"].items():
            if isinstance(entry, dict) and "knots" in entry:
                knots = [minutes(knot) if isinstance(knot, str) else knot for knot in entry["knots"]]
                heights = [values.get(f"{name}[{k}]", v) for k, v in zip(entry["knots"], entry["value"], strict=True)]
                self.names[name] = lambda x, knots=knots, heights=heights: float(np.interp(x, knots, heights))
            else:
                self.names[name] = values.get(name, entry["value"] if isinstance(entry, dict) else entry)
        self.memo = {}

    def value(self, table, key, default, **variables):
        source = table.get(key, default)
        if not isinstance(source, str):
            return source
        if source not in self.compiled:
            self.compiled[source] = compile(source, key, "eval")
        return eval(self.compiled[source], {}, Names(self.names, **variables))

    def steps(self, duration):
        return max(1, math.floor(duration / self.step + 0.5))

    def zone(self, zone):
        return self.remembered(self.zone_with_columns, zone)

    def zone_with_columns(self, zone):
        return type("Zone", (int,), vars(self.zones[zone]))(zone)

    def trip(self, person, mode, origin, destination, t, purpose, tour):
        """Its arrival and utility, or None."""
        periods = sorted((minutes(begins), name) for name, begins in self.model.get("periods", {}).items())
        period = [name for begins, name in periods if begins <= t] or [name for _, name in periods] or [""]
        row = self.skims.get((origin, destination), dict.fromkeys(next(iter(self.skims.values())), math.nan))
        skim = SimpleNamespace(**{name: row.get(f"{name}__{period[-1]}", value) for name, value in row.items()})
        facts = {"person": self.persons[person], "skim": skim, "t": t, "tour": tour}
        facts |= {"origin": self.zone(origin), "destination": self.zone(destination)}
        table = self.model["modes"][mode]
        time = self.value(table, "time", None, **facts)
        if not (math.isfinite(time) and time > 0):
            return None
        facts |= {"time": time, "slack": self.steps(time) * self.step - time, "purpose": purpose}
        if not self.value(table, "available", 1, **facts):
            return None
        return t + self.steps(time) * self.step, self.value(table, "utility", 0, **facts)

    def stay(self, person, activity, zone, begin, end, tour, done):
        """Its utility, or None."""
        table, who = self.activities[activity], self.persons[person]
        at = who.home if activity == "home" else self.value(table, "at", zone, person=who)
        if at != zone:
            return None
        length = (end - begin) // self.step
        shortest, longest = (self.value(table, key, 0, person=who) for key in ("min_duration", "max_duration"))
        if length < self.steps(shortest) or ("max_duration" in table and length > self.steps(longest)):
            return None
        facts = {"person": who, "zone": self.zone(zone), "tour": tour}
        facts["done"] = SimpleNamespace(**{name: name in done for name in self.activities})
        midpoints = [begin + (i + 0.5) * self.step for i in range(length)]
        if not all(self.value(table, "available", 1, t=t, **facts) for t in midpoints):
            return None
        if not self.value(table, "can_start", 1, t=begin, **facts):
            return None
        utility = 0 if begin == self.start else self.value(table, "on_start", 0, t=begin, **facts)
        rates = (self.value(table, "per_minute", 0, t=t, duration=t - begin, **facts) for t in midpoints)
        return utility + self.step * sum(rates)

    def remembered(self, method, *args):
        if (key := (method.__name__, *args)) not in self.memo:
            self.memo[key] = method(*args)
        return self.memo[key]

    def counts_allowed(self, person, visits):
        who = self.persons[person]
        for name, table in self.activities.items():
            if visits.count(name) < self.value(table, "min_times", 0, person=who):
                return False
            if name in visits and visits.count(name) > self.value(table, "max_times", math.inf, person=who):
                return False
        return True

    def too_many(self, person, visits):
        most = self.value(self.activities[visits[-1]], "max_times", math.inf, person=self.persons[person])
        return visits.count(visits[-1]) > most

    def moves(self, person, from_home, zone, t, tour):
        """Each trip that can leave now, with its utility and its kind of tour."""
        found, modes = [], self.model["modes"]
        for mode, destination, purpose in itertools.product(modes, self.zones, self.activities):
            kind = tour if not from_home else mode if modes[mode].get("vehicle") else "none"
            binding = [name for name in (mode, kind) if modes.get(name, {}).get("vehicle") is True]
            if binding and mode != kind:
                continue
            trip = self.remembered(self.trip, person, mode, zone, destination, t, purpose, kind)
            if trip is not None and trip[0] < self.end:
                found.append(((t, zone, destination, mode, purpose, trip[0]), trip[1], kind))
        return found

    def plans(self, person):
        """Every feasible plan, with its utility."""
        found = {}

        def extend(trips, utility, activity, zone, begin, tour):
            visits = tuple(trip[4] for trip in trips)
            if visits and self.remembered(self.too_many, person, visits):
                return
            for end in range(begin + self.step, self.end + 1, self.step):
                stay = self.remembered(self.stay, person, activity, zone, begin, end, tour, frozenset(visits[:-1]))
                if stay is None:
                    continue
                if end == self.end and activity == "home" and self.remembered(self.counts_allowed, person, visits):
                    found[trips] = utility + stay
                if end + 2 * self.step > self.end:
                    continue
                for leg, gain, kind in self.remembered(self.moves, person, activity == "home", zone, end, tour):
                    extend((*trips, leg), utility + stay + gain, leg[4], leg[2], leg[5], kind)

        extend((), 0.0, "home", self.persons[person].home, self.start, "none")
        return found


def logsumexp(values):
    top = max(values)
    return top + math.log(math.fsum(math.exp(value - top) for value in values))
