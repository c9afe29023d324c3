"""This module cuts simulated days into tours, and lists tours and trips under ActivitySim's column names.

A tour runs from home to home, unless the day's start or end cuts it. Its primary stay is at the first activity in the
model file that has an `at`, or else the longest. Trips between two stays at such an activity form a subtour.
"""

import numpy as np
import pandas as pd

from logsum.core.arrays import Ints
from logsum.dayplan.demand.agents import positions, seconds_of
from logsum.dayplan.inputs.spec import HOME, Spec

_TRIP_COLUMNS = (
    "trip_id person_id tour_id primary_purpose trip_num trip_count outbound purpose origin destination depart "
    "trip_mode depart_time arrive_time"
)


def tours_and_trips(spec: Spec, drawn: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both tables, given the trips that `draw_agents` lists."""
    names = pd.Index([activity.name for activity in spec.activities])
    anchored = np.array([index != HOME and own.at is not None for index, own in enumerate(spec.activities)])
    trips = _with_stays(spec, drawn.reset_index(drop=True), names)
    trips["whole"] = (trips["first"] | (trips["before"] == HOME)).cumsum()  # a tour with its subtours
    ranks = np.where(anchored, np.arange(len(names)), len(names))  # the lowest is primary
    ranks[HOME] = 2 * len(names)
    trips["rank"] = ranks[trips["after"]]

    # A subtour's trips come after one arrival at the tour's fixed place, and no later than the last arrival there.
    main = trips["after"].to_numpy()[_primary(trips, "whole")]
    main = np.where(trips["started"] & anchored[trips["began"]], trips["began"], main)
    arrives = pd.Series((trips["after"] == main) & anchored[main])
    leaves = pd.Series((trips["before"] == main) & anchored[main])
    inner = leaves.groupby(trips["whole"]).cummax() & arrives[::-1].groupby(trips["whole"]).cummax()[::-1]
    trips["tour_id"] = trips.groupby(["whole", (leaves & inner).cumsum() * inner], sort=False).ngroup() + 1
    trips["rank"] = trips["rank"].mask(inner, len(names) * (1 + arrives))

    by_tour, primary = trips.groupby("tour_id"), _primary(trips, "tour_id")
    # A day may begin at its first tour's primary stay, which no trip then leads to.
    from_there = trips["started"] & ~inner & (anchored[trips["began"]] | (main == HOME))
    purpose = np.where(from_there, trips["began"], trips["after"].to_numpy()[primary])
    trips["outbound"] = (trips.index <= primary) & ~from_there
    by_leg = trips.groupby(["tour_id", "outbound"])
    trips = trips.assign(
        trip_id=trips.index + 1,
        primary_purpose=np.where(inner, "at" + names[main], names[purpose]),
        trip_num=by_leg.cumcount() + 1,
        trip_count=by_leg["tour_id"].transform("size"),
        tour_type=names[purpose],
        tour_category=np.where(inner, "at" + names[main], np.where(anchored[purpose], "mandatory", "non_mandatory")),
        place=by_tour["origin"].transform("first").where(from_there, trips["destination"].to_numpy()[primary]),
        parent=trips["tour_id"].mask(inner).groupby(trips["whole"]).transform("min").where(inner),
    )
    return _tours(spec, trips), trips[_TRIP_COLUMNS.split()]


def _with_stays(spec: Spec, drawn: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Rename the columns, and add the stays on both sides of each trip."""
    first = drawn["agent"] != drawn["agent"].shift()
    depart, arrive, after = (
        seconds_of(drawn["depart"]),
        seconds_of(drawn["arrive"]),
        positions(names, drawn["activity"]),
    )
    began = np.maximum(positions(names, drawn["from_activity"]), HOME) if "from_activity" in drawn else 0 * after
    before = np.where(first, began, np.roll(after, 1))
    opens = first | (before == HOME)
    began = pd.Series(before).groupby(opens.cumsum()).transform("first")
    renamed = {"agent": "person_id", "activity": "purpose", "mode": "trip_mode"}
    return drawn.rename(columns=renamed | {"depart": "depart_time", "arrive": "arrive_time"}).assign(
        first=first,
        before=before,
        after=after,
        began=began,  # the activity that the whole tour leaves from
        started=began != HOME,
        depart=(depart // 3600).astype(int),
        travel=arrive - depart,
        stay=np.where(np.roll(first, -1), 60 * spec.day.end, np.roll(depart, -1)) - arrive,
    )


def _primary(trips: pd.DataFrame, tour: str) -> Ints:
    """Return for each trip the row of the trip that leads to its tour's primary stay."""
    best = trips.sort_values(["rank", "stay"], ascending=[True, False], kind="stable").drop_duplicates(tour)
    return pd.Series(best.index, best[tour]).loc[trips[tour]].to_numpy()


def _tours(spec: Spec, trips: pd.DataFrame) -> pd.DataFrame:
    firsts = {name: name for name in ("person_id", "tour_type", "tour_category", "primary_purpose", "origin")}
    firsts |= {"destination": "place", "parent_tour_id": "parent", "start": "depart", "tour_mode": "trip_mode"}
    by_tour = trips.groupby("tour_id")
    tours = by_tour.agg(**{name: (column, "first") for name, column in firsts.items()}, end=("depart", "last"))
    longest = trips["trip_mode"].to_numpy()[by_tour["travel"].idxmax().to_numpy(int)]
    out, alike = by_tour["outbound"].sum(), tours.groupby(["person_id", "tour_category"])
    stops = [(count - 1).clip(lower=0).astype(str) for count in (out, by_tour.size() - out)]
    return tours.assign(
        parent_tour_id=tours["parent_tour_id"].astype("Int64"),
        tour_mode=tours["tour_mode"].where(tours["tour_mode"].isin([m.name for m in spec.modes if m.vehicle]), longest),
        duration=tours["end"] - tours["start"],
        stop_frequency=stops[0] + "out_" + stops[1] + "in",
        tour_num=alike.cumcount() + 1,
        tour_count=alike["start"].transform("size"),
        number_of_participants=1,
    ).reset_index()
