"""This module gathers results by zone and by link, for the reports' maps and for GeoJSON files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from logsum.api.model import Model
from logsum.core.arrays import Floats, Ints
from logsum.core.errors import InputError
from logsum.core.measures import ARRIVALS
from logsum.core.notes import note
from logsum.core.problem import SOURCES
from logsum.dayplan.inputs.spec import HOME
from logsum.io.shapes import LinkResults, Places, read_map, read_places

if TYPE_CHECKING:
    from logsum.report.page import Page

LINK_KEYS = ["link_id", "from_node_id", "to_node_id"]


def places_of(model: Model, people: Any) -> Places | None:
    """Return where a model's zones lie. A table model has none. Call it early, since a fault in [map] is an error."""
    region = getattr(people, "region", None)
    return region and read_places(read_map(model._file.document), region.zones, region.zone_ids)


@dataclass(frozen=True, eq=False)
class Maps:
    """This holds a result's values by zone and by link, with their places. Any of them may be None."""

    prefix: ClassVar[str] = ""  # of the files, since several commands may write in one folder
    places: Places | None = None
    zones: pd.DataFrame | None = None
    links: LinkResults | None = None

    def files(self) -> dict[str, bytes]:
        files = {f"{self.prefix}links.geojson": self.links.geojson()} if self.links else {}
        if self.places and self.zones is not None:
            files[f"{self.prefix}zones.geojson"] = self.places.geojson(self.zones)
        return files

    def add_to(self, page: "Page") -> None:
        """Add the maps to a report."""

    def _of_zones(self, page: "Page", heading: str, about: str, *rows: tuple[Mapping[str, str], bool]) -> None:
        """Add maps of zones. Each of `rows` has columns by title, which share colours, and whether signs matter."""
        from logsum.report.maps import Canvas, Classes

        if not self.places or (zones := self.zones) is None:
            return
        canvas, ids, figures = Canvas(self.places), zones["zone"].tolist(), []
        for columns, signed in rows:
            classes = Classes.of(zones[list(columns.values())].to_numpy().ravel(), signed)
            figures += [canvas.zones(title, ids, zones[name].to_numpy(), classes) for title, name in columns.items()]
        about += " Each zone is drawn as the land nearest to its centre." * (self.places.outlines is None)
        if lacking := int(np.isnan(self.places.centres[:, 0]).sum()):
            about += f" Zones without a place are left out: {lacking:,} of {len(ids):,}."
        page.heading(heading)
        page.text(about)
        page.maps(figures)


NO_MAPS = Maps()


class WelfareMaps(Maps):
    """These show gains and accessibility by home zone, and the change in traffic between two equilibria."""

    prefix = "welfare-"

    @classmethod
    def begin(cls, base: Model, scenario: Model, people: Any) -> "WelfareMaps":
        """Read the places and the links, before any work is done."""
        if not hasattr(people, "region"):
            return cls()
        return cls(
            places_of(base, people), links=_change(*(read_map(m._file.document).links for m in (base, scenario)))
        )

    def of(self, people: Any, kept: Ints, persons: pd.DataFrame) -> "WelfareMaps":
        """Add the sums by home zone of `persons`, who are the rows `kept` of the base's `people`."""
        if not hasattr(people, "region"):
            return self
        region, weights = people.region, people.weights[kept]

        def summed(values: Floats | float) -> Floats:
            return np.bincount(region.limits.place[HOME, kept], weights * values, len(region.zone_ids))

        base, scenario, change = (persons[name].to_numpy() for name in ("base", "scenario", "change"))
        mass, mean = np.where((weight := summed(1.0)) > 0, weight, np.nan), np.average(base, weights=weights)
        zones = {"zone": region.zone_ids, "weight": weight, "total": summed(change), "mean": summed(change) / mass}
        zones |= {"losers": summed(change < 0) / mass, "accessibility": summed(base - mean) / mass}
        return replace(self, zones=pd.DataFrame(zones | {"scenario_accessibility": summed(scenario - mean) / mass}))

    def add_to(self, page: "Page") -> None:
        from logsum.report.maps import Canvas, Classes

        about = (
            "The change is in money for each resident. Accessibility is the residents' mean logsum, less the whole "
            "region's in the base. It depends on who lives in a zone, as well as on where the zone lies."
        )
        rows = ({"mean change": "mean"}, True), ({"accessibility in the base": "accessibility"}, True)
        self._of_zones(page, "By home zone", about, *rows)
        if links := self.links:
            canvas = Canvas(self.places, links)
            scenario, change = (links.table[name].to_numpy() for name in ("scenario", "change"))
            page.heading("On the roads")
            page.text("Each direction is drawn on its right-hand side.")
            layers = {"change in vehicles a day": (change, True), "vehicles a day in the scenario": (scenario, False)}
            page.maps(
                canvas.links(title, links, values, values, Classes.of(values, signed), "Vehicles")
                for title, (values, signed) in layers.items()
            )


def _change(*sources: Any) -> LinkResults | None:
    """Set the links of two equilibria side by side. A link that one of them lacks has no vehicles there."""
    if not all(sources) or sources[0] == sources[1]:  # a scenario that only extends an equilibrium has no traffic
        return None
    try:
        base, scenario = (own if isinstance(own, LinkResults) else LinkResults.read(Path(str(own))) for own in sources)
    except InputError as error:
        note(f"{error} The report has no map of the roads.")
        return None
    if base.degrees != scenario.degrees:
        note("only one of the two equilibria had a crs under [map], so the report has no map of the roads.")
        return None
    both = pd.concat([base.table.assign(base=1, scenario=0), scenario.table.assign(base=0, scenario=1)])
    both = both.reset_index(drop=True)
    link = both[LINK_KEYS].astype(str).groupby(LINK_KEYS, sort=False).ngroup()
    first = ~link.duplicated().to_numpy()
    sums = both[["base", "scenario"]].mul(both["vehicles"], axis=0).groupby(link).sum()
    table = both.loc[first, LINK_KEYS].reset_index(drop=True).join(sums)
    ends = np.concatenate([base.ends, scenario.ends])[first]
    return LinkResults(table.assign(change=sums["scenario"] - sums["base"]), ends, base.degrees)


class ValidationMaps(Maps):
    """These show the trips that end in each zone, as observed and as the model expects."""

    prefix = "validation-"

    def of(self, people: Any, counts: Sequence[Mapping[str, Floats]]) -> "ValidationMaps":
        """Add the trips by zone, from the counts of each of `SOURCES`."""
        if ARRIVALS not in counts[0]:
            return self
        zones = pd.DataFrame({source: own[ARRIVALS] for source, own in zip(SOURCES, counts, strict=True)})
        zones.insert(0, "zone", people.region.zone_ids)
        return replace(self, zones=zones.assign(difference=zones["model"] - zones["plans"]))

    def add_to(self, page: "Page") -> None:
        about = "These are the weighted trips that end in each zone, for the days that are kept."
        rows = ({"diaries": "plans", "model": "model"}, False), ({"model less diaries": "difference"}, True)
        self._of_zones(page, "By destination", about, *rows)


class RoadMaps(Maps):
    """These show an equilibrium's traffic."""

    def add_to(self, page: "Page") -> None:
        from logsum.report.maps import LOADS, Canvas

        if not (links := self.links):
            return
        table, canvas = links.table, Canvas(self.places, links)
        hourly = table.filter(regex="^vehicles_an_hour")
        busiest = hourly.sum().idxmax().removeprefix("vehicles_an_hour")
        layers = {
            "vehicles a day": (table["vehicles"], table.filter(regex="^load").max(axis=1), ", at its highest"),
            f"vehicles an hour{busiest.replace('__', ', ', 1)}": (
                table[f"vehicles_an_hour{busiest}"],
                table[f"load{busiest}"],
                "",
            ),
        }
        page.heading("On the roads")
        page.text("Each direction is drawn on its right-hand side. The second map shows the busiest period.")
        page.maps(
            canvas.links(title, links, sizes.to_numpy(), loads.to_numpy(), LOADS, f"Volume over capacity{when}")
            for title, (sizes, loads, when) in layers.items()
        )
