"""Turn the São Paulo 1997 travel survey into a model folder. docs/sao-paulo.md says where to get its two files.

The diaries are not cleaned. The survey has no skims, so distances come from the zones' centres.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

MODELS = Path(__file__).parents[1] / "docs/models"


def short_names(text):
    return text.replace("sao-paulo.toml", "model.toml").replace("sao-paulo-", "")


def read_zones(survey, people):
    """Return the zones that have coordinates, and the straight-line kilometres between them."""
    points = pd.read_csv(survey / "coord_subzonas_1997.csv", sep=";", decimal=",")
    points = points.groupby("ZONA")[["CO_X", "CO_Y"]].mean()
    xy = (points - points.mean()).to_numpy() * [111.3 * np.cos(np.radians(23.55)), 110.7]
    zones = pd.DataFrame(xy, points.index.rename("zone"), ["x", "y"])
    for name, column in (("jobs", "ZONA_TRAB1"), ("residents", "ZONA_DOM")):
        zones[name] = people.groupby(column).FE_PESS.sum().reindex(points.index, fill_value=0).round().to_numpy()
    km = np.hypot(*(xy[:, None] - xy).transpose(2, 0, 1))
    np.fill_diagonal(km, np.sort(km, axis=1)[:, 1] / 2)
    return zones, km


def merge_zones(zones, km, count):
    """Group neighbouring zones by Ward's method. Return the districts, their distances, and each zone's district."""
    sizes = (zones["jobs"] + zones["residents"] + 1).to_numpy()
    points = np.repeat(zones[["x", "y"]].to_numpy(), copies := np.ceil(sizes / 10_000).astype(int), axis=0)
    labels = fcluster(linkage(points, "ward"), count, "maxclust")[np.cumsum(copies) - 1]  # busy places get more
    shares = pd.get_dummies(labels).to_numpy(float) * sizes[:, None]
    shares /= shares.sum(axis=0)
    districts = zones.groupby(labels).sum().rename_axis("zone")
    districts[["x", "y"]] = shares.T @ zones[["x", "y"]].to_numpy()
    harmonic = 1 / (shares.T @ (1 / km) @ shares)  # near pairs of zones count for more, as they do among trips
    return districts, harmonic, dict(zip(zones.index, labels, strict=True))


def activities(trips, purpose, escorting, zone):
    """Work and school count as such only in the person's own zone for them, and not when escorting someone."""
    own = escorting != 1
    conditions = {
        "home": purpose == 8,
        "work": own & (purpose <= 3) & (zone == trips.ZONA_TRAB1),
        "school": own & (purpose == 4) & (zone == trips.ZONA_ESC),
        "shop": own & (purpose == 5),
    }
    return np.select(list(conditions.values()), list(conditions), "other")


def make(survey, folder, size=None, seed=1, districts=None):
    folder.mkdir(parents=True, exist_ok=True)
    for model in MODELS.glob("sao-paulo*.toml"):
        (folder / short_names(model.name)).write_text(short_names(model.read_text("utf-8")), "utf-8")
    rows = pd.read_csv(survey / "OD_1997_consolidado.csv.gz", sep=";", decimal=",")
    people = rows.drop_duplicates("ID_PESS")

    zones, km = read_zones(survey, people)
    zone_of = {zone: zone for zone in zones.index}
    if districts:
        zones, km, zone_of = merge_zones(zones, km, districts)
    zones.round(2).to_csv(folder / "zones.csv")
    pairs = pd.MultiIndex.from_product([zones.index] * 2, names=["origin", "destination"])
    pd.DataFrame({"km": km.ravel().round(2)}, index=pairs).to_csv(folder / "skims.csv")

    def placed(column):
        return column.map(zone_of).astype("Int64")

    people = people[people.ZONA_DOM.isin(zone_of)]
    people = people.sample(size, random_state=seed).sort_index() if size else people
    pd.DataFrame(
        {
            "person": people.ID_PESS,
            "family": people.ID_FAM,
            "weight": people.FE_PESS,
            "home": placed(people.ZONA_DOM),
            "cars": people.QT_AUTO,
            "age": people.IDADE,
            "work_zone": placed(people.ZONA_TRAB1),
            "school_zone": placed(people.ZONA_ESC),
        }
    ).to_csv(folder / "persons.csv", index=False)

    trips = rows[(rows.ZONA_ORIG > 0) & rows.ID_PESS.isin(people.ID_PESS)]
    pd.DataFrame(
        {
            "person": trips.ID_PESS,
            "depart": trips.H_SAIDA.map("{:02}:".format) + trips.MIN_SAIDA.map("{:02}".format),
            "origin": placed(trips.ZONA_ORIG).fillna(trips.ZONA_ORIG),  # a zone without coordinates keeps its number
            "destination": placed(trips.ZONA_DEST).fillna(trips.ZONA_DEST),
            "mode": trips.MODO_PRIN,
            "activity": activities(trips, trips.MOTIVO_DEST, trips.SERV_PAS_DEST, trips.ZONA_DEST),
            "activity_left": activities(trips, trips.MOTIVO_ORIG, trips.SERV_PAS_ORIG, trips.ZONA_ORIG),
        }
    ).to_csv(folder / "trips.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey", type=Path, help="the folder with the survey's files")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--persons", type=int, help="a random sample; everyone by default")
    parser.add_argument("--districts", type=int, choices=range(2, 201), metavar="N", help="merge the zones into N")
    args = parser.parse_args()
    make(args.survey, args.folder, args.persons, districts=args.districts)
