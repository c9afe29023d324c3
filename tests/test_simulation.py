import pandas as pd
import pytest

import logsum


def test_one_seed_gives_the_same_bytes_on_any_number_of_threads(grid):
    written = []
    for options in (["--threads", 1], ["--threads", 3], ["--seed", 5]):
        assert grid.run("simulate", "--seed", 4, *options) == 0
        written.append((grid.out / "trips.csv").read_bytes())
    assert written[0] == written[1] != written[2]


@pytest.mark.parametrize("name", ["grid", "town"])
def test_a_day_does_not_depend_on_who_else_is_in_the_file(example, name):
    folder = example(name)
    everyone, some = logsum.simulate(folder).trips, folder.table("persons").sample(5, random_state=0)
    stranger = some.head(1).assign(person="someone else")
    alone = logsum.simulate(folder, persons=pd.concat([stranger, some], ignore_index=True)).trips
    for person in some["person"]:
        own = alone[alone["person"] == str(person)].drop(columns="person")
        assert (
            own.to_numpy().tolist() == everyone[everyone["person"] == person].drop(columns="person").to_numpy().tolist()
        )


def test_simulated_days_are_scored_as_they_are(town):
    trips = logsum.simulate(town, seed=3).trips
    pd.testing.assert_frame_equal(logsum.check(town, trips=trips).plans, trips)


def test_simulate_reads_no_trips(town):
    (town.path / "trips.csv").unlink()
    assert logsum.simulate(town).persons == 10


def test_persons_without_any_feasible_plan_follow_on_infeasible(smallnet):
    persons = smallnet.table("persons").head(4).assign(work_zone=[2, 5, None, 0])
    skims = smallnet.table("skims")
    skims.loc[(skims["origin"] == 5) | (skims["destination"] == 5), skims.columns.str.endswith("time")] = 500
    smallnet.edit("max_times = 1", "max_times = 1\nmin_duration = 480")
    with pytest.raises(logsum.InfeasibleError, match=r"2 of 4 days(.|\n)*no feasible plan at all") as caught:
        logsum.simulate(smallnet, persons=persons, skims=skims)
    assert caught.value.infeasible["person"].tolist() == [2, 3]
    assert "activities.work.at is missing" in caught.value.infeasible["cause"][1]
    smallnet.edit("[parameters]", 'on_infeasible = "drop"\n[parameters]')
    result = logsum.simulate(smallnet, persons=persons, skims=skims)
    assert (result.dropped, set(result.trips["person"])) == (2, {1, 4})
    assert "2 left out" in str(result)
