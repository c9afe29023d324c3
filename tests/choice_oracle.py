"""Days as a tree of choices, straight from their definition. Like `oracle`, it shares no code with logsum.

It covers loops, `previous` and `count`, interpolated times, nests, and days that start or end away from home.
A diary is (first activity, first zone, trips), and a trip is (depart, origin, destination, mode, activity).
"""

import itertools
import math
from collections import defaultdict
from types import SimpleNamespace

from oracle import Oracle, logsumexp, minutes


def soft(scale, values):
    values = [value for value in values if value > -math.inf]
    return scale * logsumexp([value / scale for value in values]) if values else -math.inf


def log(x):
    return math.log(x) if x > 0 else -math.inf


class ChoiceOracle(Oracle):
    """A stay is (activity, zone, begin, tour, the activities of earlier stays, sorted)."""

    def set_values(self, values):
        super().set_values(values)
        self.names["boxcox"] = lambda x, power: (x**power - 1) / power if power else math.log(x)

    def facts(self, person, zone, tour, earlier):
        counts = {name: earlier.count(name) for name in self.activities}
        done = SimpleNamespace(**{name: count > 0 for name, count in counts.items()})
        return {
            "person": self.persons[person],
            "zone": self.zone(zone),
            "tour": tour,
            "done": done,
            "count": SimpleNamespace(**counts),
        }

    def stay_utility(self, person, stay, end):
        activity, zone, begin, tour, earlier = stay
        table, who, facts = self.activities[activity], self.persons[person], self.facts(person, zone, tour, earlier)
        first, last, length = begin == self.start, end == self.end, (end - begin) // self.step
        if zone != (who.home if activity == "home" else self.value(table, "at", zone, person=who)):
            return -math.inf
        shortest, longest = (
            self.steps(self.value(table, key, 0, person=who)) for key in ("min_duration", "max_duration")
        )
        midpoints = [begin + (i + 0.5) * self.step for i in range(length)]
        away = activity != "home"
        if (
            (length < shortest and not (first or last))
            or ("max_duration" in table and length > longest)
            or earlier.count(activity) >= self.value(table, "max_times", math.inf, person=who)
            or (last and not self.counts_allowed(person, [*earlier, activity]))
            or (away and ((first and (last or "starts_day" not in table)) or (last and "ends_day" not in table)))
            or not all(self.value(table, "available", 1, t=t, **facts) for t in midpoints)
            or not (first or self.value(table, "can_start", 1, t=begin, **facts))
        ):
            return -math.inf
        utility = self.value(table, "starts_day" if first else "on_start", 0, t=begin, **facts)
        utility += self.value(table, "ends_day", 0, t=end, **facts) if last else 0
        return utility + self.step * sum(
            self.value(table, "per_minute", 0, t=t, duration=t - begin, **facts) for t in midpoints
        )

    def ends(self, person, stay):
        """The value of ending a stay at each time."""
        activity, zone, begin, tour, earlier = stay
        left = (
            activity,
            zone,
            None if activity == "home" or begin == self.start else tour,
            tuple(sorted((*earlier, activity))),
        )
        found = {}
        for end in range(begin + self.step, self.end + 1, self.step):
            if (utility := self.stay_utility(person, stay, end)) > -math.inf:
                found[end, left] = utility + (
                    0 if end == self.end else self.remembered(self.leaving, person, end, left)[0]
                )
        return found

    def arrival(self, person, stay):
        return soft(1, self.remembered(self.ends, person, stay).values())

    def trip_facts(self, person, mode, origin, destination, t, tour, previous, purpose):
        """Its time and utility, or None."""
        periods = sorted((minutes(begins), name) for name, begins in self.model.get("periods", {}).items())
        period = [name for begins, name in periods if begins <= t] or [name for _, name in periods] or [""]
        row, table = self.skims[origin, destination], self.model["modes"][mode]
        skim = {name: row.get(f"{name}__{period[-1]}", value) for name, value in row.items()}
        facts = {"person": self.persons[person], "skim": SimpleNamespace(**skim), "t": t, "tour": tour}
        facts |= {"origin": self.zone(origin), "destination": self.zone(destination)}
        time = self.value(table, "time", None, **facts)
        read = [name for name in skim if f"skim.{name}" in str(table["time"])]
        if not (math.isfinite(time) and time > 0):
            return None
        if read and not any(skim[name] for name in read):
            between = [own for (one, other), own in self.skims.items() if one != other]
            if origin != destination or all(any(own[name] == 0 for own in between) for name in read):
                return None
        facts |= {"time": time, "purpose": purpose, "previous": previous}
        stays = self.activities[purpose]
        is_loop = purpose == previous and (purpose == "home" or "at" in stays)
        if (is_loop and "loop" not in stays) or not self.value(table, "available", 1, **facts):
            return None
        return time, self.value(table, "utility", 0, **facts) + (
            self.value(stays, "loop", 0, **facts) if is_loop else 0
        )

    def marks(self, time):
        """Each length of a trip, in steps, with its weight."""
        if self.model["day"].get("travel") == "rounded":
            return [(self.steps(time), 1.0)]
        lower, late = divmod(4 * time / self.step, 1)
        return [(lower / 4, 1 - late), ((lower + 1) / 4, late)]

    def leaving(self, person, t, left):
        """The value of leaving, and the probability of each trip with the stay that it leads to."""
        previous, origin, tour, earlier = left
        modes, nests, by_purpose = self.model["modes"], self.model.get("nests", {}), {}
        for purpose in self.activities:
            top, groups = self.value(nests, "mode", 1, purpose=purpose), defaultdict(list)
            for mode in modes:
                kind = tour or (mode if modes[mode].get("vehicle") else "none")
                if mode != kind and any(modes.get(name, {}).get("vehicle") is True for name in (mode, kind)):
                    continue
                group = next(
                    (name for name, own in nests.items() if isinstance(own, dict) and mode in own["modes"]), None
                )
                middle = self.value(nests[group], "scale", 1, purpose=purpose) if group else top
                low, options = self.value(nests, "destination", middle, purpose=purpose), []
                for destination in self.zones:
                    trip = self.remembered(
                        self.trip_facts, person, mode, origin, destination, t, kind, previous, purpose
                    )
                    for length, weight in self.marks(trip[0]) if trip else ():
                        whole, late = divmod(length, 1)
                        begins = (t + self.step * int(whole), 1 - late), (t + self.step * int(whole + 1), late)
                        stays = [
                            ((purpose, destination, at, kind, earlier), share) for at, share in begins if at < self.end
                        ]
                        steps = [
                            (log(share) + self.arrival(person, stay), {(mode, stay): 1.0}) for stay, share in stays
                        ]
                        value, chances = choice(1, steps)
                        options.append((trip[1] + value + low * log(weight), chances))
                groups[group or mode, middle].append(choice(low, options))
            by_purpose[purpose] = choice(top, [choice(middle, members) for (_, middle), members in groups.items()])
        return choice(1, by_purpose.values())

    def first_stays(self, person):
        stays = [
            (activity, zone, self.start, "none", ())
            for activity, zone in itertools.product(self.activities, self.zones)
        ]
        return choice(1, [(self.arrival(person, stay), {stay: 1.0}) for stay in stays])

    def onward(self, person, stay):
        """Each next trip, or None for the day's end, with the stay after it and its probability."""
        for (end, left), value in self.remembered(self.ends, person, stay).items():
            chance = math.exp(value - self.arrival(person, stay))
            if end == self.end:
                yield None, None, chance
            elif chance:
                for (mode, then), share in self.remembered(self.leaving, person, end, left)[1].items():
                    yield (end, stay[1], then[1], mode, then[0]), then, chance * share

    def diaries(self, person):
        """Every diary, with its probability."""
        found = defaultdict(float)

        def extend(first, trips, stay, chance):
            for trip, then, share in self.onward(person, stay):
                if trip is None:
                    found[(*first, trips)] += chance * share
                else:
                    extend(first, (*trips, trip), then, chance * share)

        for stay, chance in self.first_stays(person)[1].items():
            extend(stay[:2], (), stay, chance)
        return dict(found)

    def draw(self, person, rng):
        """A diary in which every option has the same chance, with its probability under the model."""
        firsts = self.first_stays(person)[1]
        stay = rng.choice(list(firsts))
        first, trips, reached = stay[:2], [], {stay: firsts[stay]}
        while True:
            options = [
                (trip, then, chance * share)
                for own, chance in reached.items()
                for trip, then, share in self.onward(person, own)
            ]
            trip, reached = rng.choice(options)[0], defaultdict(float)
            for other, then, chance in options:
                if other == trip:
                    reached[then] += chance
            if trip is None:
                return (*first, tuple(trips)), reached[None]
            trips.append(trip)


def choice(scale, options):
    """The value of a logit choice among (value, probabilities of outcomes), and the outcomes' probabilities."""
    options = [option for option in options if option[0] > -math.inf]
    whole, chances = soft(scale, [value for value, _ in options]), defaultdict(float)
    for value, outcomes in options:
        for outcome, chance in outcomes.items():
            chances[outcome] += math.exp((value - whole) / scale) * chance
    return whole, chances
