"""The general search, against a plain recursive one that shares none of its code."""

import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge

from logsum import InputError, search
from logsum.search import Game, Prior, Pruning, Search, expectimax

DOCS = Path(__file__).parents[1] / "docs/search.md"


# A walk on a ring, with many transpositions, ties, ends, and from one to four actions.
def actions(state, out):
    count = 1 + (state[0] + 3) % 7 % 4
    for index in range(count):
        out[index] = (2 + 3 * index) % 4
    return count


def node_seed(state, depth):
    return 31 * state[0] + 7 * depth


def step(state, action, seed, stratum, strata):
    if state[0] == 999:
        raise ValueError("the game's own error")
    state[0] = (state[0] * (action + 1) + (seed + stratum) % strata) % 101
    return (state[0] * 7 + action) % 5, state[0] % 13 == 0


def leaf(state):
    return state[0] % 9 / 4


def score(state, action, seed, strata, weights):
    return weights[action] * (state[0] % 3 - 1), 2


RING = Game(state_size=1, action_count=4, actions=actions, step=step, leaf=leaf, seed=node_seed, end_value=-6)


class Recursive:
    def __init__(self, strata, layers=()):
        self.strata, self.cuts, self.cache, self.work = strata, dict(enumerate(reversed(layers), 2)), {}, 0

    def q(self, at, action, depth, plies):
        total = 0
        for stratum in range(self.strata):
            state = [at]
            points, over = step(state, action, node_seed([at], depth), stratum, self.strata)
            self.work += 1 + (plies == 1 and not over)
            total += points + (-6 if over else leaf(state) if plies == 1 else self.value(state[0], plies - 1))
        return total / self.strata

    def legal(self, at):
        out = [0] * 4
        return out[: actions([at], out)]

    def rank(self, prior, at, action, depth):
        if prior.plies:
            return self.q(at, action, depth, min(prior.plies, depth - 1))
        value, work = score([at], action, 0, 0, prior.weights) if prior.score else (0, 0)
        self.work += work
        return value

    def value(self, at, depth):
        if (at, depth) not in self.cache:
            legal, (prior, width, gap) = self.legal(at), self.cuts.get(depth, (None, 4, math.inf))
            if len(legal) > width or (len(legal) > 1 and gap < math.inf):
                ranks = {action: self.rank(prior, at, action, depth) for action in legal}
                legal = [
                    a for a in sorted(legal, key=lambda a: -ranks[a])[:width] if ranks[a] >= max(ranks.values()) - gap
                ]
            self.cache[at, depth] = max(self.q(at, action, depth, depth) for action in legal)
        return self.cache[at, depth]


PRUNINGS = [
    None,
    Pruning(Prior(), [2, 1, 2]),
    Pruning(Prior(plies=1), [2, 3, 1]),
    Pruning(Prior(plies=3), [4, 2, 4], [0.5, math.inf, 0]),
    Pruning([Prior(plies=2), Prior(score, [1, 3, 3, 2]), Prior(score, [4, 1, 2, 0])], [2, 2, 3], [1, 1, 1]),
]


@pytest.mark.parametrize("strata", [1, 3])
def test_values_and_work_are_those_of_plain_recursion(strata):
    shared, alone = Search(RING, 5, strata), [Search(RING, 5, strata, pruning) for pruning in PRUNINGS]
    for at in range(0, 101, 4):
        together = shared.compare([at], PRUNINGS)
        for pruning, one, other in zip(PRUNINGS, alone, together, strict=True):
            plain = Recursive(strata, pruning.layers(5) if pruning else ())
            expected = {action: plain.q(at, action, 5, 5) for action in plain.legal(at)}
            for found in one.decide([at]), other:
                np.testing.assert_array_equal(found.values, [expected.get(action, np.nan) for action in range(4)])
                assert (found.action, found.work) == (max(expected, key=expected.get), plain.work)
                assert not (found.values > together[0].values).any()
        first = plain.legal(at)[0]
        assert shared.preview([at], 2).values[first] == Recursive(strata).q(at, first, 5, 2)


def test_ways_of_counting_change_no_value():
    plain = Search(RING, 5, 3).decide([7])
    works = []
    for options in {"cache_slots": 1}, {"cache_slots": 64}, {"cache_slots": 2**22}:
        found = Search(RING, 5, 3, **options).decide([7])
        np.testing.assert_array_equal(found.values, plain.values)
        works.append(found.work)
    assert works[0] > works[1] > works[2] == plain.work
    deepened = Search(RING, 5, 3, deepening=True).decide([7])
    np.testing.assert_array_equal(deepened.values, plain.values)
    recursive = Recursive(3)
    for depth in range(1, 6):
        for action in recursive.legal(7):
            recursive.q(7, action, depth, depth)
    assert deepened.work == recursive.work


def test_the_cache_grows_and_survives_a_lack_of_memory(monkeypatch):
    plain = Search(RING, 5, 3).decide([7])
    monkeypatch.setattr(expectimax, "_FIRST_ROWS", 4)
    grown = Search(RING, 5, 3).decide([7])
    monkeypatch.setattr(expectimax, "memory_size", lambda: 0)
    cramped = Search(RING, 5, 3).decide([7])
    np.testing.assert_array_equal([grown.values, cramped.values], [plain.values] * 2)
    assert plain.work == grown.work < cramped.work


def test_the_docs_run_and_their_game_has_its_known_value():
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", DOCS.read_text(encoding="utf-8"), re.S):
        exec(block, scope)

    def worth(pot):  # by the classic rule: hold at 20
        return pot if pot >= 20 else sum(worth(pot + face) for face in range(2, 7)) / 6

    assert Search(scope["pot"], 12, 12).decide([0]).values[1] == pytest.approx(worth(0), rel=1e-12)


def test_draws_are_stratified():
    def draw(state, action, seed, stratum, strata):
        return 2.0 ** int(strata * search.uniform(seed, state[0], stratum, strata)), True

    found = Search(Game(state_size=1, action_count=4, actions=actions, step=draw, leaf=leaf), 1, 8)
    assert {np.nanmax(found.decide([at]).values) for at in range(50)} == {255 / 8}


@pytest.mark.parametrize(("event", "tag"), [(1, 0), (0, 1), (2, 7)])
def test_the_dice_of_one_move_are_independent_and_each_is_exact(event, tag):
    def throw(state, action, seed, stratum, strata):
        one = search.roll(6, seed, state[1], stratum, strata)
        two = search.roll(6, seed, state[2], stratum, strata, state[3])
        return (two * two, int(one == two), int(one + two == 7), int(one < two))[action], True

    def all_four(state, out):
        out[0], out[1], out[2], out[3] = 0, 1, 2, 3
        return 4

    game = Game(state_size=4, action_count=4, actions=all_four, step=throw, leaf=leaf)
    exact = np.array([91 / 6, 1 / 6, 1 / 6, 15 / 36])
    for strata, first in (6, 0), (36, 0), (600, 3), (6000, 0):
        searcher = Search(game, 1, strata)
        errors = np.array([searcher.decide([at, first, event, tag]).values for at in range(200)]) - exact
        spread = np.sqrt(exact[1:] * (1 - exact[1:]) / (strata - 1))  # of as many independent throws
        assert np.abs(errors[:, 0]).max() < 1e-12 and (errors[:, 1:].std(axis=0) < 1.2 * spread).all()
        assert (np.abs(errors[:, 1:].mean(axis=0)) < 4 * spread / math.sqrt(200)).all()


USER_GAME = """
import rules
from numba.core import event
from logsum.search import Game, Search

def actions(state, out):
    out[0] = 0
    return 1

def step(state, action, seed, stratum, strata):
    return rules.prize(), False

def leaf(state):
    return 0

with event.install_recorder("numba:compile") as compiled:
    game = Game(state_size=1, action_count=1, actions=actions, step=step, leaf=leaf)
    value = Search(game, 3, 2).decide([0]).values[0]
print(value, len(compiled.buffer))
"""


def test_a_second_process_compiles_nothing_and_an_edit_counts(tmp_path):
    def run():
        output = subprocess.check_output([sys.executable, "-B", "game.py"], cwd=tmp_path, text=True)
        return tuple(map(float, output.split()))

    (tmp_path / "game.py").write_text(USER_GAME)
    (tmp_path / "prizes.py").write_text("PRIZE = 2")
    rules = "import numba\nfrom prizes import PRIZE\n@numba.njit(cache=True)\ndef prize():\n    return PRIZE"
    (tmp_path / "rules.py").write_text(rules)
    value, compiled = run()
    assert value == 6 and compiled
    assert run() == (6, 0)
    (tmp_path / "prizes.py").write_text("PRIZE = 5")  # two files away from the game's own
    assert run()[0] == 15


def ring_with(**changes):
    given = {"state_size": 1, "action_count": 4, "actions": actions, "step": step, "leaf": leaf}
    return Game(**given | changes)


def test_functions_that_differ_only_in_a_closure_are_told_apart():
    def value(worth):
        return Search(ring_with(leaf=lambda state: worth, seed=node_seed), 1, 1).decide([1]).values[2]

    assert value(30.0) - value(10.0) == 20


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Search(RING, 0, 3), "depth must be a whole number"),
        (lambda: Search(RING, 2, 2.5), "strata must be a whole number"),
        (lambda: Search(RING, 4, 3, Pruning(Prior(), [2])), "depth 4 needs a list of 2 widths"),
        (lambda: Search(RING, 3, 3, Pruning(Prior(), [0])), "a width must be"),
        (lambda: Search(RING, 3, 3, Pruning(Prior(), [2], [math.nan])), "gaps must be 0 or more"),
        (lambda: Search(RING, 2, 3).decide([1, 2]), "a state of this game is 1 integers"),
        (lambda: Search(RING, 2, 3).decide([1.5]), "a state of this game is 1 integers"),
        (lambda: ring_with(leaf=None), "either leaf or leaves"),
        (lambda: Search(ring_with(leaf=lambda state: math.nan), 1, 3).decide([1]), "not finite"),
        (lambda: Search(ring_with(leaf=lambda state, extra: 0), 1, 3), "Numba cannot compile"),
        (lambda: Search(ring_with(actions=lambda state, out: int(state[0] == 1)), 2, 3).decide([1]), "no legal action"),
        (lambda: Prior(score, [math.inf]), "finite numbers"),
        (lambda: search.regrets([[1, math.nan]], [1]), "root 0 is illegal"),
        (lambda: search.judge_ranking([[1, 2]], [[1, math.nan]], [0]), "a number for each legal action"),
        (lambda: search.fit_ridge(np.ones((2, 2, 1)), [[1, 2], [2, 1]], [0]), "games must have one entry"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_games_own_faults_reach_the_caller():
    with pytest.raises(ValueError, match="the game's own error"):
        Search(RING, 3, 2).decide([999])
    with pytest.raises(IndexError):
        Search(ring_with(action_count=1), 3, 2).decide([7])


def test_ridge_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    features = random.normal(size=(80, 3, 4)) * [1, 50, 0.1, 0] + 5
    values = features @ [2, 0.1, -9, 0] + random.normal(size=(80, 3)) + 30 * random.normal(size=(80, 1))
    games, spread = np.arange(80) // 10, features.reshape(-1, 4).std(axis=0)[:3]
    for centred in True, False:
        x, y = (array - centred * array.mean(axis=1, keepdims=True) for array in (features[..., :3] / spread, values))
        expected = Ridge(alpha=0.1 * 240).fit(x.reshape(-1, 3), y.ravel()).coef_ / spread
        fit = search.fit_ridge(features, values, games, centred=centred, penalties=[0.1])
        np.testing.assert_allclose(fit.weights, [*expected, 0], rtol=1e-9)
    assert search.fit_ridge(features, values, games).penalty <= 0.01
    assert search.fit_ridge(features, random.normal(size=(80, 3)), games).penalty >= 1


def test_a_ranking_fit_recovers_a_logit_whatever_the_stakes():
    random = np.random.default_rng(1)
    features = random.normal(size=(6000, 4, 2)) * [1, 10]
    values = (features @ [1.0, -0.05] + random.gumbel(size=(6000, 4))) * random.lognormal(0, 4, (6000, 1))
    values[::3, 3] = features[::3, 3] = np.nan
    fit = search.fit_ranking(features, values, penalty=1e-12)
    np.testing.assert_allclose(fit.weights, [1, -0.05], rtol=0.1)
    shares = softmax(np.nan_to_num(fit.scores(features), nan=-np.inf), axis=1)
    expected = np.nansum(shares[..., None] * features, axis=1).mean(axis=0)
    np.testing.assert_allclose(
        expected, features[np.arange(6000), np.nanargmax(values, axis=1)].mean(axis=0), atol=1e-5
    )


def test_metrics_match_a_worked_case():
    values = [[10, 4, 0], [5, 5, 1], [np.nan, 2, np.nan], [0, 6, 8], [3, 3, 3]]
    scores = [[1, 1, 0], [0, 2, 1], [9, 0, 9], [2, 1, 0], [0, 0, 1]]
    ranking = search.judge_ranking(values, scores, [0, 0, 0, 1, 1], order=[1, 0, 2], ks=[2, 3])["value"]
    assert dict(ranking) == {"top1": 0.5, "recall@2": 0.75, "recall@3": 1, "regret": 0.4, "raw_regret": 3.5}
    figures = search.judge_search(values, [1, 1, 1, 2, 0], [0, 0, 0, 1, 1], [1, 1, 1, 6, 1], [10] * 5)
    assert dict(figures["value"]) == {"agreement": 0.8, "regret": 0.12, "raw_regret": 1.2, "work_ratio": 0.2}
    assert list(figures.loc["work_ratio", ["lower", "upper"]]) == [0.1, 0.35]  # each game drawn twice


def test_bounds_count_games_and_not_roots():
    by_game = np.random.default_rng(2).normal(size=200)
    found = search.bootstrap(by_game.repeat(30), np.arange(200).repeat(30))
    reach = 1.645 * by_game.std(ddof=1) / math.sqrt(200)
    assert found.floor == pytest.approx(reach)
    assert (found.value - found.lower, found.upper - found.value) == pytest.approx((reach, reach), rel=0.06)
