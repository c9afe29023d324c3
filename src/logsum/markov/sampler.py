"""This module draws whole paths for `sa` and `rl`. A path's utility is its choices' plus its terminal value."""

from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import sparse

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import InputError, RangeError
from logsum.core.sampling import Drawn, Features
from logsum.io.ids import stream_keys
from logsum.markov.blocks import Block
from logsum.markov.draws import Walkers, first_places, joined, policies, walk
from logsum.markov.likelihood import MarkovLikelihood


class PathSampler:
    """This is a table model's `Sampler`. `starts` are the visits that begin an episode, and `ends` end one."""

    def __init__(self, likelihood: MarkovLikelihood, person_ids: Array, starts: Ints, ends: Ints) -> None:
        self.model, self.spec, process = likelihood.model, likelihood.spec, likelihood.model.process
        if self.spec.scaled:
            key = "[nests]" if self.spec.nests else "a scale"
            raise InputError(f"sa and rl need a plain logit over paths, and this model has {key}. Use --method exact.")
        if not process.certain or self.spec.discounted:
            raise InputError(
                "sa and rl sample whole paths, which needs certain moves and no discount. Use --method exact."
            )
        self.person, self.weights, self.clusters = likelihood.person, likelihood.weights, likelihood.clusters
        counts = [np.bincount(self.person[rows], minlength=len(self.weights)) for rows in (starts, ends)]
        if (broken := (counts[0] != 1) | (counts[1] != 1)).any():
            raise InputError(
                "sa and rl need each person's observations to be one whole path to an end, and those of person "
                f"{person_ids[broken.argmax()]} are not. Use --method exact."
            )
        self.starts = starts[np.argsort(self.person[starts])]
        first = self.model.visits.take(self.starts)
        alike = np.column_stack([first.state, first.goal, first.period, first.person])
        self.kinds = np.unique(alike, axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def _observed_places(self) -> Ints:
        places = np.empty(len(self.person), np.int64)
        for block, first in first_places(self.model).items():
            places[block.rows] = first + block.period * len(block.graph.state) + block.choice
        return places

    def _columns(self, block: Block, theta: Floats, period: Ints, choices: Ints) -> Floats:
        """Return the features of these choices of a block, with the terminal value that follows any."""
        columns, graph, tables = np.empty((len(choices), len(theta) + 1)), block.graph, block.tables(theta)
        for index in np.unique(period):
            utility, own = tables[index].utility, period == index
            columns[own] = np.column_stack([utility.slopes[choices[own]], utility.values[choices[own]]])
        if terminal := tables[0].terminal:
            rows = np.flatnonzero(graph.outcomes[choices])
            after = graph.moves.indices[graph.moves.indptr[choices[rows]]]
            last = block.ends[after] | (period[rows] + 1 == self.model.process.horizon)
            columns[rows[last]] += np.column_stack([terminal.slopes[after[last]], terminal.values[after[last]]])
        columns[:, -1] -= columns[:, :-1] @ theta
        return columns

    def _features(self, path: Ints, places: Ints, shape: tuple[int, ...]) -> Features:
        """Sum the features of the choices at `places` over each path."""
        used, column = np.unique(places, return_inverse=True)
        counts = sparse.csr_array((np.ones(len(path)), (path, column)), (int(np.prod(shape)), len(used)))
        firsts = first_places(self.model)
        parts = np.split(used, np.searchsorted(used, list(firsts.values())[1:]))

        def at(theta: Floats) -> Floats:
            columns = [
                self._columns(block, theta, *np.divmod(own - first, len(block.graph.state)))
                for (block, first), own in zip(firsts.items(), parts, strict=True)
            ]
            return (counts @ np.concatenate(columns)).reshape(*shape, -1)

        return at(np.zeros(len(self.spec.parameters.free))) if self.spec.linear else at

    def can_draw(self, theta: Floats) -> bool:
        if self.model.definition.may_diverge:
            return self.model.is_well_within_range(theta)
        try:
            return self.spec.linear or all(block.tables(theta) for block in self.model.blocks)
        except RangeError:
            return False

    def fitted(self, floor: float, landmarks: int) -> NoReturn:
        raise InputError(
            "the fitted proposal is for day plans. A table model's states have no coordinates to fit values over, and "
            "solving it exactly is quick. Use --proposal adaptive."
        )

    def draw(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        model, visits = self.model, self.starts[persons].repeat(count)
        keys = stream_keys(((persons << 32)[:, None] + np.arange(count)).ravel())
        walkers = Walkers(keys, visits, (model.process.horizon or np.inf) - model.visits.period[visits])
        parts, observed = [], np.empty(len(self.person))
        for batch in policies(model, theta, temperature):
            parts.append(walk(model, batch, walkers, seed))
            for block, logs in batch:
                observed[block.rows] = logs[block.period, block.choice]
        paths, position = joined(parts), np.full(len(self.weights), -1)
        position[persons] = np.arange(len(persons))
        own = position[self.person] >= 0
        return Drawn(
            self._features(paths.walker, paths.place, (len(persons), count)),
            np.bincount(paths.walker, paths.log_probability, len(keys)).reshape(len(persons), count),
            np.bincount(self.person, observed)[persons],
            self._features(position[self.person[own]], self._observed_places[own], (len(persons),)),
        )
