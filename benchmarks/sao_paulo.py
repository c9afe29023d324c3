"""Turn the São Paulo 1997 travel survey into a model folder. docs/sao-paulo.md says where to get its two files.

The diaries are not cleaned. The survey has no skims, so distances come from the zones' centres.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd


def make(survey, folder, size=None, seed=1):
    folder.mkdir(parents=True, exist_ok=True)
    for model in (Path(__file__).parents[1] / "docs/models").glob("sao-paulo*.toml"):
        (folder / model.name.replace("sao-paulo-", "").replace("sao-paulo", "model")).write_bytes(model.read_bytes())
    rows = pd.read_csv(survey / "OD_1997_consolidado.csv.gz", sep=";", decimal=",")
    people = rows.drop_duplicates("ID_PESS")

    points = (
        pd.read_csv(survey / "coord_subzonas_1997.csv", sep=";", decimal=",").groupby("ZONA")[["CO_X", "CO_Y"]].mean()
    )
    xy = (points - points.mean()).to_numpy() * [111.3 * np.cos(np.radians(23.55)), 110.7]

    def total(column):
        return people.groupby(column).FE_PESS.sum().reindex(points.index, fill_value=0).round().to_numpy()

    pd.DataFrame(
        {
            "zone": points.index,
            "x": xy[:, 0].round(2),
            "y": xy[:, 1].round(2),
            "jobs": total("ZONA_TRAB1"),
            "population": total("ZONA_DOM"),
        }
    ).to_csv(folder / "zones.csv", index=False)
    km = np.hypot(*(xy[:, None] - xy).transpose(2, 0, 1))
    np.fill_diagonal(km, np.sort(km, axis=1)[:, 1] / 2)
    pairs = pd.MultiIndex.from_product([points.index] * 2, names=["origin", "destination"])
    pd.DataFrame({"km": km.ravel().round(2)}, index=pairs).to_csv(folder / "skims.csv")

    people = people[people.ZONA_DOM.isin(points.index)]
    people = people.sample(size, random_state=seed).sort_index() if size else people

    def known(zones):
        return zones.where(zones.isin(points.index)).astype("Int64")

    pd.DataFrame(
        {
            "person": people.ID_PESS,
            "family": people.ID_FAM,
            "weight": people.FE_PESS,
            "home": people.ZONA_DOM,
            "cars": people.QT_AUTO,
            "age": people.IDADE,
            "work_zone": known(people.ZONA_TRAB1),
            "school_zone": known(people.ZONA_ESC),
        }
    ).to_csv(folder / "persons.csv", index=False)

    trips = rows[(rows.ZONA_ORIG > 0) & rows.ID_PESS.isin(people.ID_PESS)]
    purpose, own = trips.MOTIVO_DEST, trips.SERV_PAS_DEST != 1
    activity = np.select(
        [
            purpose == 8,
            own & (purpose <= 3) & (trips.ZONA_DEST == trips.ZONA_TRAB1),
            own & (purpose == 4) & (trips.ZONA_DEST == trips.ZONA_ESC),
            own & (purpose == 5),
        ],
        ["home", "work", "school", "shop"],
        "other",
    )
    depart = trips.H_SAIDA.map("{:02}:".format) + trips.MIN_SAIDA.map("{:02}".format)
    pd.DataFrame(
        {
            "person": trips.ID_PESS,
            "depart": depart,
            "origin": trips.ZONA_ORIG,
            "destination": trips.ZONA_DEST,
            "mode": trips.MODO_PRIN,
            "activity": activity,
        }
    ).to_csv(folder / "trips.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey", type=Path, help="the folder with the survey's files")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--persons", type=int, help="a random sample; everyone by default")
    args = parser.parse_args()
    make(args.survey, args.folder, args.persons)
