"""This module reads where the zones lie, from their columns x and y or from a file of shapes, and writes GeoJSON."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.core.notes import note
from logsum.core.section import Section
from logsum.io.coordinates import in_degrees
from logsum.io.ids import Lookup
from logsum.io.tables import Table

_DETAIL = 2500  # outlines are drawn to one part in so many of the map's width
_DECIMALS = 6  # of a degree, which is about 0.1 m


class MapSpec(NamedTuple):
    """This holds what [map] says."""

    shapes: str | None
    layer: str | None
    zone: str | None  # the shapes' column of zone ids
    crs: str | None  # of the zones' and the nodes' coordinates, and of shapes whose file names none
    links: Any  # an equilibrium's `LinkResults`, or the path of their GeoJSON


class Outlines(NamedTuple):
    """These are closed rings for drawing. A ring within another of the same zone is a hole."""

    xy: Floats  # [vertex, x or y]
    ring: Ints  # [vertex] in order
    zone: Ints  # [ring]


@dataclass(frozen=True, eq=False)
class Places:
    """This says where the zones lie. With `degrees` that is in WGS 84, and otherwise in an unknown system."""

    centres: Floats  # [zone, x or y] NaN where it is not known
    degrees: bool
    outlines: Outlines | None = None
    shapes: Sequence[str | None] | None = None  # [zone] in full, as GeoJSON

    def geojson(self, table: pd.DataFrame) -> bytes:
        """Return the zones with these properties, a row each."""
        shapes = _geometries("Point", self.centres) if self.shapes is None else self.shapes
        return _collection(table, shapes, self.degrees)


@dataclass(frozen=True, eq=False, repr=False)
class LinkResults:
    """This holds results for links of one direction each, which run straight between their nodes."""

    table: pd.DataFrame
    ends: Floats  # [link, from or to, x or y]
    degrees: bool

    def __repr__(self) -> str:
        return f"{len(self.table):,} links"

    def geojson(self) -> bytes:
        return _collection(self.table, _geometries("LineString", self.ends), self.degrees)

    @classmethod
    def read(cls, path: Path) -> "LinkResults":
        """Read what `geojson` wrote."""
        try:
            content = json.loads(path.read_bytes())
            shapes = (own["geometry"] for own in content["features"])
            ends = np.array([own["coordinates"] if own else np.full((2, 2), np.nan) for own in shapes], float)
            table = pd.DataFrame([own["properties"] for own in content["features"]])
            if ends.shape[1:] == (2, 2) and {"link_id", "from_node_id", "to_node_id", "vehicles"} <= set(table):
                return cls(table, ends, "crs" not in content)
            cause = "it has other content"
        except OSError as error:
            cause = str(error.strerror)
        except (ValueError, KeyError, TypeError):
            cause = "it has other content"
        raise InputError(f"map.links: cannot read {path} as an equilibrium's links: {cause}.")


def _geometries(kind: str, coordinates: Floats) -> list[str | None]:
    known = np.isfinite(coordinates.reshape(len(coordinates), -1).sum(axis=1))
    rows = zip(coordinates.round(_DECIMALS).tolist(), known, strict=True)
    return [f'{{"type":"{kind}","coordinates":{own}}}' if located else None for own, located in rows]


def _collection(table: pd.DataFrame, shapes: Sequence[str | None], degrees: bool) -> bytes:
    """Make a GeoJSON feature collection.

    RFC 7946 has only WGS 84. For any other system, the 2008 specification's null says that none may be assumed.
    """
    rows = table.to_json(orient="records", lines=True, double_precision=12).splitlines()
    features = (
        f'{{"type":"Feature","properties":{row},"geometry":{shape or "null"}}}'
        for row, shape in zip(rows, shapes, strict=True)
    )
    head = '{"type":"FeatureCollection",' + '"crs":null,' * (not degrees) + '"features":[\n'
    return (head + ",\n".join(features) + "\n]}\n").encode()


def read_map(document: Mapping[str, Any]) -> MapSpec:
    """Read a model file's [map], which is optional."""
    table = Section(document.get("map", {}), "map", faults := Faults()).expect(MapSpec._fields)
    spec = MapSpec(*map(table.text, ("shapes", "layer", "zone", "crs")), table.content.get("links"))  # type: ignore[call-arg]
    faults.raise_any()
    return spec


def located(xy: Floats, crs: str | None) -> Floats:
    """Return [point, x or y] in WGS 84 if their system is known, and with NaN for any that lacks a coordinate."""
    known = np.isfinite(xy.sum(axis=1))
    xy = np.where(known[:, None], xy, np.nan)
    if crs and known.any():
        xy[known] = in_degrees(xy[known], crs, "map.crs")
    return xy


def read_places(spec: MapSpec, zones: Table, ids: Array) -> Places | None:
    """Return where the zones lie, or None if nothing says."""
    if spec.shapes:
        faults = Faults()
        with faults.catch("map.shapes"):
            places = _from_shapes(spec, Path(spec.shapes), ids, zones.heading("zone") or "zone")
        faults.raise_any()
        return places
    xy = np.full((len(ids), 2), np.nan)
    with suppress(InputError):  # columns of these names need not be coordinates
        xy = np.column_stack([zones.numbers("x"), zones.numbers("y")])
    xy = located(xy, spec.crs)
    return None if np.isnan(xy).all() else Places(xy, bool(spec.crs))


def _read_layer(path: Path, layer: str | None) -> Any:
    try:
        import geopandas
        from pyogrio.errors import DataLayerError, DataSourceError
    except ImportError:
        raise InputError('shapes need an extra: pip install ".[maps]".') from None
    if not path.exists():
        raise InputError(f"there is no file {path}.")
    try:
        layers = geopandas.list_layers(path).dropna()["name"].tolist()
        if not layers:
            raise InputError(f"{path.name} has no shapes.")
        if layer is None and len(layers) > 1:
            raise InputError(
                f'{path.name} has the layers {listing(layers, 12)}. Choose one, as in layer = "{layers[0]}".'
            )
        if layer is not None and layer not in layers:
            raise InputError(f'{path.name} has no layer "{layer}".{suggestion(layer, layers)}')
        return geopandas.read_file(path, layer=layer or layers[0], on_invalid="ignore")
    except (DataLayerError, DataSourceError, UnicodeError) as error:
        raise InputError(f"cannot read {path.name} as GeoJSON or GeoPackage: {error}") from None


def _from_shapes(spec: MapSpec, path: Path, ids: Array, heading: str) -> Places:
    frame = _read_layer(path, spec.layer)
    import shapely

    columns = frame.columns.drop(frame.geometry.name)
    found = Lookup(columns).find([spec.zone] if spec.zone else [heading, "zone", "zone_id"])
    if (found < 0).all():
        name = spec.zone or heading
        raise InputError(
            f'{path.name} has no column "{name}".{suggestion(name, columns)} Name its zone ids with zone under [map].'
        )
    cells = frame[columns[found[found >= 0][0]]]
    if (blank := frame.geometry.isna() | frame.geometry.is_empty).all():
        raise InputError(f"{path.name} has no shape that can be read.")
    zone = np.where(blank, -1, Lookup(ids).find(cells))
    if (zone < 0).all():
        raise InputError(f"no {cells.name} in {path.name} is a zone of the model. It has {listing(cells.tolist())}.")
    if len(lacking := ids[~np.isin(np.arange(len(ids)), zone)]):
        note(f"{path.name} has no shape for zone {listing(lacking.tolist())}, so the maps leave that out.")
    frame, zone = frame.geometry[zone >= 0], zone[zone >= 0]
    # GeoJSON counts as WGS 84 even when it holds metres.
    named = frame.crs and not (frame.crs.is_geographic and (np.abs(frame.total_bounds) > [360, 90, 360, 90]).any())
    crs = frame.crs.to_wkt() if named else spec.crs
    if crs and named and not (frame.crs.is_geographic or frame.crs.is_projected):
        crs = spec.crs
    parts = shapely.transform(frame.to_numpy(), lambda xy: located(xy, crs))
    shapes = np.full(len(ids), None, object)
    shapes[zone] = parts
    for repeated in np.flatnonzero(np.bincount(zone) > 1):  # such as a zone with islands
        shapes[repeated] = shapely.union_all(shapely.make_valid(parts[zone == repeated]))
    centres = shapely.bounds(shapely.centroid(shapes))[:, :2]
    rounded = shapely.transform(shapely.orient_polygons(shapes), lambda xy: xy.round(_DECIMALS))
    width = np.ptp(shapely.total_bounds(shapes).reshape(2, 2), axis=0).max()
    polygons, owners = shapely.get_parts(shapely.simplify(shapes, width / _DETAIL), return_index=True)
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    outlines = Outlines(*shapely.get_coordinates(rings, return_index=True), owners[polygon]) if len(rings) else None  # type: ignore[call-arg]
    return Places(centres, bool(crs), outlines, shapely.to_geojson(rounded).tolist())
