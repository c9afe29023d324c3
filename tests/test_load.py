"""A loaded model gives what its files give, builds once, and never changes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import logsum
from logsum.dayplan.observed import ObservedDays
from logsum.dayplan.population import DayPlanPopulation


@pytest.fixture
def builds(monkeypatch):
    """The names of the classes that have been built since."""
    made = []
    for kind in (ObservedDays, DayPlanPopulation):

        def counting(self, *arguments, build=kind.__init__):
            made.append(type(self).__name__)
            build(self, *arguments)

        monkeypatch.setattr(kind, "__init__", counting)
    return made


def same(one, other):
    first, second = one.tables(), other.tables()
    assert list(first) == list(second) and first
    for name in first:
        pd.testing.assert_frame_equal(first[name], second[name], rtol=1e-9)


def dearer(folder):
    return folder.table("skims").eval("car_cost = 3 * car_cost")


def test_every_function_gives_what_it_gives_for_the_files(smallnet):
    model, values = logsum.load(smallnet), {"delta": 0.025}
    logsum.score(model)
    for function in (
        logsum.check,
        logsum.score,
        logsum.estimate,
        logsum.simulate,
        logsum.export_omx,
        logsum.export_matsim,
    ):
        same(function(model, params=values), function(smallnet, params=values))
    same(*(logsum.validate(own, params=values, holdout=0) for own in (model, smallnet)))
    same(logsum.score(pickle.loads(pickle.dumps(model))), logsum.score(smallnet))


def test_either_side_of_welfare_may_be_loaded(smallnet):
    model, skims = logsum.load(smallnet), dearer(smallnet)
    asked = {"money": -1, "totals": {"x": "delta * time"}, "params": {"delta": 0.02}}
    wanted = logsum.welfare(smallnet, {}, scenario_tables={"skims": skims}, **asked)
    assert wanted.total < 0
    logsum.welfare(model, model, **asked | {"params": None})
    for base in (model, smallnet):
        same(logsum.welfare(base, model.replace(skims=skims), **asked), wanted)
    formula = {"modes": {mode: {"utility": "inherited - 0.00176 * skim.car_cost"} for mode in ("car", "passenger")}}
    assert logsum.welfare(model, formula, **asked).total == pytest.approx(wanted.total)
    same(logsum.welfare(model, {}, scenario_tables={"skims": skims}, **asked), wanted)


def test_a_scenario_has_the_loaded_tables_unless_it_names_its_own(smallnet):
    model = logsum.load(smallnet, skims=dearer(smallnet))
    assert logsum.welfare(model, {}, money=-1).total == 0
    smallnet.table("skims").to_csv(smallnet.path / "other.csv", index=False)
    assert logsum.welfare(model, {"data": {"skims": str(smallnet.path / "other.csv")}}, money=-1).total > 0


def test_only_a_fixed_value_rebuilds(smallnet, builds):
    smallnet.edit("theta_travel = 1.0", "theta_travel = { value = 1, fixed = true }")
    model = logsum.load(smallnet)
    for delta in (0.01, 0.02):
        logsum.score(model, params={"delta": delta, "theta_travel": 1})
        logsum.simulate(model, params={"delta": delta})
    logsum.simulate(model.replace(trips=smallnet.table("trips")[:0]))
    assert builds == ["ObservedDays", "DayPlanPopulation"]
    changed = logsum.score(model, params={"theta_travel": 0.5})
    assert builds[2:] == ["ObservedDays"]
    same(changed, logsum.score(smallnet, params={"theta_travel": 0.5}))
    same(logsum.score(model), logsum.score(smallnet))


def test_a_loaded_model_needs_none_of_its_files_again(smallnet):
    tables = {"skims": dearer(smallnet), "zones": smallnet.table("zones").eval("shops = 1.1 * shops")}
    wanted = {name: logsum.score(smallnet, **{name: table}) for name, table in tables.items()}
    model, trips = logsum.load(smallnet), logsum.export_omx(smallnet)
    for path in smallnet.path.iterdir():
        path.unlink()
    for name, table in tables.items():
        same(logsum.score(model.replace(**{name: table})), wanted[name])
        same(logsum.score(model, **{name: table}), wanted[name])
    same(logsum.export_omx(model), trips)


def test_a_table_model_needs_none_of_its_files_again(example):
    bus = example("bus")
    unobserved = bus.document()
    del unobserved["data"]["observations"]
    wanted, models = [logsum.score(bus), logsum.solve(unobserved)], [logsum.load(bus), logsum.load(unobserved)]
    choices = bus.table("choices")
    for path in bus.path.iterdir():
        path.unlink()
    same(logsum.score(models[0].replace(choices=choices)), wanted[0])
    same(logsum.solve(models[1]), wanted[1])


def test_later_changes_to_the_callers_objects_do_not_reach_it(smallnet):
    document, persons, skims = smallnet.document(), smallnet.table("persons"), smallnet.table("skims")
    size = len(smallnet.table("zones"))
    matrices = {name: np.full((size, size), 20.0) for name in skims.columns[2:]}
    wanted = logsum.simulate(smallnet, skims=matrices)
    model = logsum.load(document, persons=persons).replace(skims=matrices)
    persons.loc[:, "has_car"], matrices["car_time"][:], document["modes"]["car"]["utility"] = 0, 90, "0"
    logsum.export_omx(model).zones[:] = 0
    same(logsum.simulate(model), wanted)
    assert logsum.welfare(model, {}, money=-1).total == 0


def test_bare_matrices_keep_their_zones_when_those_are_reordered(smallnet):
    zones, skims = smallnet.table("zones"), smallnet.table("skims").set_index(["origin", "destination"])
    matrices = {name: cells.unstack().loc[zones["zone"], zones["zone"]].to_numpy() for name, cells in skims.items()}
    moved = logsum.load(smallnet, skims=matrices).replace(zones=zones[::-1])
    assert logsum.score(moved).log_likelihood == pytest.approx(logsum.score(smallnet).log_likelihood)
    found = logsum.welfare(smallnet, {}, money=-1, skims=matrices, scenario_tables={"zones": zones[::-1]})
    assert found.total == pytest.approx(0, abs=1e-9)


def test_new_persons_need_no_diaries(smallnet):
    persons = smallnet.table("persons")[:7].assign(person=list("abcdefg"))
    assert logsum.simulate(logsum.load(smallnet).replace(persons=persons)).persons == 7
    assert logsum.simulate(logsum.load(smallnet.edit('trips = "trips.csv"', ""))).persons == 200


@pytest.mark.parametrize(("name", "parameter"), [("smallnet", "delta"), ("bus", "rc")])
def test_threads_may_share_it(example, name, parameter):
    model = logsum.load(folder := example(name))
    values = [{parameter: model.parameters.at[parameter, "value"] * share} for share in (0.5, 0.8, 1.1, 1.4)]
    wanted = [logsum.score(folder, params=own).log_likelihood for own in values]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda own: logsum.score(model, params=own).log_likelihood, values * 3)
    assert list(found) == pytest.approx(wanted * 3, rel=1e-10)


def test_faults_show_where_the_table_is_given(smallnet):
    model = logsum.load(smallnet)
    with pytest.raises(logsum.InputError, match="car_time"):
        model.replace(skims=smallnet.table("skims").drop(columns="car_time"))
    with pytest.raises(TypeError, match='Did you mean "skims"'):
        model.replace(skim=None)
    with pytest.raises(logsum.InputError, match="would be overwritten"):
        logsum.simulate(model, out=smallnet.path)


def test_it_shows_itself(smallnet, example):
    page = logsum.load(smallnet.edit("[modes.walk]", '[modes."<b>"]\ncodes = ["walk"]'))._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "theta_travel" in page
    assert "discount = 0.9999" in repr(logsum.load(example("bus")))
