"""Maps and GeoJSON, held to the results' own tables, to GDAL's reading, and to where a browser draws each zone."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import logsum
from logsum.report.maps import Classes

geopandas, shapely = pytest.importorskip("geopandas"), pytest.importorskip("shapely")
DEARER = {"modes": {"car": {"utility": "inherited - 0.3"}}}


def squares(town):
    """The zones as a row of squares near Stockholm, from west to east, under ids with leading zeros."""
    ids = town.table("zones")["zone"]
    boxes = [shapely.box(674_000 + 1000 * i, 6_580_000, 675_000 + 1000 * i, 6_581_000) for i in range(len(ids))]
    return geopandas.GeoDataFrame({"TAZ": "00" + ids.astype(str)}, geometry=boxes, crs=3006)


def with_map(town, **entries):
    return town.document() | {"map": {key: str(town.path / v) if key == "shapes" else v for key, v in entries.items()}}


@pytest.mark.parametrize("name", ["zones.gpkg", "zones.geojson"])
def test_welfare_by_home_zone_is_drawn_on_its_own_shape(town, name, open_page):
    shapes = squares(town)
    shapes[::-1].to_file(town.path / name)
    found = logsum.welfare(with_map(town, shapes=name, zone="taz"), DEARER, money=-1, out=town.out)
    persons = found.persons.merge(town.table("persons")).assign(weight=found.weights)
    expected = persons.groupby("home").apply(lambda own: np.average(own["change"], weights=own["weight"]))
    written = geopandas.read_file(town.out / "welfare-zones.geojson").set_index("zone")
    assert written["mean"].dropna().to_dict() == pytest.approx(expected.to_dict())
    assert written["total"].sum() == pytest.approx(found.total)
    assert written.to_crs(3006).bounds.to_numpy() == pytest.approx(shapes.bounds.to_numpy(), abs=0.2)
    paths = open_page(town.out / "report.html").locator("figure").first.locator("path")
    boxes = {path.text_content().split()[1][:-1]: path.bounding_box() for path in paths.all()}
    assert sorted(boxes, key=lambda zone: boxes[zone]["x"]) == list(map(str, written.index))
    assert all(box["width"] == pytest.approx(box["height"], rel=0.03) for box in boxes.values())


def test_destinations_are_the_diaries_and_the_matrices_columns(town, open_page):
    zones = town.table("zones").assign(x=[0, 1, 2, 2, None], y=[0, 1, 0, 0, 3])
    logsum.validate(town, zones=zones, holdout=0, out=town.out)
    content = json.loads((town.out / "validation-zones.geojson").read_text())
    assert content["crs"] is None and content["features"][1]["geometry"]["coordinates"] == [1, 1]
    table = pd.DataFrame(own["properties"] for own in content["features"]).set_index("zone")
    kept = logsum.export_omx(town, persons=town.table("persons").query("person != 10"))  # whose day is infeasible
    assert table["model"].tolist() == pytest.approx(sum(kept.matrices.values()).sum(axis=0))
    assert table["diaries"].to_dict() == town.table("trips")["destination"].value_counts().to_dict()
    assert "left out: 1 of 5" in open_page(town.out / "report.html").inner_text("body")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"shapes": "two.gpkg"}, "has the layers zones, lakes"),
        ({"shapes": "two.gpkg", "layer": "zone"}, 'Did you mean "zones"'),
        ({"shapes": "two.gpkg", "layer": "zones"}, 'has no column "zone"'),
        ({"shapes": "two.gpkg", "layer": "lakes", "zone": "TAZ"}, "no TAZ in two.gpkg is a zone of the model"),
        ({"shapes": "none.geojson"}, "there is no file"),
        ({"shapes": "model.toml"}, "cannot read model.toml"),
        ({"shape": "two.gpkg"}, 'Did you mean "shapes"'),
    ],
)
def test_faults_in_the_shapes_are_named(town, entries, message):
    squares(town).to_file(town.path / "two.gpkg", layer="zones")
    squares(town).assign(TAZ="lake").to_file(town.path / "two.gpkg", layer="lakes")
    with pytest.raises(logsum.InputError, match=message):
        logsum.welfare(with_map(town, **entries), DEARER, money=-1)


def test_only_shapes_need_the_extra(town, monkeypatch):
    monkeypatch.setitem(sys.modules, "geopandas", None)
    zones = town.table("zones").assign(x=range(5), y=0)
    assert b"<svg viewBox" in logsum.welfare(town, DEARER, money=-1, zones=zones).files()["report.html"]
    with pytest.raises(logsum.InputError, match=r"\[maps\]"):
        logsum.welfare(with_map(town, shapes="zones.gpkg"), DEARER, money=-1)


@pytest.mark.parametrize("values", [[-9, -8, -7], [-3, -2, 0.001], [-0.001, *range(5, 200)], [2, 3], [-1, -1], [-5, 7]])
def test_losses_are_orange_and_gains_blue(values):
    values = np.array(values, float)
    colours = Classes.of(values, signed=True).colour(values)
    assert [colour[1:3] > colour[5:] for colour in colours] == (values < 0).tolist()
