"""This module holds one call's drawn plans, which a proposal fills in piece by piece."""

from collections.abc import Callable
from functools import partial

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.sampling import Features
from logsum.dayplan.inputs.columns import SLACK
from logsum.dayplan.kernels.arguments import ARRIVE, DEPART, PLAN
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.plans import Plans, travel_times
from logsum.dayplan.sweep.utilities import Utilities
from logsum.io.ids import stream_keys
from logsum.run.threads import in_order, thread_count

PLANS_AT_ONCE = 8192


def log_weights(model: DayPlanModel, plans: Plans) -> Floats:
    """Return, for each plan, the log of the product of its trips' interpolation weights."""
    day, trips = model.region.spec.day, plans.trips
    if not day.interpolated:
        return np.zeros(len(plans.persons))
    shorter, late = day.trip_lengths(travel_times(model.region, plans.persons, trips))
    weights = np.where(trips[:, ARRIVE] - trips[:, DEPART] > shorter, late, 1 - late)
    return np.bincount(trips[:, PLAN], np.log(weights), len(plans.persons))


def features_of(model: DayPlanModel, plans: Plans, utilities: Utilities, weights: Floats | None = None) -> Floats:
    """Return [plan, column] as `core.sampling` defines them. `weights` are the `log_weights`, if those are known."""
    features = model.features(plans, utilities)[:, :SLACK]
    features[:, -1] += log_weights(model, plans) if weights is None else weights
    return features


class DrawnDays:
    """This holds the request for `count` plans for each day of a sample, and the answer.

    `numbers` [day] name the days' random streams. `given` holds the same number of plans for each day in turn, whose
    probabilities under the proposal are wanted too. A *row* is a day's place in the sample.
    """

    def __init__(
        self,
        sample: Sample,
        numbers: Ints,
        given: Plans,
        utilities: Utilities,
        temperature: float,
        count: int,
        seed: int,
    ) -> None:
        self.sample, self.model, self.numbers, self.utilities = sample, sample.model, numbers, utilities
        self.temperature, self.count, self.seed = float(temperature), count, seed
        self.given, self.given_count = given, len(given.persons) // len(numbers)
        self.given_features = features_of(self.model, given, utilities).reshape(len(numbers), self.given_count, -1)
        self.features = np.empty((len(numbers), count, self.given_features.shape[-1]))
        self.log_q, self.given_log_q = np.empty((len(numbers), count)), np.empty((len(numbers), self.given_count))
        self._pieces: dict[int, tuple[Ints, Plans]] = {}  # by their first row, where utilities are not linear

    def keys(self, rows: Ints) -> Array:
        """Return the key of each draw's random stream, for these rows in turn."""
        return stream_keys(((self.numbers[rows] << 32)[:, None] + np.arange(self.count)).ravel())

    def given_for(self, rows: Ints) -> Plans:
        """Return the given plans of these rows in turn."""
        return self.given.take((self.given_count * rows[:, None] + np.arange(self.given_count)).ravel())

    def add(self, rows: Ints, plans: Plans | None, log_q: Floats, features: Floats | None = None) -> None:
        """Keep the plans of some rows. Those of a linear model may be left out where their features are given."""
        if plans is not None:
            features = features_of(self.model, plans, self.utilities) if features is None else features
            if not self.model.linear:
                self._pieces[int(rows[0])] = rows, plans
        assert features is not None
        self.features[rows], self.log_q[rows] = (
            features.reshape(len(rows), self.count, -1),
            log_q.reshape(len(rows), -1),
        )

    def drawn_features(self, utilities_at: Callable[[Floats], Utilities]) -> Features:
        """Return the features of all the draws, as a function of theta unless the model is linear."""
        if self.model.linear:
            return self.features
        model, shape, origin, first = self.model, self.features.shape, self.utilities.theta, self.features
        pieces = [(rows, plans, log_weights(model, plans)) for rows, plans in self._pieces.values()]

        def fill(features: Floats, utilities: Utilities, piece: tuple[Ints, Plans, Floats]) -> None:
            rows, plans, weights = piece
            with np.errstate(all="ignore"):
                features[rows] = features_of(model, plans, utilities, weights).reshape(len(rows), *shape[1:])

        def at(theta: Floats) -> Floats:
            if np.array_equal(theta, origin):
                return first
            features = np.empty(shape)
            list(in_order(partial(fill, features, utilities_at(theta)), pieces, thread_count()))
            return features

        return at
