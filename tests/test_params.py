"""Which values a results file supplies, in every command."""

import functools
from pathlib import Path

import pytest

import logsum
from logsum import InputError

MODELS = Path(__file__).parent / "stored/models"
SMALLNET, BUS = MODELS / "smallnet", MODELS / "bus"
COMMANDS = {
    "check": logsum.check,
    "score": logsum.score,
    "simulate": logsum.simulate,
    "validate": logsum.validate,
    "omx": logsum.export_omx,
    "matsim": logsum.export_matsim,
    "base": lambda model, params: logsum.welfare(model, {}, money=-1, params=params),
}


def variant(base=SMALLNET, **changes):
    return {"extends": str(base), **changes}


def tolled(toll):
    return variant(
        parameters={"toll": {"value": toll, "fixed": True}}, modes={"car": {"utility": "inherited - 0.00088 * toll"}}
    )


@functools.cache
def full_fit():
    return logsum.estimate(SMALLNET)


WITHOUT_BETA = variant(parameters={"beta": {"value": 0, "fixed": True}})
ONE_MORE = variant(parameters={"asc": 0.5}, modes={"car": {"utility": "inherited + asc"}})


def test_a_value_that_the_scenario_fixes_stays():
    fit = logsum.estimate(tolled(0))
    free = fit.parameters.query("not fixed")["value"]
    found = logsum.welfare(tolled(0), {"parameters": {"toll": 500}}, money=-0.00088, params=fit)
    before, after = (logsum.score(tolled(toll), params=free).persons["logsum"] for toll in (0, 500))
    assert found.interval[0] < found.total == pytest.approx((after - before).sum() / 0.00088)
    assert found.interval[1] < 0
    cars = [logsum.export_omx(tolled(toll), params=fit).matrices["car"].sum() for toll in (0, 500)]
    assert cars[1] < 0.9 * cars[0]
    assert logsum.score(tolled(0), params=dict(free, toll=500)).persons["logsum"].tolist() == after.tolist()


def test_a_restriction_survives_start_values_from_the_full_fit(caplog):
    restricted = logsum.estimate(WITHOUT_BETA, params=full_fit())
    assert "beta, which the model fixes" in caplog.text
    assert 2 * (full_fit().log_likelihood - restricted.log_likelihood) == pytest.approx(384.16, abs=0.01)
    assert logsum.compare(restricted, full_fit()).tests.at[0, "statistic"] == pytest.approx(384.16, abs=0.01)
    assert logsum.score(WITHOUT_BETA, params=full_fit()).log_likelihood < restricted.log_likelihood
    with pytest.raises(InputError, match="no estimate of beta"):
        logsum.score(SMALLNET, params=restricted)
    assert logsum.estimate(SMALLNET, params=restricted).log_likelihood == pytest.approx(full_fit().log_likelihood)


def test_a_fixed_value_adds_nothing_to_an_interval():
    held = variant(parameters={"theta_travel": {"value": 1, "fixed": True}})
    found = logsum.welfare(held, {}, money=-1, params=full_fit(), ratios={"r": "2 * theta_travel"}).ratios
    assert found.loc[0, ["value", "std_error"]].tolist() == [2, 0]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ONE_MORE, "no estimate of asc"),
        (variant(day={"step": 60}), "estimated with step = 30, and this model has step = 60"),
        (variant(day={"start": "03:00"}), "start = 00:00, and this model has start = 03:00"),
        (variant(day={"end": "25:00"}), "end = 24:00, and this model has end = 25:00"),
    ],
)
def test_results_of_another_model_are_refused(command, model, message):
    with pytest.raises(InputError, match=message):
        COMMANDS[command](model, params=full_fit())


def test_a_free_parameter_of_the_scenario_alone_is_refused():
    with pytest.raises(InputError, match=r"scenario: params: .*no estimate of asc"):
        logsum.welfare(SMALLNET, ONE_MORE, money=-1, params=full_fit())


def test_a_scenarios_new_value_is_never_lost_to_an_estimate():
    with pytest.raises(InputError, match=r"scenario: .*delta.*fixed = true"):
        logsum.welfare(SMALLNET, {"parameters": {"delta": 0.05}}, money=-1, params=full_fit())
    held = {"parameters": {"delta": {"value": 0.05, "fixed": True}}}
    assert logsum.welfare(SMALLNET, held, money=-1, params=full_fit()).interval[0] > 0


def test_an_estimate_starts_from_whatever_fits(caplog):
    larger = logsum.estimate(ONE_MORE, params=full_fit())
    assert "no estimate of asc" in caplog.text
    assert logsum.estimate(SMALLNET, params=larger).log_likelihood == pytest.approx(full_fit().log_likelihood)
    assert "asc, which the model lacks" in caplog.text
    with pytest.raises(InputError, match="estimated asc, which the model lacks"):
        logsum.score(SMALLNET, params=larger)


def test_table_results_hold_for_their_discount_and_horizon(caplog):
    fit, impatient = logsum.estimate(BUS), variant(BUS, markov={"discount": 0.9})
    for model, message in (
        (impatient, "with discount = 0.9999, and this model has discount = 0.9"),
        (variant(BUS, markov={"horizon": 5}), "with no horizon, and this model has horizon = 5"),
        (SMALLNET, "for a table model"),
    ):
        with pytest.raises(InputError, match=message):
            logsum.score(model, params=fit)
    assert logsum.estimate(impatient, params=fit).converged
    assert "start values were estimated with discount = 0.9999" in caplog.text
