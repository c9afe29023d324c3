"""This module draws maps of zones and links as SVG within a page. They need no script, and no background tiles."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree, Voronoi

from logsum.core.arrays import Floats, Ints
from logsum.io.shapes import LinkResults, Outlines, Places
from logsum.report.tables import shown

_SIZE = 4000  # whole units along a map's longer side
_MARGIN = 40
_NO_VALUE = "#d9d9d9"
_MOST_LABELLED = 2000  # links with a label of their own; the thinner ones are drawn together


class Classes(NamedTuple):
    """These are ranges of values with a colour each. The first and the last have no outer end."""

    cuts: Floats
    colours: list[str]
    only: str = ""  # the label, where there is one class

    @classmethod
    def of(cls, values: Floats, signed: bool = False) -> "Classes":
        """Cut at round numbers, ignoring outliers. If `signed`, values below 0 are orange and the others blue."""
        known = values[np.isfinite(values)]
        if not len(known):
            return cls(np.zeros(0), [_NO_VALUE], "no value")
        low, high = np.quantile(known, [0.02, 0.98])
        low, high = (low, high) if high > low else (known.min(), known.max())
        if high - low <= 1e-9 * max(abs(low), abs(high)):
            return cls(np.zeros(0), [_shade("Oranges" if low < 0 and signed else "Blues", 0.4 * bool(low))], shown(low))
        edges = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))
        cuts = edges[1:-1]
        if signed and known.min() < 0 < known.max():  # a loser never has a winner's colour
            cuts = np.union1d(cuts, [0.0])
        below = int((cuts <= 0).sum() + (known.max() <= 0 and 0 not in cuts)) * bool(signed and known.min() < 0)
        above = len(cuts) + 1 - below
        most = max(below, above)
        colours = [_shade("Oranges", (below - rank) / most) for rank in range(below)]
        return cls(cuts, colours + [_shade("Blues", (rank + 1) / most) for rank in range(above)])

    def colour(self, values: Floats) -> list[str]:
        found = np.where(np.isfinite(values), np.searchsorted(self.cuts, values, "right"), -1)
        return np.array([*self.colours, _NO_VALUE])[found].tolist()

    def legend(self, unknown: bool) -> str:
        ends = [shown(round(float(cut), 12), 6) for cut in self.cuts]
        middle = (f"{low} to {high}" for low, high in pairwise(ends))
        labels = [f"under {ends[0]}", *middle, f"{ends[-1]} or more"] if ends else [self.only]
        keys = dict(zip(labels, self.colours, strict=False)) | ({"no value": _NO_VALUE} if unknown else {})
        return "".join(f'<span><i style="background:{own}"></i>{label}</span>' for label, own in keys.items())


LOADS = Classes(np.array([0.5, 0.8, 1.0, 1.2]), ["#9ecae1", "#4292c6", "#fdae6b", "#e6550d", "#7f2704"])


def _shade(scheme: str, share: float) -> str:
    return to_hex(colormaps[scheme](0.08 + 0.8 * share))


class Canvas:
    """This is the frame that some maps share, with the zones' outlines in it. North is up."""

    def __init__(self, places: Places | None, links: LinkResults | None = None) -> None:
        if places and links and not _in_one_system(places, links):
            places = None
        known = ([places.centres] if places else []) + ([links.ends.reshape(-1, 2)] if links else [])
        degrees = any(own.degrees for own in (places, links) if own)
        self._stretch = np.array([np.cos(np.radians(np.nanmean(known[0][:, 1]))) if degrees else 1.0, -1.0])
        outlines = None
        if places:
            drawn = places.outlines
            outlines = drawn._replace(xy=drawn.xy * self._stretch) if drawn else _cells(places.centres * self._stretch)
        points = np.vstack([*(own * self._stretch for own in known), *([outlines.xy] if outlines else [])])
        self._corner = np.nanmin(points, axis=0)
        extent = np.nanmax(points, axis=0) - self._corner
        self._scale = _SIZE / (extent.max() or 1.0)
        width, height = np.ceil(extent * self._scale).astype(int) + 2 * _MARGIN
        self._box = f"{-_MARGIN} {-_MARGIN} {width} {height}"
        self._paths = self._traced(outlines) if outlines else {}

    def _traced(self, outlines: Outlines) -> dict[int, str]:
        """Return each zone's path, in steps from vertex to vertex, which are short to write."""
        xy = np.rint((outlines.xy - self._corner) * self._scale).astype(int)
        first, steps = np.diff(outlines.ring, prepend=-1) != 0, np.diff(xy, axis=0, prepend=0)
        kept = first | steps.any(axis=1)
        numbers, paths = np.where(first[:, None], xy, steps)[kept], dict.fromkeys(outlines.zone.tolist(), "")
        rings = np.split(numbers, np.flatnonzero(first[kept])[1:])
        for zone, ring in zip(outlines.zone.tolist(), rings, strict=True):
            x, y, *rest = ring.ravel().tolist()
            paths[zone] += f"M{x} {y}l{' '.join(map(str, rest)) or '0 0'}z"
        return paths

    def zones(self, title: str, ids: Sequence[object], values: Floats, classes: Classes) -> str:
        """Return a map that fills each zone by its value."""
        colours = classes.colour(values)
        shapes = (
            f'<path fill="{colours[zone]}" d="{path}">'
            f"<title>zone {escape(str(ids[zone]))}: {shown(values[zone]) or 'no value'}</title></path>"
            for zone, path in self._paths.items()
        )
        edge = 0.6 if len(self._paths) < 500 else 0.15
        body = f'<g class="zones" stroke-width="{edge}">{"".join(shapes)}</g>'
        return self._figure(title, body, classes.legend(bool(np.isnan(values[list(self._paths)]).any())))

    def links(self, title: str, links: LinkResults, sizes: Floats, values: Floats, classes: Classes, of: str) -> str:
        """Return a map whose bands are as wide as `sizes`, and coloured by `values`. Each lies right of its link."""
        ends = (links.ends * self._stretch - self._corner) * self._scale
        along = ends[:, 1] - ends[:, 0]
        lengths = np.hypot(*along.T)
        rows = np.flatnonzero(lengths > 0)
        rows, most = rows[np.argsort(np.abs(sizes[rows]), kind="stable")], np.abs(sizes).max()
        widest = np.clip(np.median(lengths[rows]) / 5, 12, 80) if len(rows) else 0
        widths = np.maximum(np.rint(widest * np.abs(sizes[rows]) / (most or 1)), 2).astype(int)
        beside = along[rows, ::-1] * [-1, 1] / lengths[rows, None] * (widths[:, None] / 2 + 1)
        numbers = np.rint(np.hstack([ends[rows, 0] + beside, along[rows]])).astype(int).tolist()
        bands = pd.DataFrame({"width": widths, "colour": classes.colour(values[rows])})
        bands["path"] = [f"M{x} {y}l{dx} {dy}" for x, y, dx, dy in numbers]
        labelled = rows[-_MOST_LABELLED:]
        named = links.table[["link_id", "from_node_id", "to_node_id"]].iloc[labelled].itertuples(index=False)
        labels = (
            f"<title>{escape(f'link {link}, {start} to {end}')}: {shown(size)}</title>"
            for (link, start, end), size in zip(named, sizes[labelled], strict=True)
        )
        thin = bands.iloc[:-_MOST_LABELLED].groupby(["width", "colour"], as_index=False)["path"].agg("".join)
        drawn = pd.concat([thin.assign(label=""), bands.tail(_MOST_LABELLED).assign(label=list(labels))])
        body = f'<g class="zones"><path fill="#f1f2f4" d="{"".join(self._paths.values())}"/></g>' + "".join(
            f'<path stroke="{colour}" stroke-width="{width}" d="{path}">{label}</path>'
            for width, colour, path, label in drawn.itertuples(index=False)
        )
        about = f"<span>The widest band is {shown(most)}. {escape(of)}:</span>"
        return self._figure(title, body, about + classes.legend(False))

    def _figure(self, title: str, body: str, legend: str) -> str:
        return (
            f'<figure><figcaption>{escape(title)} <label><input type="checkbox"> enlarge</label></figcaption>'
            f'<div><svg viewBox="{self._box}" role="img" aria-label="{escape(title)}">{body}</svg></div>'
            f"<p>{legend}</p></figure>"
        )


def _in_one_system(places: Places, links: LinkResults) -> bool:
    """Say whether links can be laid over zones. If neither names its system, they must cover much the same area."""
    boxes = np.array([[np.nanmin(xy, 0), np.nanmax(xy, 0)] for xy in (places.centres, links.ends.reshape(-1, 2))])
    smaller = np.ptp(boxes, axis=1).max(axis=1).min()
    return places.degrees == links.degrees and np.ptp(boxes, axis=(0, 1)).max() <= 10 * smaller


def _cells(centres: Floats) -> Outlines:
    """Give each zone the land that is nearest to its centre. Points set in empty land keep outer cells small."""
    zones = np.flatnonzero(np.isfinite(centres).all(axis=1))
    middle, extent = centres[zones].mean(axis=0), np.ptp(centres[zones], axis=0).max() or 1.0
    points, place = np.unique(((centres[zones] - middle) / extent).round(6), axis=0, return_inverse=True)
    tree = KDTree(points)
    reach = np.minimum(1.5 * tree.query(points, [7])[0][:, 0], 0.3)
    grid = np.mgrid[-1.5:1.5:91j, -1.5:1.5:91j].reshape(2, -1).T
    distance, nearest = tree.query(grid)
    beyond = distance - reach[nearest]
    found = Voronoi(np.vstack([points, grid[(beyond > 0) & ((beyond < 0.1) | (np.abs(grid).max(axis=1) > 1.49))]]))
    regions: Iterable[Ints] = (found.regions[region] for region in found.point_region[place.ravel()])
    rings = [found.vertices[region] for region in regions]
    ring = np.repeat(np.arange(len(rings)), [len(own) for own in rings])
    xy = np.vstack(rings)
    angles = np.arctan2(*(xy - points[place.ravel()][ring]).T)
    return Outlines(xy[np.lexsort((angles, ring))] * extent + middle, ring, zones)
