"""Seeded small models that between them use every part of the model file."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import pandas as pd
from oracle import Oracle

TRIP_TERMS = [
    "1", "time / 30", "slack / 30", "skim.km", "skim.km / person.income", "person.age > 40", "peak",
    "peak * destination.size", "purpose == 'work'", "skim.km * (purpose in ('shop', 'home'))", "origin == destination",
    "sqrt(origin.size + 1) + person.income", "(destination == person.home) - t / 600", "skim.fare // 2 % 3",
    "person.sex == 'F'", "min(time, 45, skim.km * 20) / 30", "tour == 'car'",
    "skim.km * (tour == 'none')",
]  # fmt: skip
TRIP_CONDITIONS = [
    "person.cars > 0", "time < 80 and person.age < 60", "t % 60 == 0", "purpose != 'visit' or origin != destination",
    "skim.km < 2 + person.income", "not (peak and destination.size > 2)", "purpose not in ('shop',)",
    "tour != 'car' or t > 500",
]  # fmt: skip
TRIP_TIMES = [
    "skim.time",
    "skim.km * 12",
    "skim.km * (8 + person.age / 8)",
    "skim.time + 20 * peak",
    "25",
    "20 + 30 * (tour == 'none')",
]
HOME_TERMS = ["1", "done.work", "person.income", "zone.size", "abs(t - person.start) / 100", "(t - 500) ** 2 / 1e4"]
STAY_TERMS = [
    *HOME_TERMS, "tour == 'car'", "done.shop * zone.size", "zone == person.home", "exp(-zone.size * person.income)",
    "(tour != 'none') * (t > clock('09:00')) * zone.size * (person.age > 40)", "log(zone.size + 1) if peak else -0.5",
]  # fmt: skip
DURATION_TERMS = [
    "duration / 60",
    "(duration > 40) * zone.size",
    "duration * t / 3e4",
    "min(duration, person.age) / 50",
]
STAY_CONDITIONS = [
    "zone.size > 0", "zone.opens <= t < zone.opens + 150", "not done.work", "tour != 'bike'", "t >= person.start - 60",
    "zone != person.home or person.age > 40", "done.shop or t < clock('10:00')",
]  # fmt: skip


@dataclass
class Case:
    model: dict
    tables: dict

    def oracle(self, values=None):
        return Oracle(self.model, **self.tables, values=values)


def random_case(seed, steps=8, persons=5):
    rng = random.Random(seed)
    parameters = {
        "held": {"value": 0.7, "fixed": True},
        "by_clock": {"knots": ["07:30", "09:00", "10:15"], "value": [0.01, -0.02, 0.015], "fixed": ["09:00"]},
        "by_length": {"knots": [0, 50, 100], "value": [0.02, 0.0, -0.01]},
    }

    def formula(options, scale=1.0, most=3):
        terms = []
        for feature in rng.sample(options, rng.randint(1, most)):
            name = f"b{rng.randrange(8)}"
            parameters.setdefault(name, round(rng.uniform(-0.8, 0.5), 2))
            shape = rng.choice(["{} * ({})", "({1}) * {0} * held", "-{} * ({}) / 2", "({} - held ** 2) * ({})"])
            terms.append(shape.format(name, feature))
        return f"{scale} * ({' + '.join(terms)})"

    def sometimes(chance, **entries):
        return {key: value for key, value in entries.items() if rng.random() < chance}

    def mode(vehicle):
        optional = sometimes(0.5, available=rng.choice(TRIP_CONDITIONS))
        return {"time": rng.choice(TRIP_TIMES), "utility": formula(TRIP_TERMS), "vehicle": vehicle} | optional

    def activity():
        rate = rng.choice([formula(STAY_TERMS, 0.02), formula(DURATION_TERMS, 0.02, 2), "by_length(duration)"])
        return (
            {"on_start": formula(STAY_TERMS), "per_minute": f"{rate} + {formula(STAY_TERMS, 0.01, 1)}"}
            | sometimes(0.35, available=rng.choice(STAY_CONDITIONS), can_start=rng.choice(STAY_CONDITIONS))
            | sometimes(
                0.25, min_duration=rng.choice([45, "person.age"]), max_duration=rng.choice([70, "person.age * 2"])
            )
            | sometimes(0.4, max_times=rng.choice([1, 2, "person.cars"]))
        )

    model = {
        "day": {"start": "07:00", "end": f"{7 + steps // 2}:{30 * (steps % 2):02}", "step": 30, "travel": "rounded"},
        "periods": {"MD": "09:10", "AM": "08:00"},
        "data": {"on_infeasible": "drop"},
        "parameters": parameters,
        "define": {"peak": "clock('08:00') <= t < clock('09:30')"},
        "modes": {"car": mode(rng.choice([True, "preferred"])), "bus": mode(False)}
        | sometimes(0.5, bike=mode(True), walk=mode(False)),
        "activities": {
            "shop": activity() | sometimes(0.15, min_times="person.age > 50"),
            "home": {"per_minute": f"by_clock(t) + {formula(HOME_TERMS, 0.01)}", "on_start": formula(HOME_TERMS)},
            "work": activity() | {"at": "person.work_zone"} | sometimes(0.6, min_times="person.worker", max_times=1),
            "visit": activity() | sometimes(0.5, at="person.home if person.age > 40 else 30"),
        },
    }
    model["modes"].setdefault("bike", {"time": 30, "available": False, "vehicle": True})
    for name, table in model["activities"].items():
        table |= {"loop": 0} if name == "home" or "at" in table else {}
    ids = [30, 10, 20]
    zones = pd.DataFrame({"zone": ids, "size": rng.sample([0, 1, 3.5], 3), "opens": rng.choices([450, 480, 545], k=3)})
    skims = pd.DataFrame(
        {
            "origin": origin, "destination": destination, "km": rng.uniform(0.5, 5), "fare": rng.randrange(9),
            "time": rng.choice([10, 20, 45, 50, 70, 0, np.nan, 999999]), "time__AM": rng.choice([15, 44, 46, 75]),
        }
        for origin, destination in itertools.product(ids, ids)
    )  # fmt: skip
    people = pd.DataFrame(
        {
            "person": 100 + index, "home": rng.choice(ids), "cars": rng.randrange(3), "age": rng.choice([25, 45, 65]),
            "income": rng.choice([0.8, 1.7]), "sex": rng.choice("FM"), "start": rng.choice([480, 520]),
            "work_zone": (zone := rng.choice([*ids, np.nan])), "worker": int(zone == zone),
        }
        for index in range(persons)
    )  # fmt: skip
    return Case(model, {"zones": zones, "skims": skims, "persons": people})


def diaries(plans):
    """A trips table from {person: plan}."""
    rows = [(who, f"{t // 60}:{t % 60:02}", *rest) for who, plan in plans.items() for t, *rest, _ in plan]
    return pd.DataFrame(rows, columns=["person", "depart", "origin", "destination", "mode", "activity"])


CURVED_TRIP_TERMS = [
    "c0 * boxcox(time / 30, c1)", "c0 / person.income ** c1 * (skim.km + c2 * skim.fare)", "-exp(c2) * (t / 600)",
    "c2 * sqrt(skim.km * person.income + c1 ** 2)", "c0 * (previous == 'work')", "c2 * skim.km * (previous == purpose)",
]  # fmt: skip
CURVED_STAY_TERMS = [
    "c0 * log(1 + zone.size + exp(c2) * (zone.opens > 460))", "c0 * c1 * person.income", "max(c2, zone.size - 2) / 3",
    "c2 * count.shop", "by_length(50 * c1 + zone.size) * 9",
]  # fmt: skip


def richer_case(seed, nested, **sizes):
    """A random model with loops, memory, open ends and curved utilities, and mostly with interpolated times."""
    case, rng = random_case(seed, **sizes), random.Random(-seed)
    model = case.model
    model["day"]["travel"] = rng.choice(["interpolated", "interpolated", "rounded"])
    model["data"]["depart_resolution"] = 0
    model["parameters"] |= {"c0": -0.4, "c1": 0.7, "c2": 0.3}
    for table in model["modes"].values():
        table["utility"] = f"{table.get('utility', 0)} + {rng.choice(CURVED_TRIP_TERMS)}".replace("slack", "5")
        if rng.random() < 0.2:
            table["available"] = "previous != 'shop' or skim.km < 3"
    model["activities"]["shop"].setdefault("max_times", 2)
    for name, table in model["activities"].items():
        table["on_start"] += f" + {rng.choice(CURVED_STAY_TERMS)}"
        table["per_minute"] += f" + {rng.choice(CURVED_STAY_TERMS)} / 100"
        if table.pop("loop", None) is not None and rng.random() < 0.5:
            table["loop"] = rng.choice([0, -1, "c0 * person.income"])
        for key in ("starts_day", "ends_day"):
            if name != "home" and rng.random() < 0.3:
                table[key] = f"t / 900 + ({rng.choice([*CURVED_STAY_TERMS, *STAY_TERMS])})"
    if nested:
        model["parameters"] |= {"top": 0.8, "middle": 0.6, "low": 0.45}
        lowest = rng.choice(["low", "low * (0.8 if purpose == 'shop' else 1.1)", None])
        model["nests"] = {"mode": rng.choice(["top", "top ** 2 if purpose == 'work' else top"])}
        model["nests"] |= {"destination": lowest} if lowest else {}
        if rng.random() < 0.7:
            model["nests"]["pair"] = {"modes": rng.sample(list(model["modes"]), 2), "scale": "middle"}
    return case
