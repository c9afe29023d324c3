"""Whole paths for the sampled estimators."""

from typing import NoReturn

import numpy as np
from scipy import sparse

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import InputError
from logsum.core.sampling import Drawn
from logsum.io.ids import stream_keys
from logsum.markov.draws import Walkers, draw_paths, log_shares_of
from logsum.markov.likelihood import MarkovLikelihood


class PathSampler:
    clusters = None

    def __init__(self, likelihood: MarkovLikelihood, person_ids: Ints) -> None:
        self.model, process = likelihood.model, likelihood.model.process
        if not process.certain or process.discount != 1:
            raise InputError(
                "sa and rl sample whole paths, which needs certain moves and no discount. Use --method exact."
            )
        order = np.argsort(likelihood.person, kind="stable")
        self.choices, self.goals, self.periods = (values[order] for values in likelihood.observations)
        persons, first, self.path = np.unique(likelihood.person[order], return_index=True, return_inverse=True)
        last, after, state = (
            np.diff(self.path, append=-1) != 0,
            process.moves.indices[self.choices],
            process.state[self.choices],
        )
        ends = (after >= process.deciding) | (self.periods + 1 == (process.horizon or 0))
        goes_on = (after == np.roll(state, -1)) & (np.roll(self.periods, -1) == self.periods + bool(process.horizon))
        if (broken := ~np.where(last, ends, goes_on)).any():
            raise InputError(
                "sa and rl need each person's observations to be one whole path to an end, and those of person "
                f"{person_ids[persons[self.path[broken.argmax()]]]} are not. Use --method exact."
            )
        self.starts = np.column_stack([state, self.goals, self.periods])[first]
        self.kinds = np.unique(self.starts, axis=0, return_inverse=True)[1].ravel()
        self.weights, self._columns = np.ones(len(first)), np.column_stack([process.features, process.offset])
        self.observed = self._features(self.path, self.choices, len(first))

    def _features(self, path: Ints, choices: Ints, count: int) -> Floats:
        return sparse.csr_array((np.ones(len(path)), (path, choices)), (count, len(self._columns))) @ self._columns

    def can_draw(self, theta: Floats) -> bool:
        return not self.model.process.may_diverge or self.model.is_well_within_range(theta)

    def fitted(self, floor: float, landmarks: int) -> NoReturn:
        raise InputError(
            "the fitted proposal is for day plans. A table model's states have no coordinates to fit values over, and "
            "solving it exactly is quick. Use --proposal adaptive."
        )

    def draw(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        state, goal, period = self.starts[persons].repeat(count, axis=0).T
        keys = stream_keys(((persons << 32)[:, None] + np.arange(count)).ravel())
        most = (self.model.process.horizon or np.inf) - period
        path, choices, periods = draw_paths(
            self.model, theta, Walkers(keys, state, goal, period, most), seed, temperature
        )
        taken = map(np.concatenate, ([choices, self.choices], [goal[path], self.goals], [periods, self.periods]))
        drawn, observed = np.split(log_shares_of(self.model, theta, temperature, *taken), [len(path)])
        return Drawn(
            self._features(path, choices, len(keys)).reshape(len(persons), count, -1),
            np.bincount(path, drawn, len(keys)).reshape(len(persons), count),
            np.bincount(self.path, observed)[persons],
        )
