"""Tables and skims as other programs write them."""

import h5py
import numpy as np
import pandas as pd
import pytest
from test_data import assert_same, write_omx
from test_model_file import faults

import logsum
from logsum.core.datafiles import Source
from logsum.io.omx_reading import open_omx
from logsum.io.tables import open_table

ORDER = [827, 176, 312, 263, 261]


@pytest.fixture
def clean(town):
    return logsum.score(town)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_encodings(town, clean, encoding):
    town.table("trips").replace({"shop": "Köp – €"}).to_csv(town.path / "trips.csv", index=False, encoding=encoding)  # noqa: RUF001
    assert_same(town.edit("[activities.shop]", '[activities.shop]\ncodes = ["K\\u00f6p \\u2013 \\u20ac"]'), clean)


def test_parquet_with_an_index_or_as_a_folder(town, clean):
    town.table("skims").set_index(["origin", "destination"]).to_parquet(town.path / "skims.parquet")
    town.table("trips").to_parquet(town.path / "trips", partition_cols=["origin", "mode"])
    assert_same(town, clean, skims=town.path / "skims.parquet", trips=town.path / "trips")


@pytest.mark.parametrize(
    ("mark", "grouped", "parking"), [(",", "1.260", "0,5"), (".", "1,260", "0.5"), (",", "1.260", "1")]
)
def test_the_decimal_key_settles_thousands(town, mark, grouped, parking):
    zones = town.table("zones")
    clean = logsum.score(town, zones=zones.assign(parking=float(parking.replace(",", "."))))
    (town.path / "zones.csv").write_text(
        zones.assign(parking=parking).to_csv(index=False, sep=";").replace("1260", grouped)
    )
    message = faults(town)
    assert f'zones.csv, row 2: "{grouped}" in closes' in message and "decimal = " in message
    assert_same(town.edit("[parameters]", f'decimal = {{ zones = "{mark}" }}\n[parameters]'), clean)


def test_labelled_frames_are_joined_by_their_labels(town, clean):
    long = town.table("skims").set_index(["origin", "destination"])
    squares = {name: long[name].unstack().loc[ORDER, ORDER[::-1]].rename(columns=str) for name in long}
    assert_same(town, clean, skims=squares)
    assert_same(town, clean, skims=dict(long.items()))
    assert "km has no single row for zone 827" in faults(town, skims=squares | {"km": squares["km"][1:]})


def test_a_table_of_files_names_each_skim_or_period(town, clean):
    skims, document, files = town.table("skims"), town.document(), {}
    for name in ("km", "car_time", "bus_time"):
        files[name] = str(town.path / f"{name}.csv.gz")
        skims[["origin", "destination", name]].to_csv(files[name], sep=";", index=False, header=["FROM", "TO", "VALUE"])
    for period in ("AM", "PM"):
        own = skims[["origin", "destination"]].assign(car_time=skims[f"car_time__{period}"], other=0)
        files[period] = str(write_omx(town.path / f"{period}.omx", own, ORDER, {"taz": ORDER}))
    document["data"]["skims"] = files
    assert_same(document, clean)
    files["peak"] = files.pop("AM")
    assert '"peak" must be one of them, or a period' in faults(document)


def omx(path, matrix, lookups=(), attributes=None, **options):
    with h5py.File(path / "a.omx", "w") as file:
        file.create_dataset("data/x", data=matrix, **options).attrs.update(attributes or {})
        for name, ids, *axis in lookups:
            file[f"lookup/{name}"] = ids
            file[f"lookup/{name}"].attrs.update({"DIM": axis[0]} if axis else {})
    return lambda *zones: open_omx(path / "a.omx", np.array(zones), None)["x"]().tolist()


@pytest.mark.parametrize(("kind", "marker"), [(float, -1), (np.int16, [-1]), (np.float32, 999.99), (float, b"-1")])
def test_omx_cells_that_equal_its_na_attribute_are_missing(tmp_path, kind, marker):
    read = omx(tmp_path, np.array([[1, float(np.ravel(marker)[0])], [3, 4]], kind), attributes={"NA": marker})
    np.testing.assert_array_equal(read(1, 2), [[1, np.nan], [3, 4]])


def test_omx_compressed_by_blosc2(tmp_path):
    options = pytest.importorskip("hdf5plugin").Blosc2(cname="zstd")
    assert omx(tmp_path, np.eye(40), **options)(1, 40) == [[1, 0], [0, 1]]


def test_omx_lookups(tmp_path):
    matrix = np.arange(9).reshape(3, 3)
    labels = np.array(["Malmö".encode("latin-1"), b"Lund", b"Ystad"])
    assert omx(tmp_path, matrix, [("district", [2, 2, 1]), ("name", labels)])(3, 1, 2)[0] == [8, 6, 7]
    assert omx(tmp_path, matrix, [("name", labels)])("Ystad", "Malmö") == [[8, 6], [2, 0]]
    assert omx(tmp_path, matrix, [("from", [7, 8, 9], 0), ("to", [9, 8, 7], 1)])(7, 8) == [[2, 1], [5, 4]]
    assert omx(tmp_path, matrix[:2], [("from", [7, 8], 0), ("to", [9, 8, 7], 1)])(7, 8) == [[2, 1], [5, 4]]
    assert omx(tmp_path, matrix, [("taz", np.float32([1.1, 103.1, 2]))])("103.10", "2") == [[4, 5], [7, 8]]
    with pytest.raises(logsum.InputError, match="lacks or repeats the zones 3"):
        omx(tmp_path, matrix, [("taz", [0, 1, 2])])(1, 2, 3)


def test_the_town_compressed_as_activitysim_recommends(shared, town, clean):
    pytest.importorskip("hdf5plugin")
    assert_same(town, clean, skims=shared / "cases/files/town-blosc2.omx")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "2.5", "1,000"], [1234.5, 2.5, 1000]),
        (["1.234,5", "2,5", "1.000"], [1234.5, 2.5, 1000]),
        (["1 234,5", "1\u00a0260"], [1234.5, 1260]),
        (["1.234.567", "1.260"], [1234567, 1260]),
        (["1,260", "0,5"], [1.26, 0.5]),
        (["1.260", "0.5", "3"], [1.26, 0.5, 3]),
    ],
)
def test_a_column_that_shows_its_decimal_mark_is_read(tmp_path, cells, numbers):
    pd.DataFrame({"x": cells, "y": 1}).to_csv(tmp_path / "a.csv", sep=";", index=False)
    assert open_table(tmp_path / "a.csv", Source("zones"), ["x"]).numbers("x").tolist() == numbers


def test_ids_keep_their_spelling_far_down_a_file(tmp_path):
    (tmp_path / "a.csv").write_text("zone,x\n" + "7,1\n" * 50 + "\n1.10,1\n1E2,1\n")
    assert open_table(tmp_path / "a.csv", Source("zones"), ["zone"]).cells("zone").tolist()[-2:] == ["1.10", "1E2"]
