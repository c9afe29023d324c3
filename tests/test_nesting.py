"""Which pairs of models get a test, and the tests of nest scales."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, norm

import logsum
from logsum.core.errors import Faults
from logsum.core.formula.parse import Formulas
from logsum.core.formula.tree import ONE, apply, number, parameter, whole
from logsum.core.identity import Identity, functional_form
from logsum.core.parameters import read_parameters
from logsum.core.section import Section
from logsum.policy.nesting import Fitted, judge
from logsum.policy.scales import order_notes, scale_table

READS = ("x", "y", "z", "purpose")


def fitted(utility, scale=None, latent=(), data="same", independent=True, **entries):
    """An estimate at the given values, whose log-likelihood is three times its number of parameters."""
    faults = Faults()
    parameters = read_parameters(Section(entries, "parameters", faults))
    reader = Formulas(parameters, Section({}, "define", faults), READS)
    table = Section({"utility": utility, "scale": scale or "1"}, "", faults)
    utilities, scales = {"car": reader.terms(table, "utility", READS)}, reader.terms(table, "scale", READS)
    faults.raise_any()
    form = functional_form(parameters, utilities, {"modes": whole(scales[0])}, {"x": data}, latent)
    identity = Identity("sample", "choices", independent, None, json.loads(json.dumps(form, allow_nan=False)))
    theta, covariance = pd.Series(parameters.theta, parameters.names), 0.01 * np.eye(len(parameters.free))
    return Fitted(utility, "exact", 3.0 * len(theta), theta, [], covariance, {}, identity, covariance)


def held(value):
    return {"value": value, "fixed": True}


BOXCOX, SIZE = "b * boxcox(x, p)", "b * log(x + exp(w) * y)"
CURVE = {"knots": [0, 5, 9], "value": [0.1, 0.2, 0.4]}
NESTED = {
    "a fixed power": (fitted(BOXCOX, b=-1, p=held(0.5)), fitted(BOXCOX, b=-2, p=0.3)),
    "a power of 0": (fitted("b * log(x)", b=-1), fitted(BOXCOX, b=-2, p=0.3)),
    "a power of 1": (fitted("b * x", b=-1), fitted("b * x ** p", b=-2, p=0.9)),
    "a written power": (fitted("b * sqrt(x)", b=-1), fitted("b * x ** p", b=-2, p=0.9)),
    "a fixed scale": (fitted("b * x", "s", b=-1, s=held(1)), fitted("b * x", "s", b=-2, s=0.3)),
    "no nests": (fitted("b * x", b=-1), fitted("b * x", "s", b=-2, s=0.3)),
    "a dropped term": (fitted(SIZE, b=1, w=2), fitted(SIZE + " + c * (purpose == 'shop')", b=2, w=1, c=3)),
    "equal slopes": (fitted("b * (x + y)", "s", b=1, s=0.5), fitted("c * x + d * y", "s", c=2, d=3, s=0.4)),
    "a fixed kink": (fitted("b * min(x, k)", b=1, k=held(600)), fitted("b * min(x, k)", b=2, k=500)),
    "a fixed knot": (fitted("c(x)", "s", c=CURVE | {"fixed": [5]}, s=0.5), fitted("c(x)", "s", c=CURVE, s=0.4)),
    "a second spread": (
        fitted("b * x * z", latent=["z"], b=1),
        fitted("b * x * z + c * y * z", latent=["z"], b=2, c=1),
    ),
}
REFUSED = {
    "other variables": (fitted("b * log(y)", b=-1), fitted(BOXCOX, b=-2, p=0.3), "neither"),
    "other data": (fitted("b * log(x)", b=-1, data="other"), fitted(BOXCOX, b=-2, p=0.3), "neither"),
    "a far cap": (fitted("b * min(x, 1e7)", b=-1), fitted("b * x", "s", b=-2, s=0.3), "neither"),
    "another condition": (fitted("b * (x > 9e6)", b=1), fitted("b * (x > 8e6)", "s", b=2, s=0.3), "neither"),
    "a tangent": (fitted("b * x ** p", b=1, p=1), fitted("c * x + d * x * log(x) + e * y", c=1, d=1, e=1), "neither"),
    "another scale": (fitted("b * x", "0.5", b=1), fitted("b * x + c * y", "0.6", b=2, c=1), "neither"),
    "a lost power": (fitted("c * y", c=1), fitted(BOXCOX + " + c * y", b=2, p=0.3, c=1), "p has no effect"),
    "a square": (fitted("c * y", c=1), fitted("b ** 2 * x + c * y", b=2, c=1), "b has no effect"),
    "a weight of 0": (fitted("b * log(x)", b=1), fitted(SIZE, b=2, w=1), "AIC"),
    "a bound": (fitted("b * x", b=1), fitted("b * x", "s", b=2, s={"value": 0.3, "upper": 1}), "s on or beyond"),
    "no spread": (fitted("b * x", b=1), fitted("(b + s * z) * x", latent=["z"], b=2, s=1), "z has no effect"),
}


@pytest.mark.parametrize("name", NESTED)
def test_a_restriction_gets_its_likelihood_ratio_test(name):
    test = judge(*NESTED[name])
    assert (test.test, test.statistic, test.degrees) == ("likelihood ratio", 6, 1)
    assert test.p == pytest.approx(chi2.sf(6, 1))


@pytest.mark.parametrize("name", REFUSED)
def test_other_pairs_get_no_test(name):
    *pair, reason = REFUSED[name]
    assert (test := judge(*pair)).test == "none" and reason in test.reason


@pytest.mark.parametrize(("name", "statistic"), [("a fixed power", 0.2**2 / 0.01), ("equal slopes", 1 / 0.02)])
def test_a_wald_test_has_its_closed_form(name, statistic):
    small, large = (fit._replace(identity=fit.identity._replace(independent=False)) for fit in NESTED[name])
    assert judge(small, large)[2:4] == ("robust Wald", pytest.approx(statistic))
    assert "too few clusters" in judge(small, large._replace(robust=1e-12 * large.robust)).reason


def test_estimates_of_a_table_model_with_a_power_are_compared(example, tmp_path):
    bus = example("bus")
    linear = logsum.estimate(bus)
    bus.edit("choice.mileage", "boxcox(choice.mileage + 1, p)").edit("[parameters]", "[parameters]\np = 1")
    curved = logsum.estimate(bus, out=tmp_path / "curved")
    test = logsum.compare(linear, tmp_path / "curved").tests.iloc[0]
    assert test["test"] == "likelihood ratio"
    assert test["statistic"] == pytest.approx(2 * (curved.log_likelihood - linear.log_likelihood))


def test_a_larger_model_that_fits_worse_is_at_a_local_maximum():
    small, large = NESTED["no nests"]
    assert "local maximum" in judge(small, large._replace(log_likelihood=0.0)).reason


def test_scales_are_tested_against_1_and_against_the_scale_above():
    mode, place, names = parameter("mode"), parameter("place"), ["mode", "place"]
    scales = [("modes", mode, ONE), ("shops", apply("*", number(2), place), mode), ("same", mode, mode)]
    parameters = pd.DataFrame({"value": [0.5, 0.4], "at_bound": False}, names)
    table = scale_table(scales, parameters, pd.DataFrame([[0.01, 0.005], [0.005, 0.02]], names, names))
    assert table["t_against_1"].tolist() == pytest.approx([-5, -0.2 / 0.08**0.5, -5])
    assert table["t_against_above"].tolist() == pytest.approx([-5, 0.3 / 0.07**0.5, np.nan], nan_ok=True)
    assert table.at[1, "p_against_above"] == pytest.approx(2 * norm.sf(0.3 / 0.07**0.5))
    assert table["in_order"].tolist() == [True, False, True]
    assert [note.partition(",")[0] for note in order_notes(table)] == ["The scale of shops"]
