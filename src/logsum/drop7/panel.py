"""This module runs the study's searches. Each game's results are stored as they finish, so none is made twice."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats
from logsum.drop7.game import GAME
from logsum.drop7.position import Position
from logsum.drop7.seeded import play_game, replay
from logsum.drop7.workers import across_threads
from logsum.run.checkpoint import Checkpoint
from logsum.search import Decision, Pruning, Search

CACHE_SLOTS = 65_536  # work is counted as in the source's experiments
_METHOD = "1"  # raise it when a stored result would come out differently


@dataclass(frozen=True)
class Results:
    """This holds one search's answers, a row for each root. Columns are those of the canonical board."""

    action: Array
    values: Floats
    work: Array
    prior_work: Array
    seconds: Floats

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> "Results":
        table = np.array(rows, float).reshape(-1, 11)
        return cls(table[:, 0].astype(int), table[:, 4:], table[:, 1], table[:, 2], table[:, 3])

    def __getitem__(self, roots: Any) -> "Results":
        return Results(*(column[roots] for column in vars(self).values()))


@dataclass(frozen=True)
class Roots:
    states: Array
    seeds: Array  # of each root's game
    full: Results

    @classmethod
    def of(cls, games: Sequence[Mapping[str, Any]]) -> "Roots":
        states = [turn[0].canonical()[0] for game in games for turn in replay(game["seed"], game["columns"])]
        seeds = np.repeat([game["seed"] for game in games], [len(game["rows"]) for game in games])
        return cls(np.array(states), seeds, Results.of([row for game in games for row in game["rows"]]))

    def __getitem__(self, roots: Any) -> "Roots":
        return Roots(*(column[roots] for column in vars(self).values()))


def _row(decision: Decision, seconds: float = 0) -> list[Any]:
    values = [None if np.isnan(value) else value for value in decision.values.tolist()]
    return [decision.action, decision.work, decision.prior_work, round(seconds, 6), *values]


def _timed(search: Search, state: Array) -> list[Any]:
    begun = time.thread_time()
    return _row(search.decide(state), time.thread_time() - begun)


def _key(depth: int, pruning: Pruning | None) -> str:
    layers = [
        (getattr(prior.score, "__name__", None), [f"{weight:.6g}" for weight in prior.weights], prior.plies, *limits)
        for prior, *limits in ([] if pruning is None else pruning.layers(depth))
    ]
    return hashlib.sha256(repr((depth, layers)).encode()).hexdigest()[:16]


class Store:
    def __init__(self, folder: Path, strata: int) -> None:
        self.folder, self.strata = folder / f"strata-{strata}", strata

    def _search(self, depth: int, pruning: Pruning | None) -> Search:
        return Search(GAME, depth, self.strata, pruning, cache_slots=CACHE_SLOTS)

    def _file(self, name: str) -> Checkpoint:
        return Checkpoint(self.folder / f"{name}.json", f"{_METHOD} {name}")

    def _searches_file(self, seed: int, states: Array, timed: bool = False) -> Checkpoint:
        which = hashlib.sha256(states.tobytes()).hexdigest()[:8]
        return self._file(f"{'timed' if timed else 'searches'}-{seed:08x}-{which}")

    def games(
        self,
        seeds: Sequence[int],
        most_moves: int,
        depth: int = 4,
        pruning: Pruning | None = None,
        beside: Sequence[Pruning] = (),
    ) -> list[dict[str, Any]]:
        """Play seeded games, keeping every decision. Searches `beside` it cost little then, and are stored too."""

        def play(seed: int, check: Callable[[], None]) -> dict[str, Any]:
            file = self._file(f"game-{seed:08x}-{most_moves}-{_key(depth, pruning)}")
            if saved := file.load():
                return saved
            search, states, rows = self._search(depth, None), [], []

            def policy(position: Position) -> int:
                check()
                state, mirrored = position.canonical()
                found = search.compare(state, [pruning, *beside])
                states.append(state)
                rows.append([_row(decision) for decision in found])
                return 6 - found[0].action if mirrored else found[0].action

            record = play_game(policy, seed, most_moves)
            own, *others = zip(*rows, strict=True)
            if beside:
                keys = [_key(depth, other) for other in beside]
                self._searches_file(seed, np.array(states)).save(dict(zip(keys, others, strict=True)))
            file.save(game := vars(record) | {"rows": own})
            return game

        return across_threads(play, seeds)

    def previews(self, roots: Roots, depth: int, plies: int) -> Floats:
        """Compute a shallow search's values, which are quicker to find again than to store."""
        search = self._search(depth, None)
        return np.array([search.preview(state, plies).values for state in roots.states])

    def searches(
        self, roots: Roots, depth: int, prunings: Mapping[str, Pruning | None], timed: bool = False
    ) -> dict[str, Results]:
        """Search every root under each pruning. Only `timed` searches share nothing, and so have seconds."""
        keys = {name: _key(depth, pruning) for name, pruning in prunings.items()}

        def search_game(seed: int, check: Callable[[], None]) -> dict[str, Any]:
            states = roots.states[roots.seeds == seed]
            file = self._searches_file(seed, states, timed)
            saved = file.load() or {}
            missing = {keys[name]: pruning for name, pruning in prunings.items() if keys[name] not in saved}
            if not missing:
                return saved
            kinds = list(missing.values()) if timed else [None]
            searches, rows = [self._search(depth, kind) for kind in kinds], []
            for search in searches if timed else ():
                search.decide(states[-1])  # the first use of its memory is slow
            for state in states:
                check()
                if timed:
                    rows.append([_timed(search, state) for search in searches])
                else:
                    rows.append([_row(decision) for decision in searches[0].compare(state, missing.values())])
            file.save(saved := saved | dict(zip(missing, zip(*rows, strict=True), strict=True)))
            return saved

        games = across_threads(search_game, list(dict.fromkeys(roots.seeds.tolist())))
        return {name: Results.of([row for game in games for row in game[key]]) for name, key in keys.items()}
