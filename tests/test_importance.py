"""The exploration floor's identities and bounds, against enumeration and finite differences."""

import numpy as np
import pytest
from pages import ROOT, blocks

from logsum import InputError, importance


@pytest.fixture(params=range(12))
def case(request):
    """A batch of q with zeros in it, gamma, u and losses."""
    rng = np.random.default_rng(request.param)
    batch, actions = [(), (3,), (2, 3)][request.param % 3], rng.integers(2, 7)
    q = rng.dirichlet(np.ones(actions), batch) * (np.arange(actions) != 1)
    u = rng.dirichlet(np.full(actions, 3), batch) if request.param % 2 else np.full(actions, 1 / actions)
    return q / q.sum(axis=-1, keepdims=True), rng.uniform(0.02, 1, batch), u, rng.random((*batch, actions)), rng


def mean_over_draws(p, of_action):
    return sum(p[..., action, None] * of_action(action) for action in range(p.shape[-1]))


def test_the_mixture_has_its_floor(case):
    q, gamma, u, _, _ = case
    p = importance.mix(q, gamma, u)
    assert p.sum(axis=-1) == pytest.approx(1) and p[..., 1] == pytest.approx(gamma * u[..., 1])
    assert (p.min(axis=-1) >= importance.floor(gamma, u)).all()
    assert importance.mix(q, gamma).min(axis=-1) == pytest.approx(importance.floor(gamma, q.shape[-1]))
    assert (importance.mix(q, 0, u) == q).all()


def test_the_moments_are_those_of_enumeration(case):
    q, gamma, u, loss, _ = case
    p = importance.mix(q, gamma, u)
    assert mean_over_draws(p, lambda a: importance.repair(p, a, loss[..., a])) == pytest.approx(loss)
    squares = mean_over_draws(p, lambda a: importance.repair(p, a, loss[..., a]) ** 2)
    assert importance.second_moment(p, loss) == pytest.approx(squares.sum(axis=-1))
    assert importance.variance(p, loss) == pytest.approx(squares - loss**2)


def test_the_tangent_is_the_derivative_and_keeps_its_bound(case):
    q, gamma, u, loss, rng = case
    p, dp, dloss = importance.mix(q, gamma, u), *rng.normal(size=(2, *q.shape))
    dp -= dp.mean(axis=-1, keepdims=True)
    action, y, dy, h = rng.integers(q.shape[-1], size=q.shape[:-1]), loss[..., 0], dloss[..., 0], 1e-7
    tangent = importance.repair_tangent(p, action, y, dp, dy)
    above, below = (importance.repair(p + e * dp, action, y + e * dy) for e in (h, -h))
    assert tangent == pytest.approx((above - below) / (2 * h), rel=1e-5, abs=1e-6)
    assert (np.abs(tangent).max(axis=-1) <= importance.tangent_bound(importance.floor(gamma, u), dp, dy)).all()
    within = mean_over_draws(p, lambda a: importance.repair_tangent(p, a, loss[..., a], dp, dloss[..., a]))
    between = mean_over_draws(dp, lambda a: importance.repair(p, a, loss[..., a]))
    assert within + between == pytest.approx(dloss)


def test_the_tangent_bound_is_reached():
    tangent = importance.repair_tangent([0.1, 0.9], 0, 1, [-2, 2], 3)
    assert tangent[0] == pytest.approx(importance.tangent_bound(0.1, [-2, 2], 3))


def test_the_chosen_gamma_is_the_least_that_meets_the_bound(case):
    q, gamma, u, loss, _ = case

    def total(gamma):
        return importance.variance(importance.mix(q, gamma, u), loss).sum(axis=-1)

    chosen = importance.choose_gamma(q, total(gamma), loss, u)
    assert total(chosen) == pytest.approx(total(gamma)) and (chosen <= gamma + 1e-9).all()
    assert all((total(share * chosen) > total(gamma)).all() for share in np.linspace(0, 0.999, 20))
    assert (total(importance.choose_gamma(q, 1e4, u=u)) <= 1e4).all()


def test_edges():
    assert importance.choose_gamma([0.5, 0.5], 2) == 0
    assert importance.second_moment([1, 0], [[1, 0], [1, 1]]).tolist() == [1, np.inf]
    assert importance.variance([1, 0], [1, 0]).tolist() == [0, 0]


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("mix", ([0.5, 0.6], 0.1), "q must sum to 1, not to 1.1"),
        ("mix", ([0.5, 0.5], 1.5), "gamma must be from 0 to 1"),
        ("mix", ([0.5, 0.5], 0.1, [1, 0]), "every action"),
        ("mix", ([0.5, 0.5], 0.1, [1]), "one entry for each action"),
        ("repair", ([1, 0], 1, 0.5), "probability 0"),
        ("repair", ([0.5, 0.5], -1, 0.5), "from 0 to 1, not -1"),
        ("repair", ([[0.5, 0.5]] * 2, [0, 1, 1], 0.5), "do not broadcast"),
        ("variance", ([0.5, 0.5], [1, np.nan]), "loss must be finite"),
        ("choose_gamma", ([0.9, 0.1], 1), "The least is 2"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(importance, name)(*arguments)


def test_the_bandit_in_the_docs_prints_its_table(capsys):
    exec(blocks("docs/importance.md")[0][1], {})
    assert capsys.readouterr().out in (ROOT / "docs/importance.md").read_text(encoding="utf-8")
