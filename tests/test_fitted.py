"""Fitted value iteration, against closed forms and plain value iteration."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from pages import follow
from scipy.special import logsumexp, ndtr, softmax
from scipy.stats import kstest
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from logsum import InputError
from logsum.fitted import Grid, Gym, Kernel, Linear, Neighbours, Neural, Polynomial, fit_values, learn_step, load

SHARE, DISCOUNT, SAVED = 0.4, 0.95, np.linspace(0.2, 0.6, 11)
OUTPUTS, PROBES = np.random.default_rng(0).uniform(0.2, 1.5, (400, 1)), np.linspace(0.3, 1.3, 20)
SIX = [Linear(np.log, intercept=True), Polynomial(5), Neural((12,)), Grid([80]), Neighbours(3), Kernel(0.04)]


def grow(states, saved, rng):
    output = states[:, 0]
    return (saved * output) ** SHARE * rng.lognormal(0, 0.1, len(output)), np.log((1 - saved) * output), False


def growth_value(output):
    best = SHARE * DISCOUNT
    return (np.log(1 - best) + best * np.log(best) / (1 - best)) / (1 - DISCOUNT) + np.log(output) / (1 - best)


def logged_growth(taken):
    rng = np.random.default_rng(1)
    seen = rng.uniform(0.2, 1.5, (len(taken), 1))
    after, rewards, _ = grow(seen, taken, rng)
    return learn_step(seen, taken, rewards, after)


@pytest.fixture(scope="module")
def learnt():
    return logged_growth(SAVED.repeat(400))


@pytest.mark.parametrize("approximator", SIX, ids=lambda a: type(a).__name__)
def test_growth_has_its_closed_form_and_survives_a_file(approximator, learnt, tmp_path):
    for step, tolerance in ((learnt, 0.03), (grow, 0.01)):
        fit = fit_values(step, SAVED, OUTPUTS, approximator, discount=DISCOUNT, draws=10)
        assert fit.converged and fit.value(PROBES) == pytest.approx(growth_value(PROBES), rel=tolerance)
    assert np.median(fit.policy(PROBES)) == pytest.approx(SHARE * DISCOUNT, abs=0.05)
    fit.save(tmp_path / "fit")
    again = load(tmp_path / "fit", grow, approximator=approximator if isinstance(approximator, Linear) else None)
    assert again.value(PROBES) == pytest.approx(fit.value(PROBES), rel=1e-10) and again.converged
    assert (again.policy(PROBES) == fit.policy(PROBES)).all() and (again.residuals == fit.residuals).all()


def test_draws_are_spread_evenly_and_are_independent_within_one():
    seen = []

    def step(states, action, rng):
        seen.append([rng.random(4000), ndtr(rng.normal(2, 3, 4000) / 3 - 2 / 3), rng.uniform(np.zeros(4000))])
        return states, rng.normal() + rng.exponential(), True

    fit_values(step, 2, [0], Linear(), discount=0.5, draws=6)
    first, second = np.split(np.array(seen), 2)
    assert (first == second).all() and (np.arange(6) == np.sort(np.floor(6 * first), axis=0).T).all()
    for draw in first:
        assert kstest(draw.ravel(), "uniform").pvalue > 1e-3 and np.corrcoef(draw) == pytest.approx(np.eye(3), abs=0.06)


def put(shock):
    """Longstaff and Schwartz (2001), table 1: strike 40, rate 6%, volatility 20%, and 50 dates in one year."""

    def step(prices, exercise, rng):
        if exercise:
            return prices, np.maximum(40 - prices, 0), True
        return prices * np.exp(0.04 / 50 + 0.2 / 50**0.5 * shock(rng, prices.shape)), 0, False

    options = {"discount": np.exp(-0.06 / 50), "horizon": 50, "initial": lambda prices: np.maximum(40 - prices, 0)}
    return partial(fit_values, step, [False, True], [15, 80], Grid([500]), **options)


@pytest.mark.parametrize("seed", range(3))
def test_the_american_put_has_its_published_values_by_default(seed, tmp_path):
    fit, published = put(lambda rng, shape: rng.normal(size=shape))(seed=seed), [4.478, 3.250, 2.314, 1.617, 1.110]
    assert fit.converged and fit.value([36, 38, 40, 42, 44]) == pytest.approx(published, rel=0.01)
    assert 0 < fit.draws_error == fit.error_bound < 0.04 and f"{fit.draws:,} draws" in repr(fit)
    fit.save(tmp_path / "put.npz")
    assert repr(load(tmp_path / "put.npz")) == repr(fit)


def test_the_error_of_too_few_draws_is_reported(monkeypatch):
    solve = put(lambda rng, shape: rng.normal(size=shape))
    for draws in 1, 4:
        fit = solve(draws=draws)
        assert fit.error_bound > abs(fit.value([36])[0] - 4.478) > 0.02
    monkeypatch.setattr("logsum.fitted.fit._MOST_OUTCOMES", 1)
    own = np.random.default_rng(0)
    assert put(lambda rng, shape: own.normal(size=shape))().status == "too few draws"


@pytest.mark.parametrize(
    "step",
    [
        lambda s, a, rng: (s, rng.integers(1, 7, len(s)), True),
        lambda s, a, rng: (s, rng.choice([2, 8], len(s), p=[0.75, 0.25]), True),
        lambda s, a, rng: (s, 14 * (rng.random(len(s)) < 0.5) * (rng.random(len(s)) < 0.5), True),
        lambda s, a, rng: (s, rng.poisson(3.5, len(s)), True),
        lambda s, a, rng: [(0.5, s, rng.exponential(7, len(s)), True), (0.5, s, 0, True)],
    ],
)
def test_any_kind_of_chance_gets_enough_draws(step):
    fit = fit_values(step, 1, np.arange(20), Linear(), discount=1)
    assert fit.converged and fit.draws > 1 and fit.value([10]) == pytest.approx(3.5, rel=0.01)


def test_a_model_without_chance_is_called_once():
    fit = fit_values(to_two, 1, [1, 2], Linear(), discount=0.5)
    assert (fit.draws, fit.draws_error) == (1, 0)


def test_a_pipeline_gets_the_states_as_they_are_however_it_is_wrapped():
    logs = make_pipeline(FunctionTransformer(np.log), LinearRegression())
    solve = partial(fit_values, lambda s, a, rng: (s, np.log(s), True), 1, OUTPUTS, discount=1, horizon=1)
    for regressor in (
        GridSearchCV(logs, {"linearregression__positive": [False]}, cv=2),
        VotingRegressor([("only", logs)]),
        GridSearchCV(TransformedTargetRegressor(), {"regressor": [logs]}, cv=2),
    ):
        assert solve(regressor).value(PROBES) == pytest.approx(np.log(PROBES))


def test_continuous_actions_are_learnt():
    step = logged_growth(np.random.default_rng(2).uniform(0.2, 0.6, 4000))
    fit = fit_values(step, SAVED, OUTPUTS, Polynomial(5), discount=DISCOUNT)
    assert step.actions is None and fit.value(PROBES) == pytest.approx(growth_value(PROBES), rel=0.03)


@pytest.mark.parametrize(
    "approximator",
    [Linear(), Polynomial(3), Grid([9, 9]), Neighbours(4), Kernel(0.3), KNeighborsRegressor(4), LinearRegression()],
)
def test_units_do_not_matter(approximator):
    states, found = np.random.default_rng(0).uniform(-1, 1, (200, 2)), []
    for units in (np.ones(2), np.array([1e-3, 1e6])):

        def step(states, push, rng, units=units):
            x, v = (states / units).T
            return np.column_stack([0.7 * x + 0.2 * v, 0.5 * v + push]) * units, -(x**2) - v**2, False

        fit = fit_values(step, [-0.3, 0, 0.3], states * units, approximator, discount=0.5)
        found.append(fit.value(0.9 * states * units))
    assert fit.converged and found[1] == pytest.approx(found[0], rel=1e-5)


class Finite:
    """Six states, of which the last ends the episode, and three actions, one of them barred in one state."""

    states = np.arange(6.0)

    def __init__(self, ends=True):
        rng = np.random.default_rng(3)
        self.moves, self.rewards = rng.dirichlet(np.ones(6), (3, 6)), rng.normal(size=(3, 6))
        self.rewards[2, 1], self.goes_on = -np.inf, np.arange(6) < 6 - ends

    def step(self, states, action, rng):
        at = states[:, 0].astype(int)
        moves, rewards = self.moves[action, at].T, self.rewards[action, at]
        return [(moves[to], np.full_like(states, to), rewards, not self.goes_on[to]) for to in range(6)]

    def q(self, values, discount):
        return self.rewards + discount * self.moves @ (values * self.goes_on)

    def solve(self, discount, reduce, rounds=1500, values=0.0):
        for _ in range(rounds):
            values = reduce(self.q(values, discount))
        return values

    def fit(self, approximator=None, **options):
        return fit_values(self.step, 3, self.states, approximator or Grid([self.states]), **options)


def best(q):
    return q.max(axis=0)


@pytest.mark.parametrize("discount, ends", [(0, True), (0.9, True), (0.98, False), (1, True)])
@pytest.mark.parametrize("approximator", [None, Neighbours(1), Kernel(0.01), Polynomial(5)])
def test_a_finite_problem_is_solved_exactly(discount, ends, approximator):
    model = Finite(ends)
    fit, exact = model.fit(approximator, discount=discount, tolerance=1e-11), model.solve(discount, best)
    assert fit.converged and fit.value(model.states) == pytest.approx(exact, abs=1e-8)
    assert (fit.policy(model.states) == model.q(exact, discount).argmax(axis=0)).all()


def test_the_error_bound_holds_when_stopped_early():
    model = Finite(False)
    fit = model.fit(discount=0.9, max_iterations=12)
    error = np.abs(fit.value(model.states) - model.solve(0.9, best)).max()
    assert fit.status == "out of iterations" and 0.5 * fit.error_bound < error <= fit.error_bound


def test_the_soft_backup_a_given_policy_and_a_horizon():
    model = Finite(False)
    soft, exact = model.fit(discount=0.95, temperature=0.5), model.solve(0.95, lambda q: logsumexp(2 * q, 0) / 2, 500)
    assert soft.value(model.states) == pytest.approx(exact)
    assert soft.probabilities(model.states) == pytest.approx(softmax(2 * model.q(exact, 0.95), 0).T)
    for policy, reduce in (
        (lambda s: np.ones(len(s)), lambda q: q[1]),
        (lambda s: np.tile([0.25, 0.75, 0], (len(s), 1)), lambda q: 0.25 * q[0] + 0.75 * q[1]),
    ):
        assert model.fit(discount=0.95, policy=policy).value(model.states) == pytest.approx(model.solve(0.95, reduce))
    fit = model.fit(discount=1, horizon=4, initial=lambda s: s[:, 0] ** 2)
    for period in range(4):
        q = model.q(model.solve(1, best, 3 - period, model.states**2), 1)
        assert fit.value(model.states, period) == pytest.approx(best(q))
        assert (fit.policy(model.states, period) == q.argmax(axis=0)).all()


def test_a_large_slowly_mixing_problem_takes_newton_steps():
    def around(states, action, rng):
        return (states + 1) % 4000, states[:, 0] == 0, False

    fit = fit_values(around, 1, np.arange(4000), Grid([4000]), discount=0.9999)
    assert fit.iterations < 500 and fit.value([0, 3999]) == pytest.approx(np.array([1, 0.9999]) / (1 - 0.9999**4000))


def test_threads_change_nothing(monkeypatch):
    whole = fit_values(grow, SAVED, OUTPUTS, Kernel(0.1), discount=DISCOUNT, draws=1).value(PROBES)
    monkeypatch.setattr("logsum.fitted.space._WORTH_THREADS", 0)
    monkeypatch.setattr("logsum.fitted.space._STATES_AT_ONCE", 150)
    split = fit_values(grow, SAVED, OUTPUTS, Kernel(0.1), discount=DISCOUNT, draws=1, threads=2)
    assert split.value(PROBES) == pytest.approx(whole, rel=1e-12)


def test_revisited_states_keep_their_logged_frequencies():
    step = learn_step([0, 0, 0, 0, 1, 1], ["go"] * 6, [1, 1, 1, 1, 5, 5], [0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 1, 1])
    fit = fit_values(step, step.actions, [0, 1], Neighbours(1), discount=1, tolerance=1e-10)
    assert fit.value([0, 1]) == pytest.approx([9, 5]) and fit.policy([0]).tolist() == ["go"]


def to_two(states, action, rng):
    return np.full_like(states, 2), 0, False


@pytest.mark.parametrize("approximator", [Linear(lambda s: s), LinearRegression(fit_intercept=False)])
@pytest.mark.parametrize("weight, most", [(1, None), (1e-12, None), (1, 20)])
def test_the_counterexample_of_tsitsiklis_and_van_roy_diverges(approximator, weight, most):
    fit = fit_values(to_two, 1, [1, 2], approximator, discount=0.9, initial=lambda s: weight * s, max_iterations=most)
    assert fit.diverged and not fit.converged and fit.residuals[2:] / fit.residuals[1:-1] == pytest.approx(1.08)


@pytest.mark.parametrize("growth, status", [(0.9, "converged"), (1 + 1e-8, "diverged"), (-1, "cycling")])
def test_the_verdict_follows_the_growth_of_the_weight(growth, status):
    def step(states, action, rng):
        return states * growth / 0.5, 0, False

    fit = fit_values(step, 1, [1, 2], Linear(intercept=False), discount=0.5, initial=[1, 2])
    assert fit.status == status and fit.plot().axes[0].get_title().lower().startswith(status)


def test_endless_rewards_are_not_converged():
    assert not fit_values(lambda s, a, rng: (s, 1, False), 1, [0, 1], Neighbours(1), discount=1).converged


def test_a_regressor_is_saved_without_code(tmp_path):
    model, tree = Finite(), DecisionTreeRegressor()
    model.fit(tree, discount=0.5).save(tmp_path / "fit.npz")
    with pytest.raises(InputError, match="Pass the same one"):
        load(tmp_path / "fit.npz")
    again = load(tmp_path / "fit.npz", approximator=tree)
    assert again.value(model.states) == pytest.approx(model.solve(0.5, best), abs=1e-3)
    with pytest.raises(InputError, match=r"load\(path, step\)"):
        again.policy([0])
    np.savez(tmp_path / "objects.npz", header=np.array([print], object))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "fit.npz").read_bytes()[:300])
    for name in ("objects.npz", "cut.npz"):
        with pytest.raises(InputError, match="not a saved value function"):
            load(tmp_path / name)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"discount": 1.5, "draws": 0}, "(?s)discount must.*draws must"),
        ({"states": [[0.0], [np.nan]]}, r"states must be finite, but has nan at \[1, 0\]"),
        ({"approximator": Linear}, "the approximator must be"),
        ({"approximator": Grid([3, 3])}, "2 axes, but the states have 1"),
        ({"approximator": Neighbours(5)}, "only 2 states"),
        ({"initial": [1, 2, 3]}, "initial must have one entry"),
        ({"policy": lambda s: np.full(len(s), 7)}, "chose 7"),
        ({"step": lambda s, a, rng: (s, 0)}, "must return"),
        ({"step": lambda s, a, rng: (s[:1], 0, False)}, "next_states must have the shape"),
        ({"step": lambda s, a, rng: (s, [0, np.nan], False)}, r"action 0: at the state \[2.0\], a reward is NaN"),
        ({"step": lambda s, a, rng: (s, -np.inf, False)}, "every action has the reward -inf"),
        ({"step": lambda s, a, rng: [(0.9, s, 0, False)] * 2}, "sum to 1, not to 1.8"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"step": to_two, "actions": 2, "states": [1, 2], "approximator": Linear(), "discount": 0.5}
    with pytest.raises(InputError, match=message):
        fit_values(**arguments | changes)


@pytest.mark.parametrize("name, nodes, least", [("CartPole-v1", 12, 500), ("Pendulum-v1", 41, -400)])
def test_classic_control(name, nodes, least):
    task = Gym(name)
    fit = fit_values(task.step, task.actions, task.sample(10), Grid(task.axes(nodes)), discount=0.99)
    assert task.play(fit.policy, 10).min() >= least


@pytest.mark.parametrize("name, least", [("CartPole-v1", 475), ("MountainCar-v0", -110)])  # Gymnasium's thresholds
@pytest.mark.slow
def test_a_network_solves_classic_control_by_default(name, least):
    task = Gym(name)
    fit = fit_values(task.step, task.actions, task.sample(5000), Neural(), discount=0.99)
    assert fit.converged and task.play(fit.policy, 5).mean() >= least


def test_a_slippery_lake_has_the_values_of_its_own_table():
    lake, table, exact = Gym("FrozenLake-v1"), gymnasium.make("FrozenLake-v1").unwrapped.P, np.zeros(16)
    for _ in range(200):
        q = [
            [sum(p * (r + 0.9 * exact[to] * (not end)) for p, to, r, end in table[s][a]) for a in range(4)]
            for s in table
        ]
        exact = np.max(q, axis=1)
    fit = fit_values(lake.step, lake.actions, lake.sample(5), Grid(lake.axes(16)), discount=0.9, draws=3)
    assert fit.value(np.arange(16)) == pytest.approx(exact, abs=1e-8)


class Walk(gymnasium.Env):
    """Two legs move a walker along a line. It pays for its distance from 0, and for its tiredness."""

    action_space = gymnasium.spaces.MultiDiscrete([2, 2], start=[-1, 0])
    observation_space = gymnasium.spaces.Box(-3, 3, (1,), float)

    def __init__(self, tiring=0):
        self.tiring = tiring

    def reset(self, seed=None, options=None):
        self.state, self.tired = np.array([2.0]), 0
        return self.state.copy(), {}

    def step(self, action):
        self.tired += self.tiring
        np.clip(self.state + action.sum(), -3, 3, out=self.state)
        return self.state.copy(), -abs(self.state[0]) - self.tired, self.state[0] == 0, False, {}


def test_an_environment_of_ones_own_keeps_its_wrappers():
    walk = Gym(gymnasium.wrappers.TransformReward(Walk(), lambda reward: 10 * reward))
    assert (walk.low, walk.high, walk.actions) == (-3, 3, [(-1, 0), (-1, 1), (0, 0), (0, 1)])
    fit = fit_values(walk.step, walk.actions, walk.sample(5), Grid(walk.axes(7)), discount=1)
    assert fit.value([3, 2, -3]) == pytest.approx([-30, -10, -30]) and walk.play(fit.policy, 2).tolist() == [-10, -10]
    assert walk.play(lambda states: [(0, 0)], 1, most_steps=3) == -60


def test_a_state_that_cannot_be_set_is_refused_until_it_can():
    for environment, message in (Walk(tiring=1), "depends on more than the state"), ("Blackjack-v1", "no attribute"):
        with pytest.raises(InputError, match=message):
            Gym(environment)

    def write(env, state):
        env.state, env.tired = np.array(state[:1]), state[1]

    walk = Gym(Walk, tiring=1, get_state=lambda env: [env.state[0], env.tired], set_state=write)
    after, rewards, _ = walk.step([[2, 5]], (0, 1), np.random.default_rng())
    assert (after.tolist(), rewards) == ([[3, 6]], -9)


def test_the_docs_run_and_drive_the_mountain_car(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("docs/fitted.md") == []
    assert (tmp_path / "residuals.png").is_file()
