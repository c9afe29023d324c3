"""This module turns the zones' coordinates into metres, which traffic simulators need, or refuses them."""

from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import InputError, suggestion

METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344}
_NEAREST_ZONES = 25.0  # metres; even city blocks lie further apart
_LONE_ZONE_WIDTH = 1000.0
_MARGINS = 15.0, 5.0  # degrees of longitude and latitude; countries use one UTM zone far beyond its own strip
_DEGREES = "EPSG:4326"


class Points(NamedTuple):
    xy: Floats  # [point, x or y] in metres
    crs: str | None


def in_metres(xy: Floats, crs: str | None, to_crs: str | None, unit: str | None) -> Points:
    """Convert [point, x or y] from `crs` to `to_crs`. x is always the easting or the longitude."""
    if unit is not None and unit not in METRES:
        raise InputError(f'unit: there is no unit "{unit}".{suggestion(str(unit), METRES)}')
    if crs is None and to_crs is not None:
        raise InputError("to_crs: needs crs too, the coordinate system that the zones' x and y are in.")
    points = Points(xy * METRES[unit or "m"], None) if crs is None else _projected(xy, crs, to_crs, unit)
    if unit is None and points.crs == crs and (gap := np.median(distances_to_nearest(points.xy))) < _NEAREST_ZONES:
        raise InputError(
            f"the zones' x and y do not look like metres: neighbouring zones would lie {gap:.2g} m apart. "
            f"For kilometres, give the unit km. For longitude and latitude, give the crs {_DEGREES}."
        )
    return points


def distances_to_nearest(xy: Floats) -> Floats:
    """Return each point's distance to the nearest one at another place."""
    from scipy.spatial import KDTree

    distances = KDTree(np.unique(xy, axis=0)).query(xy, 2)[0][:, 1]
    return np.where(np.isfinite(distances), distances, _LONE_ZONE_WIDTH)


def in_degrees(xy: Floats, crs: str, option: str) -> Floats:
    """Convert [point, x or y] from `crs` to longitude and latitude. Faults are told under the name `option`."""
    source = _system(option, crs)
    degrees = _transformed(xy, source, _DEGREES)
    advice = "Check the system and the unit, and that x is the easting or the longitude."
    _require_within(source, degrees, f"{option}: in {crs if len(crs) < 40 else source.name}, the point", xy, advice)
    return degrees


def _projected(xy: Floats, crs: str, to_crs: str | None, unit: str | None) -> Points:
    source = _system("crs", crs)
    if unit is not None and source.is_geographic:
        raise InputError(f"unit: {crs} is in degrees, so x and y cannot be in {unit}.")
    if unit is not None:
        xy = xy * METRES[unit] / source.axis_info[0].unit_conversion_factor
    degrees = in_degrees(xy, crs, "crs")
    if to_crs is None and _is_metric(source):
        return Points(xy, crs)
    if to_crs is None:
        longitude, latitude = np.median(degrees, axis=0)
        to_crs = f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60}"  # its UTM zone
    if not _is_metric(target := _system("to_crs", to_crs)):
        raise InputError(f"to_crs: {to_crs} is not in metres, which MATSim needs.")
    _require_within(target, degrees, f"to_crs: for {to_crs}, the point", xy, "Choose a local system.")
    return Points(_transformed(xy, source, target), to_crs)


def _system(option: str, name: str) -> Any:
    try:
        import pyproj
    except ImportError:
        raise InputError(f'{option}: coordinate systems need an extra: pip install ".[crs]".') from None
    try:
        system = pyproj.CRS(name)
    except pyproj.exceptions.CRSError:
        system = None
    if system is None or not (system.is_projected or system.is_geographic):
        raise InputError(f'{option}: "{name}" is no known map coordinate system. Give its code, such as EPSG:3006.')
    return system


def _is_metric(system: Any) -> bool:
    return bool(system.is_projected and system.axis_info[0].unit_conversion_factor == 1)


def _transformed(xy: Floats, source: Any, target: Any) -> Floats:
    from pyproj import Transformer

    return np.column_stack(Transformer.from_crs(source, target, always_xy=True).transform(*xy.T.tolist()))


def _require_within(system: Any, degrees: Floats, subject: str, xy: Floats, advice: str) -> None:
    west, south, east, north = system.area_of_use.bounds if system.area_of_use else (-180, -90, 180, 90)
    width, (longitude, latitude) = (east - west) % 360 or 360, degrees.T
    with np.errstate(invalid="ignore"):
        inside = (longitude - west + _MARGINS[0]) % 360 <= width + 2 * _MARGINS[0]
    inside &= (max(south - _MARGINS[1], -90) <= latitude) & (latitude <= min(north + _MARGINS[1], 90))
    if not inside.all():
        x, y = xy[inside.argmin()]
        raise InputError(f"{subject} ({x:.10g}, {y:.10g}) lies outside the area that {system.name} is for. {advice}")
