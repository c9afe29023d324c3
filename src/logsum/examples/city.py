"""This module makes synthetic cities. They have the sizes of published day-plan studies, and invented numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats
from logsum.io.omx import omx_bytes


@dataclass(frozen=True)
class City:
    zones: int
    persons: int
    step: int
    end: int  # hour
    km: float  # the spread of the zones
    workers: float  # share
    modes: tuple[str, ...]


PRESETS = {
    "grid": City(16, 3000, 15, 24, 5, 0.5, ("car", "bus", "walk")),
    "city": City(144, 6243, 15, 24, 6, 0.42, ("car", "passenger", "train", "bus", "bike", "walk")),
    "metro": City(1240, 3300, 10, 23, 9, 1.0, ("car", "bus", "bike", "walk")),
}
_MODES = {  # its parameters, and its table
    "car": (
        "asc_car = -4.2\ntime_car = -0.06",
        'time = "skim.car_time"\navailable = "person.has_car"\nvehicle = true\n'
        'utility = "asc_car + time_car * time + cost * (15 * skim.km + destination.parking)"',
    ),
    "passenger": ("asc_passenger = -6.0", 'time = "skim.car_time"\nutility = "asc_passenger + time_car * time"'),
    "train": (
        "asc_train = -3.8",
        'time = "skim.train_time"\nutility = "asc_train + time_transit * time + cost * skim.fare"',
    ),
    "bus": (
        "asc_bus = -4.9\ntime_transit = -0.03",
        'time = "skim.bus_time"\nutility = "asc_bus + time_transit * time + cost * skim.fare"',
    ),
    "bike": (
        "asc_bike = -5.0\ntime_bike = -0.06",
        'time = "skim.km / 14 * 60"\navailable = "time <= 75"\nvehicle = true\nutility = "asc_bike + time_bike * time"',
    ),
    "walk": (
        "asc_walk = -4.3\ntime_walk = -0.07",
        'time = "skim.km / 4.5 * 60"\navailable = "time <= 75"\nutility = "asc_walk + time_walk * time"',
    ),
}


def city_files(city: City, seed: int) -> dict[str, Any]:
    """Return a model folder without its diaries, by file name."""
    return {"model.toml": _model(city).encode(), **geography(city, seed)}


def geography(city: City, seed: int) -> dict[str, Any]:
    """Return the zones, skims and persons, by file name. Coordinates are in metres."""
    rng, size = np.random.default_rng(seed), city.zones
    ids, xy = np.arange(1, size + 1), rng.normal(0, city.km, (size, 2))
    central = np.exp(-np.hypot(*xy.T) / city.km)
    zones = {
        "zone": ids,
        "x": (1000 * xy[:, 0]).round(),
        "y": (1000 * xy[:, 1]).round(),
        "retail": _spread(4000, central * rng.lognormal(0, 1, size) * (rng.random(size) < 0.8)).round(4),
        "leisure": _spread(4000, rng.lognormal(0, 1, size)).round(4),
        "parking": (400 * central * rng.random(size)).round(),
        "opens": rng.choice([480, 540, 600], size),
        "closes": rng.choice([1140, 1200, 1290], size),
    }
    return {
        "zones.csv": pd.DataFrame(zones),
        "skims.omx": omx_bytes(ids, {name: matrix.round(2) for name, matrix in _skims(rng, xy).items()}),
        "persons.csv": _persons(rng, city, ids, central),
    }


def _spread(total: float, weights: Floats) -> Floats:
    return total * weights / weights.sum() if weights.any() else weights


def _skims(rng: np.random.Generator, xy: Floats) -> dict[str, Floats]:
    def noise(deviation: float) -> Floats:
        return rng.lognormal(0, deviation, (len(xy), len(xy)))

    km = np.hypot(*(xy[:, None] - xy).transpose(2, 0, 1)) * 1.3 * noise(0.05) + 0.5
    station = rng.random(len(xy)) < 0.3
    skims = {
        "km": km,
        "fare": 150 + 12 * km * noise(0.3),
        "bus_time": 12 + km / 22 * 60 * noise(0.15),
        "train_time": np.where(np.outer(station, station) & (km > 2), 14 + km / 45 * 60 * noise(0.1), 0),
    }
    speeds = {"AM": 27, "MD": 36, "PM": 29, "EV": 42}
    return skims | {f"car_time__{period}": 3 + km / speed * 60 * noise(0.08) for period, speed in speeds.items()}


def _persons(rng: np.random.Generator, city: City, zones: Array, central: Floats) -> pd.DataFrame:
    size = city.persons
    worker = rng.random(size) < city.workers
    persons = {
        "person": np.arange(1, size + 1),
        "home": rng.choice(zones, size, p=_spread(1, central**0.5)),
        "has_car": (rng.random(size) < 0.65).astype(int),
        "worker": worker.astype(int),
    }
    work = {
        "work_zone": rng.choice(zones, size, p=_spread(1, central**2)),
        "work_start": 15 * rng.integers(30, 41, size),
        "work_minutes": 15 * rng.integers(20, 39, size),
    }
    return pd.DataFrame(persons | {name: pd.Series(v, dtype="Int64").where(worker) for name, v in work.items()})


def _model(city: City) -> str:
    def home(hour: int) -> float:
        return 0.012 * (np.cos((hour - 1) * np.pi / 12) - np.cos(5 * np.pi / 12))

    def bump(hour: int, peak: int, width: int) -> float:
        return np.exp(-(((hour - peak) / width) ** 2))

    def curve(name: str, hours: range, rate: Callable[[int], float], fixed: str = "") -> str:
        knots = ", ".join(f'"{hour:02}:00"' for hour in hours)
        return f"{name} = {{ knots = [{knots}], value = {[round(float(rate(h)), 4) + 0.0 for h in hours]}{fixed} }}"

    modes = "\n\n".join(f"[modes.{mode}]\n{_MODES[mode][1]}" for mode in city.modes)
    finer, larger = np.log(15 / city.step), np.log(city.zones / 144)  # both add plans: keep trips a day about the same
    curves = [
        curve("home_rate", range(6, city.end), home, ', fixed = ["06:00"]'),
        curve("shop_rate", range(8, 22), lambda hour: home(hour) - 0.022 + 0.01 * bump(hour, 14, 4)),
        curve("leisure_rate", range(7, city.end), lambda hour: home(hour) - 0.011 + 0.007 * bump(hour, 17, 5)),
    ]
    return (
        (Path(__file__).parent / "city.toml.in")
        .read_text(encoding="utf-8")
        .format(
            end=city.end,
            step=city.step,
            shop_start=round(-4.8 - 0.2 * larger - 2.5 * finer, 2),
            leisure_start=round(-5.2 - 0.3 * larger - 2.5 * finer, 2),
            mode_parameters="\n".join(_MODES[mode][0] for mode in city.modes),
            modes=modes,
            curves="\n".join(curves),
        )
    )
