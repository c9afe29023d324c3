"""Seeded random formulas, clock times and diaries, each held to a property."""

import math
import random

import numpy as np
import pandas as pd
import pytest

import logsum
from logsum.core.clock import format_clock, parse_clock
from logsum.core.errors import Faults
from logsum.core.formula.parse import Formulas
from logsum.core.formula.tree import evaluate
from logsum.core.parameters import Parameter, Parameters
from logsum.core.section import Section

FUNCTIONS = {"min": min, "max": max, "abs": abs, "exp": math.exp, "log": math.log, "sqrt": math.sqrt}


def random_formula(rng, depth, linear=False):
    """With `linear`, the parameters a and b may enter where that keeps it linear in them."""
    if depth == 0:
        return rng.choice(["x", "y", "z", "0", "1", "2.5", "True", *["a", "b"] * 2 * linear])
    shapes = [
        "({L} + {L})", "({L} - {L})", "({L} * {P})", "({P} * {L})", "({L} / {P})", "-{L}", "({L} if {P} else {L})",
        "({P} and {L})", "({P} or {L})", "({P} // {P})", "({P} % {P})", "(abs({P}) ** 0.7)", "({P} < {P} <= {P})",
        "({P} != {P})", "(not {P})", "({P} in (0, 1, {P}))", "min({P}, {P}, {P})", "max({P}, {P})", "exp({P} / 9)",
        "log({P})", "sqrt({P})",
    ]  # fmt: skip
    first, *rest = rng.choice(shapes).split("{")
    return first + "".join(
        random_formula(rng, rng.randrange(depth), linear and part[0] == "L") + part[2:] for part in rest
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_formula_means_what_python_means(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(400):
        source, faults = random_formula(rng, 4, linear=True), Faults()
        values = {name: rng.choice([0.0, 1.0, -2.0, rng.uniform(-3, 3)]) for name in "xyzab"}
        formulas = Formulas(
            Parameters({name: Parameter(name) for name in "ab"}, {}), Section({}, "", faults), ["x", "y", "z"]
        )
        terms = formulas.terms(Section({"f": source}, "", faults), "f", list("xyz"))
        assert not faults.messages, source
        try:
            wanted = eval(source, FUNCTIONS | values)
        except (ArithmeticError, ValueError):
            continue
        found = sum(values.get(term.parameter, 1) * evaluate(term.feature, values.get) for term in terms)
        assert found == pytest.approx(float(wanted), rel=1e-9, abs=1e-9), (source, values)
        compared += 1
    assert compared > 200


def test_every_spelling_of_a_clock_time_reads_alike():
    rng = random.Random(0)
    for _ in range(2000):
        hour, minute, second = rng.randrange(48), rng.randrange(60), rng.choice([0, rng.randrange(60)])
        minutes, rest = 60 * hour + minute + second / 60, f"{minute:02}:{second:02}"
        spellings = [f"{hour}:{rest}", f" {hour:02}:{rest}.0 ", format_clock(minutes)]
        spellings += [f"{hour}:{minute:02}", f"{hour}h{minute:02}"] * (second == 0)
        spellings += [
            f"{hour % 12 or 12}:{rest}{rng.choice(['', ' '])}{'ap'[hour // 12 % 2]}{rng.choice(['m', '.M.'])}"
        ] * (hour < 24)
        assert [parse_clock(text) for text in spellings] == pytest.approx([minutes] * len(spellings))
        with pytest.raises(logsum.InputError):
            parse_clock(f"{hour}:{minute + 60}")


@pytest.mark.parametrize("seed", range(5))
def test_a_diary_is_kept_whole_or_dropped_whole_whatever_its_neighbours(grid, seed):
    rng, persons = np.random.default_rng(seed), grid.table("persons")[:150]
    clean = logsum.simulate(grid, persons=persons, seed=seed).trips.drop(columns="arrive")
    model = grid.document()
    model["data"] |= {"on_infeasible": "drop", "depart_resolution": 0}
    trips = clean.assign(depart=[format_clock(parse_clock(t) + rng.integers(-7, 8)) for t in clean["depart"]]).astype(
        object
    )
    damaged = rng.choice(len(trips), 30, replace=False)
    for row in damaged[:22]:
        column = rng.choice(["depart", "origin", "destination", "mode", "activity"])
        trips.loc[row, column] = rng.choice(np.array([None, *trips[column].unique()[:6]], object))
    trips = trips.drop(damaged[22:]).sample(frac=1, random_state=seed)
    found = logsum.check(model, persons=persons, trips=trips)

    touched, dropped = set(clean["person"][damaged]), set(found.infeasible["person"])
    assert set() < dropped <= touched and found.persons + found.dropped == len(persons)
    assert (
        found.plans.value_counts("person").to_dict()
        == trips[~trips["person"].isin(dropped)].value_counts("person").to_dict()
    )
    untouched = [own[~own["person"].isin(touched)].reset_index(drop=True)[list(clean)] for own in (found.plans, clean)]
    pd.testing.assert_frame_equal(*untouched, check_dtype=False)  # a column with blanks holds objects
    kept = persons[~persons["person"].isin(dropped)]
    pd.testing.assert_frame_equal(logsum.check(model, persons=kept, trips=found.plans).plans, found.plans)
