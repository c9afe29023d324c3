"""Faults in the model file and its formulas, and what the messages say."""

import subprocess
import sys

import pytest

import logsum


def faults(folder, **options):
    with pytest.raises(logsum.InputError) as caught:
        logsum.score(folder, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b_time * time", "b_tiem * time", 'unknown name "b_tiem". Did you mean "b_time"?'),
        ("vehicle = true", "vehical = true", 'modes.car.vehical: unknown key. Did you mean "vehicle"?'),
        ("[periods]", "[period]", 'Did you mean "periods"?'),
        ("b_time * time", "time if b_time < 0 else 0", "jumps as b_time changes"),
        ("b_time * time", "time // b_time", "jumps as b_time changes"),
        ("home_rate(t)", "home_rate", "home_rate is a curve"),
        ("home_rate(t)", "home_rate(duration)", "activities.home.per_minute: duration cannot be read here"),
        ("person.cars > 0", "person.cars > asc_bike", "the parameter asc_bike cannot appear here"),
        ("person.cars > 0", "person.cras > 0", 'persons.csv has no column "cras". Did you mean "cars"?'),
        ("person.cars > 0", "person.cars = 0", "To compare, write ==."),
        ("person.cars > 0", "person.cars == 'one'", "can never equal person.cars"),
        ("person.cars > 0", "__import__('os').getcwd()", "is not part of the formula language"),
        ("person.cars > 0", "1 +" * 5000 + "1", "nested too deeply"),
        ("tour == 'car'", "tour == 'bus'", "tour is never 'bus'"),
        ("purpose == 'work'", "purpose == 'wrok'", 'Did you mean "work"?'),
        ("done.work", "done.home", "done.home must name an activity other than home"),
        ("skim.km", "skim.kms", 'no matrix "kms". Did you mean "km"?'),
        ("b_time * time", "burden", "a definition cannot use itself"),
        ('at = "person.work_zone"', 'at = "zone"', "zone cannot be read here"),
        ("step = 30", "step = 35", "not a whole number of steps"),
        ('end = "25:00"', 'end = "01:00"', 'write "25:00"'),
        ('start = "05:00"', 'start = "5"', '"5" is not a clock time'),
        ("asc_car = -0.6", 'asc_car = "low"', "parameters.asc_car: must be a number"),
        ("asc_car = -0.6", "asc_car = nan", "parameters.asc_car: must be a number"),
        ("asc_car = -0.6", "asc_car = -0.6\ntime = 1", 'formulas already use the name "time"'),
        ("[0, 240, 600]", "[0, 640, 600]", "rising"),
        ('fixed = ["06:00"]', 'fixed = ["07:00"]', "not one of the knots"),
        ("[0.02, 0.008, -0.02]", "[0.02]", "one for each of the 3 knots"),
        ('"drop"', '"skip"', 'must be "stop" or "drop"'),
        ("vehicle = true", 'vehicle = true\ncodes = ["bus"]', "bus already stands for bus"),
        ("[activities.home]", "[activities.home]\nat = 1", "activities.home.at: unknown key"),
        ("step = 30", "step = ", "not valid TOML"),
        ('"zones.csv"', '"zone.csv"', 'no such file. Did you mean "zones.csv"?'),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named(town, old, new, message):
    assert message in faults(town.edit(old, new))


def test_faults_are_listed_together(town, capsys):
    town.edit("b_time * time", "b_tiem * tim").edit("max_times = 2", "max_time = 2").edit("step = 30", "step = 0")
    assert town.run("estimate") == 2
    message = capsys.readouterr().err
    assert all(word in message for word in ('"b_tiem"', '"tim"', "max_time:", "day.step"))


def test_faults_in_several_tables_are_listed_together(town):
    town.edit("shops", "stores", "zones.csv").edit("age", "years", "persons.csv").edit("07:17", "soon", "trips.csv")
    message = faults(town.edit("km", "miles", "skims.csv"))
    assert all(word in message for word in ('"shops"', '"age"', '"km"', 'trips.csv, row 2: depart "soon"'))


def test_help_and_faults_in_the_file_need_neither_pandas_nor_numba(town):
    town.edit("b_time * time", "b_tiem * time")
    script = f"""
import contextlib, sys
from logsum.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert main(["estimate", {str(town.path)!r}, "--out", {str(town.out)!r}]) == 2
print({{"pandas", "numba"}} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("zone.shops > 0 and ", "", "activities.shop.on_start: is missing or infinite for zone"),
        ('visit_start"', 'visit_start * person.work_start"', "visit.on_start: is missing or infinite for person 3"),
        ("person.age > 40", "person.min_work > 40", "activities.visit.available: is missing or infinite for person"),
        ("person.cars > 0", "not person.min_work", "modes.car.available: is missing or infinite for person"),
        ("0.3 * skim.km", "min(skim.bus_time, 1)", "modes.car.utility: is missing or infinite for person 1, zone"),
        ("time < 70", "skim.bus_time < 70", "modes.bike.available: is missing or infinite for zone"),
        (
            "min_duration = 50",
            'min_duration = "person.min_work"',
            "min_duration: is missing or infinite for person 3, 6",
        ),
    ],
)
def test_a_missing_value_that_reaches_a_result_is_an_error(town, old, new, message):
    assert message in faults(town.edit(old, new))


@pytest.mark.parametrize(
    "term",
    [
        "(0 if missing(person.work_start) else person.work_start)",
        "(person.worker and person.work_start)",
        "(not person.worker or person.work_start > 0)",
        "(person.work_start if done.work else 0)",
    ],
)
def test_what_python_would_skip_guards_a_missing_value(town, term):
    before = logsum.score(town).log_likelihood
    town.edit('"visit_start"', f'"visit_start + b_cost * 0 * {term}"')
    assert logsum.score(town).log_likelihood == pytest.approx(before, rel=1e-13)


def test_params_replace_values_fixed_ones_too(town):
    changed = logsum.score(town, params={"asc_bike": -2, "home_rate[06:00]": 0.01, "b_time": -0.1})
    town.edit("value = -0.9", "value = -2").edit("[0.0, -0.004", "[0.01, -0.004").edit(
        "b_time = -0.04", "b_time = -0.1"
    )
    assert changed.to_dict() == logsum.score(town).to_dict()
    assert "asc_bike" not in changed.gradient
    assert 'no parameter "b_tim". Did you mean "b_time"?' in faults(town, params={"b_tim": 1})


def test_results_from_another_step_are_refused(smallnet):
    assert smallnet.run("estimate") == 0
    results = smallnet.out / "results.json"
    assert logsum.score(smallnet, params=results).log_likelihood == pytest.approx(-1520.8603131690288, rel=1e-12)
    assert "estimated with step = 30" in faults(smallnet.edit("step = 30", "step = 15"), params=results)


@pytest.mark.parametrize("value", [1e15, 1e307, -1e307])
def test_values_beyond_float64_are_refused_not_misreported(town, value):
    assert "floating-point" in faults(town, params={"visit_rate": value})


def test_a_model_too_large_for_memory_says_so_first(grid):
    limited = "\n".join(f"[activities.errand{i}]\nmax_times = 1" for i in range(11))
    assert "GB of memory" in faults(
        grid.edit("step = 15", "step = 0.5").edit("[activities.home]", f"{limited}\n[activities.home]")
    )
