"""A run with fitted values chooses landmarks, measures their error, and adds to them until that is small."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from logsum.core.approximation import MOST_CLUSTERS, Approximation
from logsum.core.arrays import Floats, Ints
from logsum.dayplan.fitting.errors import (
    ExactCheck,
    compare_likelihoods,
    compare_travel,
    draw_clusters,
    estimate_errors,
    likelihood_errors,
    travel_errors,
)
from logsum.dayplan.fitting.neighbourhoods import Surveyor, sweep_cost
from logsum.dayplan.kernels.arguments import DESTINATION, ORIGIN, PLAN
from logsum.dayplan.sweep.landmarks import Neighbourhoods, landmarks_of
from logsum.dayplan.sweep.schedule import batch_lanes
from logsum.run.memory import memory_size
from logsum.run.progress import describe, log

_LANDMARKS = 32
_CHECK_SHARE, _MOST_BATCHES = 0.05, 4  # of the run's cost that the exact sample may take; batches in a cluster
_CHEAP_CHECK, _FEWEST_CLUSTERS = 7.5e8, 3  # any run may spend that: about eight batches at 1,500 zones
_NEIGHBOURHOODS_A_DRAW, _DRAWS = 8, (6, 12, 24)  # see `_draws`
_GRADIENT_COST = 3  # in backward sweeps
_SEARCH_SHARE, _KEPT_SHARE = 0.5, 0.08  # a search's `link_share` if its links are made each time, or kept
_KEPT_BYTES, _KEPT_BYTES_A_GROUP = 2e9, 3e5  # at `_LANDMARKS`
GROWTH = 4  # of an estimate's landmarks, at each correction
_DEAR_SWEEP, _DEAR_GROWTH = 5e9, 100  # see `can_correct`
_TOLERANCES = {"share of the exact value": 0.01, "standard errors": 0.2}


class FittedRun:
    """This holds the `neighbourhoods` of one `command`, which all its models share. `landmarks` fixes their number."""

    def __init__(self, command: str, landmarks: int | None, tolerance: float | None, seed: int) -> None:
        self.command, self.seed, self.fixed = command, seed, landmarks is not None
        self.count = landmarks or _LANDMARKS
        self.unit = list(_TOLERANCES)[command == "estimate"]
        self.tolerance = _TOLERANCES[self.unit] if tolerance is None else tolerance
        self.neighbourhoods: list[Neighbourhoods] = []
        self.approximation: Approximation | None = None
        self._surveyors: list[Surveyor] = []
        self._redrawn: list[Neighbourhoods] = []
        self._travel: ExactCheck | None = None
        self._searching, self._insists = True, tolerance is not None
        self.last_step: float | None = None  # of an estimate's corrections, in standard errors

    def prepare(self, people: Any, values: Mapping[str, float]) -> None:
        """Give these persons landmarks if they have none. Those of the run's first model are checked."""
        base = getattr(people, "base", people)  # all classes have the same anchors
        persons = np.flatnonzero(~base.causes.infeasible)
        if not base.weights[persons].any():  # no total to measure an error on, so they are solved exactly
            return
        if not self._surveyors:
            self._first, self._base, self._persons = people, base, persons
            self.survey(values)
            if self.command == "score":
                scores = compare_likelihoods(people, np.array(list(values.values())), self._clusters)
                self._settle(lambda: likelihood_errors(scores))
            elif self.command != "estimate":
                self._travel = travel = compare_travel(base.model, values, self._clusters)
                self._settle(partial(self._travel_errors, travel, None))
        elif not self.exact and len(new := persons[landmarks_of(base.region, persons)[1] < 0]):
            self._surveyors.append(Surveyor(base.model.engine, new, values, None))
            self.neighbourhoods.append(self._surveyors[-1].neighbourhoods(self.count, self.seed))

    def survey(self, values: Mapping[str, float]) -> None:
        """Choose the first model's landmarks afresh, to suit these parameter values."""
        describe("choosing landmarks")
        engine, persons = self._base.model.engine, self._persons
        self._surveyors = [Surveyor(engine, persons, values, _visited(self._base))]
        self._draw()
        count, batches = self._check_size()
        weighted = persons[self._base.weights[persons] > 0]
        self._clusters = draw_clusters(self._base.model, weighted, batches * engine.width, self.seed, count)

    @property
    def _batch_cost(self) -> float:
        """Return the cost of solving one batch of the sample exactly."""
        engine = self._base.model.engine
        return _GRADIENT_COST * sweep_cost(engine.day.zones, batch_lanes(engine.width))

    def _check_size(self) -> tuple[int, int]:
        """Return the clusters of the exact sample, and the batches in each, as the run's cost allows."""
        share, mixture = _CHECK_SHARE * self._surveyors[0].cost, self._base.region.spec.mixture
        fewest = max(_FEWEST_CLUSTERS, len(mixture.classes) if mixture else 0)  # the classes take them in turn
        count = min(max(int(max(share, _CHEAP_CHECK) / self._batch_cost), fewest), MOST_CLUSTERS)
        return count, int(np.clip(share / (count * self._batch_cost), 1, _MOST_BATCHES))

    def _saves_time(self) -> bool:
        """Tell whether landmarks, with their check, are quicker than solving all zones."""
        first, check = self._surveyors[0], self._check_size()[0] * self._batch_cost
        batches = first.groups.sum() / self._base.model.engine.width
        return first.cost + check < batches * self._batch_cost / _GRADIENT_COST

    def _draw(self) -> None:
        first, room = self._surveyors[0], 0.0
        if self.command == "estimate":
            needed = _KEPT_BYTES_A_GROUP * first.groups.sum() * (self.count / _LANDMARKS) ** 2
            keeps = self._searching and not self._base.region.spec.mixture  # whose classes have engines of their own
            first.link_share = _KEPT_SHARE if keeps and needed <= _KEPT_BYTES else _SEARCH_SHARE
            room = keeps * min(_KEPT_BYTES, memory_size() / 4)
        self._base.model.engine.keep_links(room)
        self.neighbourhoods[:] = [surveyor.neighbourhoods(self.count, self.seed) for surveyor in self._surveyors]
        self._redrawn = []
        if not (self.fixed or self._saves_time()):
            self.neighbourhoods.clear()

    def _draws(self, most: int) -> list[list[Neighbourhoods]]:
        """Return the run's landmarks, and more draws of the sample's where the run has far more neighbourhoods.

        The luck of each draw cancels over all of those. Averaging lets it cancel in the sample too, but never further.
        """
        first, *others = self.neighbourhoods
        some = np.unique(first.of(self._base.region, np.concatenate(self._clusters)))
        self._redrawn = self._redrawn or [first]
        allowed = int(len(first.landmarks) / _NEIGHBOURHOODS_A_DRAW) // len(some)
        for seed in range(len(self._redrawn), min(allowed, most)):
            self._redrawn.append(self._surveyors[0].redrawn(first, some, self.count, self.seed ^ (seed << 32)))
        return [[own, *others] for own in self._redrawn]

    def _travel_errors(self, base: ExactCheck, scenario: ExactCheck | None) -> pd.DataFrame:
        """Measure the errors of travel, on more draws for as long as the sample cannot tell."""
        for most in _DRAWS:
            errors = travel_errors(base, scenario, self._draws(most))
            if not self._judged(errors).undecided:
                break
        return errors

    @property
    def exact(self) -> bool:
        """Tell whether every person is solved at all zones."""
        return all(len(own.zones) == len(it.zone_ids) for it in self.neighbourhoods for own in it.landmarks)

    def compare_scenario(self, people: Any, values: Mapping[str, float], rows: Ints) -> None:
        """Check the change in welfare too. `rows` holds the scenario's row for each person of the base."""
        if travel := self._travel:
            model = getattr(people, "base", people).model
            scenario = compare_travel(model, values, [rows[own] for own in self._clusters])
            self._settle(partial(self._travel_errors, travel, scenario))

    def end_search(self) -> None:
        """Free what is only kept for many sweeps of the same landmarks."""
        self._searching = False
        self._base.model.engine.keep_links(0)

    @property
    def can_correct(self) -> bool:
        """Tell whether an estimate may take more landmarks.

        Unless the user gave a tolerance, it may not where one sweep could take hours and dwarf the whole search.
        """
        first = self._surveyors[0]
        each = sweep_cost(min(GROWTH * self.count, first.zone_count), 1)
        dear = each * first.groups.sum() > _DEAR_SWEEP and each > _DEAR_GROWTH * sweep_cost(2 * _LANDMARKS, 1)
        return not self.fixed and (self.exact or self._insists or not dear)

    def accepts_estimate(self, theta: Floats, inverse: Floats, std_errors: pd.Series) -> bool:
        """Measure an estimate's error, and return whether the run is to keep its landmarks."""
        comparison = compare_likelihoods(self._first, theta, self._clusters)
        return self._accepts(lambda: estimate_errors(comparison, inverse, std_errors))

    def _settle(self, measure: Callable[[], pd.DataFrame]) -> None:
        while not self._accepts(measure):
            self.add_landmarks(2)

    def add_landmarks(self, factor: int) -> None:
        """Draw `factor` times as many, unless all zones are solved already."""
        if not self.exact:
            self.count *= factor
            self._draw()

    def _judged(self, errors: pd.DataFrame) -> Approximation:
        sizes, sample = [len(own.zones) for own in self.neighbourhoods[0].landmarks], sum(map(len, self._clusters))
        facts = self.count, len(sizes), float(np.mean(sizes)), sample, self.unit, self.tolerance
        return Approximation(*facts, errors, len(self._clusters), self.last_step)

    def _accepts(self, measure: Callable[[], pd.DataFrame]) -> bool:
        zones = self._base.model.engine.day.zones
        if self.exact:
            self.approximation = Approximation.none(zones, len(self._persons), self.unit, self.tolerance)
            return True
        self.approximation = found = self._judged(measure())
        if not found.within_tolerance and self.fixed:
            log.warning("%s The number of landmarks is given, so none can be added.", found.worst())
        elif not found.within_tolerance and self.command == "estimate" and not self.can_correct:
            advice = "More than %d landmarks would take many times as long. To go on all the same, give --tolerance."
            log.warning(f"%s {advice}", found.worst(), self.count)
        elif not found.within_tolerance:
            log.warning("%s Going on with more than %d landmarks.", found.worst(), self.count)
            return False
        return True


def _visited(people: Any) -> csr_array | None:
    """Return [person, zone], which flags where some plan of each diary goes."""
    if (graphs := getattr(people, "graphs", None)) is None:
        return None
    persons, zones = graphs.persons[graphs.trips[:, PLAN]].repeat(2), graphs.trips[:, [ORIGIN, DESTINATION]].ravel()
    shape = len(people.person_ids), len(people.region.zone_ids)
    return csr_array((np.ones(len(zones), bool), (persons, zones)), shape).astype(float)
