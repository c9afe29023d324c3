"""A model file with neither `travel` nor any `loop` takes both from the results or the checkpoint that it is run with.

Results that record neither, and their checkpoints, mean rounded times and `loop = 0` everywhere. So a stored model and
its results give the numbers that they gave.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Meaning(NamedTuple):
    """This holds the `travel` and the loops of some results. Without `loops`, every one is allowed at the utility 0."""

    travel: Any = "rounded"
    loops: Mapping[str, Any] | None = None

    def __str__(self) -> str:
        loops = "loop = 0 everywhere" if self.loops is None else f"a loop in {', '.join(self.loops)}"
        return f'travel = "{self.travel}" and {loops if self.loops != {} else "no loops"}'


def meaning_of(results: Mapping[str, Any] | None) -> Meaning | None:
    """Return what day-plan results say of `travel` and loops, or None if they have the defaults."""
    if not isinstance(day := (results or {}).get("day"), Mapping):
        return None
    found = Meaning(day.get("travel", "rounded"), loops if isinstance(loops := day.get("loops"), Mapping) else None)
    return None if found == Meaning("interpolated", {}) else found


def is_silent(document: Mapping[str, Any]) -> bool:
    """Tell whether it is a day-plan model file with neither `travel` nor any `loop`."""
    day, activities = document.get("day"), document.get("activities", {})
    if not (isinstance(day, Mapping) and isinstance(activities, Mapping)):
        return False
    return "travel" not in day and all(isinstance(own, Mapping) and "loop" not in own for own in activities.values())


def with_meaning(document: Mapping[str, Any], meaning: Meaning | None) -> Mapping[str, Any]:
    """Return the file with `travel` and the loops written in, if it is silent on them."""
    if meaning is None or not is_silent(document):
        return document
    activities = {"home": {}, **document.get("activities", {})}
    anchored = [name for name, own in activities.items() if name == "home" or "at" in own]
    loops = dict.fromkeys(anchored, 0) if meaning.loops is None else meaning.loops
    activities |= {name: {**activities[name], "loop": loops[name]} for name in anchored if name in loops}
    return {**document, "day": {**document["day"], "travel": meaning.travel}, "activities": activities}
