"""Drop7, against the worked cases and published figures of keshavsaharia/drop7-bench."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from logsum import InputError, drop7
from logsum.cli.main import main
from logsum.drop7 import Player, Position, clauses, design, panel
from logsum.search import Pruning, Search

ROOT = Path(__file__).parents[1]
DOCS = (ROOT / "docs/drop7.md").read_text(encoding="utf-8")
CASES = json.loads((ROOT / "tests/expected/drop7-rules.json").read_text())["cases"]
P1, P2 = Position("8888888", 4, 5), Position("0000900/3588488", 6, 3)
P3 = Position("6107166/8868988/8888888/8888888", 3, 5)
TINY = drop7.Size(training=2, held_out=2, fresh=2, whole=2, most_moves=9, strata=2)


@pytest.fixture(scope="module")
def positions():
    """Every stage of some games, to their last moves."""
    return [turn[0] for seed in range(3) for turn in drop7.turns(drop7.six_feature_policy, seed)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_rules(case):
    position = Position(case["board_before"], case["disc"], case["moves_until_rise"])
    if not case["legal"]:
        with pytest.raises(InputError, match="is full"):
            position.drop(case["column"])
        return
    expected = [case[key] for key in ("board_after", "moves_until_rise_after", "score_delta", "game_over")]
    assert astuple(position.drop(case["column"], case["reveals"])) == (*expected, len(case["reveals"]))


def test_leaf():
    assert [drop7.leaf_value(each) for each in (P1, P2, P3)] == pytest.approx([-4057.5, -548.8708333, -23504.1])
    rich = Position("0000002/2000006/2220978/3166221/3119213", 4, 2)
    terms = [7, 146, 1, 2, 20, 1, 3.875, 3.875, 1.34375, 1, 2, 0.75, 9.75, 22.05, 16, 1, 152.5, 4]
    assert list(drop7.leaf_terms(rich)) == pytest.approx(terms, rel=1e-14)
    assert drop7.leaf_value(rich) == pytest.approx(-6077.875, rel=1e-14)


def test_features(positions):
    six = drop7.six_features(Position(P2.board, 3))
    assert six[3:5].tolist() == [[1, 0, 3, 0, 0, 0], [0, 0, 2, 2, 0, 3]]
    one_ply, player = [*drop7.TERMS.values(), 1, -1e6, *[0] * 12], Player(1, 5)
    for position in positions:
        features = drop7.q_features(position, 1, 5)
        np.testing.assert_allclose(features @ one_ply, player.decide(position).values, atol=1e-6)
        assert (features[position.legal, 26:] == [*np.eye(5)[position.drops - 1], 1]).all()


@pytest.mark.parametrize(
    ("position", "depth", "strata", "action", "work", "values"),
    [
        (P1, 3, 5, 3, 38_430, "-791.2326 -906.8204 -791.0672 -747.3291 -791.0672 -906.8204 -791.2326"),
        (P2, 3, 5, 1, 61_670, "14251.6062 16008.3234 15488.4961 15023.2572 15915.6509 14858.3070 15066.7290"),
        (P3, 3, 5, 6, 52_850, "-21506.2654 -26583.3960 -23511.6706 -25931.9615 -26695.1648 -21331.2977 -20260.2912"),
        (P2, 4, 5, 4, 1_877_470, "15988.3593 17315.5934 17048.2978 17099.6504 18121.7136 16714.7059 16937.8840"),
        (P2, 4, 7, 4, 5_325_026, "15828.5355 17309.3842 16859.3623 16737.7263 17750.6499 16648.2892 16612.5224"),
    ],
)
@pytest.mark.slow
def test_search_values(position, depth, strata, action, work, values):
    found = Player(depth, strata, deepening=strata == 5).decide(position)
    assert (found.action, found.work) == (action, work)
    assert " ".join(f"{value:.4f}" for value in found.values) == values


def test_a_mirrored_board_has_mirrored_values():
    mirrored = drop7.advise("0090000/8848853", 6, 3, depth=3, strata=5)
    assert mirrored.action == 5
    np.testing.assert_array_equal(mirrored.values[::-1], Player(3, 5).decide(P2).values)


@pytest.mark.parametrize(("depth", "score", "moves"), [(1, 177_937.23, 55.59), (2, 265_294.06, 79.48)])
def test_means_of_64_games(tmp_path, depth, score, moves):
    assert not main(f"drop7 play --depth {depth} --strata 7 --seed 0xa51d1000 --games 64 --out {tmp_path}".split())
    games = pd.read_csv(tmp_path / "games.csv")
    assert list(games) == ["seed", "score", "moves", "work", "seconds"]
    assert list(games["seed"]) == list(range(0xA51D1000, 0xA51D1040))
    assert list(games[["score", "moves"]].mean().round(2)) == [score, moves]
    if depth == 2:
        assert games[["score", "moves"]][:3].to_numpy().tolist() == [[428_331, 125], [374_144, 110], [139_409, 45]]
        assert round(games["work"].sum() / games["moves"].sum()) == 4139


@pytest.mark.parametrize(
    ("policy", "first", "games", "score", "moves"),
    [
        (lambda position: min(position.legal, key=drop7.CENTRE_ORDER.index), 0xA51D0000, 64, 57_232.78, 21.64),
        (drop7.six_feature_policy, 0xA5277000, 256, 138_972.56, 44.82),
    ],
)
def test_means_of_simple_policies(policy, first, games, score, moves):
    records = [drop7.play_game(policy, first + index) for index in range(games)]
    assert list(np.mean([(record.score, record.moves) for record in records], axis=0).round(2)) == [score, moves]


@pytest.mark.slow
def test_a_game_at_depth_4():
    record = drop7.play_game(Player(4, 7), "0xa51d103e")
    assert (record.score, record.columns) == (103_331, "21050453322223062046315616301232200")


def test_pruning_never_raises_a_value_and_width_7_changes_nothing(positions):
    search, lowered = Search(drop7.GAME, 4, 2, cache_slots=256), set()
    for position in positions[::5]:
        state = position.canonical()[0]
        for name, prior in drop7.PRIORS.items():
            full, wide, narrow = search.compare(state, [None, Pruning(prior, [7, 7]), Pruning(prior, [3, 2], [900, 2])])
            np.testing.assert_array_equal(wide.values, full.values)
            assert (wide.action, wide.work, wide.prior_work) == (full.action, full.work, 0)
            assert not (narrow.values > full.values).any()
            lowered |= {name} if (narrow.values < full.values).any() and narrow.work < full.work else set()
    assert lowered == set(drop7.PRIORS)


def test_a_policy_cannot_see_the_seed():
    shown, player = [], Player(2, 5)

    def spy(*arguments, **named):
        shown.append((arguments, named))
        return player(*arguments)

    record = drop7.play_game(spy, 0xA51D103E, most_moves=10)
    assert record.censored and Position.__slots__ == ("board", "disc", "drops")
    assert all(type(position) is Position and not named for (position,), named in shown)
    assert [position.disc for (position,), _ in shown] == [4, 7, 6, 1, 5, 7, 6, 6, 3, 6]
    # With no game at all, and in another order, the player chooses the same.
    alone = [Player(2, 5)(Position(*astuple(position))) for (position,), _ in reversed(shown)]
    assert "".join(map(str, alone[::-1])) == record.columns


def test_a_second_process_compiles_nothing():
    work = "from logsum import drop7\ndrop7.play(depth=3, strata=1, prior='ranking')"
    exec(work, {})
    script = f"from numba.core import event\nevent.register('numba:compile', seen := event.RecordingListener())\n{work}"
    assert subprocess.check_output([sys.executable, "-c", f"{script}\nprint(len(seen.buffer))"], text=True) == "0\n"


def test_games_do_not_depend_on_the_threads():
    one, many = (drop7.play(depth=3, strata=2, games=4, widths=[2], threads=n).drop(columns="seconds") for n in (1, 3))
    pd.testing.assert_frame_equal(one, many)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("advise 888888 --disc 1", "rows of 7 digits"),
        ("advise 8888888/0000900 --disc 1", "column 0 .* has a gap"),
        ("advise 8888888 --disc 8", "the disc must be a whole number from 1 to 7"),
        ("advise 8888888 --disc 1 --drops 0", "until the rise must be"),
        (f"advise {'8' * 49} --disc 1", "every column is full"),
        ("play --seed twelve", "such as 12 or 0xa51d1000"),
        ("play --seed 0xffffffff --games 2", "the seed must be"),
        ("play --games 0", "games must be"),
        ("play --strata 0", "strata must be"),
        ("play --prior linaer", 'Did you mean "linear"'),
        ("play --widths 3,3,3", "depth 4 needs a list of 2 widths"),
        ("play --prior best --depth 3", "is for depth 4 or 5"),
        ("play --prior best --widths 3,3", "its own widths"),
    ],
)
def test_bad_input_is_named(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["drop7", *command.split()]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_only_real_states_and_moves_are_taken():
    for state in [-1, 0, 0, 0, 41], [1, 0, 0, 0, 41], [0, 0, 0, 0, 40], [0, 0, 0, 0, 1]:
        with pytest.raises(InputError, match="not a state of Drop7"):
            Search(drop7.GAME, 2, 7).decide(state)
    with pytest.raises(InputError, match="opens more covers"):
        Position("3800000", 3).drop(2)
    with pytest.raises(InputError, match="the column must be"):
        drop7.play_game(lambda position: -1, 0)


def test_the_clauses_follow_the_registered_criteria():
    def pruned(*rows, **more):
        table = pd.DataFrame(rows, columns=["agreement", "regret", "work_ratio"]).assign(search="", **more)
        return clauses.same_decisions(table)["verdict"]

    def deep(*rows):
        table = pd.DataFrame(rows, columns=["gain", "work_ratio"]).assign(search="", regret=0, gain_floor=0.0115)
        return clauses.deeper(table, {"regret": 0})["verdict"]

    order = ["fail", "inconclusive", "pass"]
    assert [clauses.top_choice(top, 0.524)["verdict"] for top in (0.524, 0.7, 0.6)] == order
    assert [clauses.top_three(recall)["verdict"] for recall in (0.899, 0.9, 0.95)] == order
    assert [
        pruned((0.99, 0, 0.36), row) for row in [(0.788, 0.037, 0.25), (0.923, 0.009, 0.26), (0.95, 0.02, 0.35)]
    ] == order
    assert pruned((0.99, 0, 0.3), time_ratio=0.51) == "inconclusive"
    assert [deep((0.02, 2.9), (gain, 1.68)) for gain in (-0.02, 0.0111, 0.012)] == order


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, drop7.study(folder, size=TINY, whole_games=True)


def test_a_study_agrees_with_searches_made_afresh(studied):
    folder, study = studied
    saved = json.loads((folder / "study.json").read_text())
    assert saved["format"] == 1 and [row["clause"] for row in saved["clauses"]][:4] == list("abcd")
    full, pruned = Player(4, 2, cache_slots=65_536), Player(4, 2, "d1", [3, 2], cache_slots=65_536)
    roots = [turn[0] for seed in (0xA5200002, 0xA5200003) for turn in drop7.turns(Player(4, 2), seed, 9)]
    lost = [np.nanmax(values := full.decide(root).values) - values[pruned(root)] for root in roots]
    row = next(row for row in saved["pruned"] if row["search"] == "d1 3,2")
    assert (row["raw_regret"], row["work_ratio"]) == pytest.approx((np.mean(lost), pruned.work / full.work))
    assert not study.tables["pruned"]["above_full"].any() and not study.tables["deep"]["above_full"].any()
    assert study.tables["whole_games"]["score"][0] == drop7.play(strata=2, seed=0xA5277000, games=2)["score"].mean()


def test_a_study_resumes_and_the_docs_run(studied, monkeypatch, capsys):
    folder, first = studied
    monkeypatch.chdir(folder)
    monkeypatch.setattr(design, "QUICK", TINY)
    Path("study").mkdir()
    Path("study/searches").symlink_to(folder / "searches")
    next(folder.glob("searches/*/game-a5200001*")).write_text('{"format": 1, "finger')
    played, play_game = [], panel.play_game
    monkeypatch.setattr(panel, "play_game", lambda *given: played.append(given[1]) or play_game(*given))
    for line in re.search(r"```sh\n(.*?)```", DOCS, re.S)[1].splitlines():
        assert not main(shlex.split(line)[1:])
    assert played == [0xA5200001]
    assert Path("study/study.json").read_bytes() == (folder / "study.json").read_bytes()
    assert re.search(r"4 +17,750.6499 +best", shown := capsys.readouterr().out) and str(first) in shown
    exec(re.search(r"```python\n(.*?)```", DOCS, re.S)[1], {})


def test_the_reports_game_can_be_stepped_through(studied, open_page):
    folder, study = studied
    page, turns = open_page(folder / "report.html"), list(drop7.turns(Player(4, 2), study.shown_game["seed"], 9))

    def shown(row):
        return page.eval_on_selector_all(f"#{row} > div", "cells => cells.map(cell => cell.dataset.code).join('')")

    for position, column, _ in turns[:4]:
        assert shown("board") == position.board and shown("dropped") == f"{'0' * column}{position.disc}".ljust(7, "0")
        assert "-" not in page.inner_text("#values")
        page.click("#next")
    page.fill("#move", "9")
    assert shown("board") == turns[-1][2].board and page.is_disabled("#next")
