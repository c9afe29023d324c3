"""Writes day plans as a MATSim population, version 6."""

import gzip
from typing import BinaryIO
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pandas as pd

from logsum.core.arrays import Array

_HEAD = """<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE population SYSTEM "http://www.matsim.org/files/dtd/population_v6.dtd">
<population>
"""
_AGENTS_AT_ONCE = 20_000


def _attributes(**values: tuple[str, str]) -> str:
    rows = (f'<attribute name="{name}" class="java.lang.{kind}">{v}</attribute>' for name, (kind, v) in values.items())
    return f"<attributes>{''.join(rows)}</attributes>"


def write_population(
    file: BinaryIO, agents: pd.DataFrame, trips: pd.DataFrame, zones: pd.DataFrame, crs: str | None
) -> None:
    """Gzipped. `trips` are in the order of `agents`, who say how many are theirs. `zones` may have x and y."""
    places = [
        (f' x="{row.x!r}" y="{row.y!r}">' if "x" in zones else f" facility={quoteattr(str(row.zone))}>")
        + f"{_attributes(zone=('String', escape(str(row.zone))))}</activity>\n"
        for row in zones.itertuples()
    ]
    place = pd.Series(places, zones["zone"], object)
    own = _attributes(person=("String", "{}"), weight=("Double", "{!r}"))
    ends = np.cumsum(agents["trips"].to_numpy())
    with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
        about = _attributes(coordinateReferenceSystem=("String", escape(crs))) + "\n" if crs else ""
        packed.write(f"{_HEAD}{about}".encode())
        for first in range(0, len(agents), _AGENTS_AT_ONCE):
            some, last = agents.iloc[first : first + _AGENTS_AT_ONCE], ends[first : first + _AGENTS_AT_ONCE]
            begin = last[0] - some["trips"].iloc[0]
            legs = _legs(trips.iloc[begin : last[-1]], place).tolist()
            people = zip(*(some[name].tolist() for name in ("agent", "person", "weight", "trips")), strict=True)
            text = (
                f"<person id={quoteattr(str(agent))}>{own.format(escape(str(person)), weight)}\n"
                f'<plan selected="yes">\n<activity type="home"{"".join(legs[end - count : end])}{home}'
                "</plan></person>\n"
                for (agent, person, weight, count), end, home in zip(
                    people, (last - begin).tolist(), place[some["home"]].tolist(), strict=True
                )
            )
            packed.write("".join(text).encode())
        packed.write(b"</population>\n")


def _legs(trips: pd.DataFrame, place: pd.Series) -> Array:
    """For each trip: the end of the activity before it, the leg, and the start of the next activity."""

    def each(name: str, template: str) -> Array:
        codes, distinct = pd.factorize(trips[name])
        clock = name in ("depart", "arrive")
        texts = [quoteattr(f"{text}:00" if clock and text.count(":") == 1 else text) for text in distinct]
        return np.array([template.format(text) for text in texts], object)[codes]

    return (
        each("depart", " end_time={}")
        + place[trips["origin"]].to_numpy()
        + each("mode", "<leg mode={}")
        + each("depart", " dep_time={}/>\n")
        + each("activity", "<activity type={}")
        + each("arrive", " start_time={}")
    )
