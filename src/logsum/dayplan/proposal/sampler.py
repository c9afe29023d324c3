"""This module gives the sampled estimators a `core.sampling.Sampler` of day plans."""

import copy
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import InputError, RangeError, listing
from logsum.core.sampling import MEMBERS, Drawn, ExcludedError, Features, Sets
from logsum.core.streams import open_stream
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS
from logsum.dayplan.proposal.draws import DrawnDays, features_of
from logsum.dayplan.proposal.exact import draw_exactly
from logsum.dayplan.scoring.diaries import draw_from_diaries
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.utilities import Utilities
from logsum.io.ids import stream_keys

_MEMBER_STREAMS = 1 << 31  # a day's streams from here on draw from its diary, and those below from the proposal


class DayPlanSampler:
    """This draws plans for the days of a sample. `proposal` fills in each request."""

    def __init__(self, sample: Sample, proposal: Callable[[DrawnDays], None] = draw_exactly) -> None:
        if sample.nested:
            raise InputError(
                "nests: sa and rl need a plain logit over whole days. Use --method exact, or remove [nests]."
            )
        self.sample, self.model, self.proposal = sample, sample.model, proposal
        self.weights, self.clusters, self.kinds = sample.weights, sample.clusters, sample.groups

    def can_draw(self, theta: Floats) -> bool:
        try:
            return self.model.linear or self.model.at(theta, self.sample.tasks) is not None
        except RangeError:
            return False

    def fitted(self, floor: float, landmarks: int) -> "DayPlanSampler":
        from logsum.dayplan.proposal.fitted import FittedProposal  # it loads SciPy's clustering

        return DayPlanSampler(self.sample, FittedProposal(self.model.engine, floor, landmarks))

    def draw(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        everyone = np.array_equal(persons, np.arange(len(self.weights)))
        sample = self.sample if everyone else self.sample.part(persons, self.weights[persons])
        model, utility = self.model, np.append(theta, 1)
        utilities_of = lru_cache(1)(lambda values: model.at(np.array(values), sample.tasks))

        def utilities_at(theta: Floats) -> Utilities:
            return utilities_of(tuple(theta))

        given = sample.plans
        if sample.graphs is not None:
            numbers = (persons << 32)[:, None] + _MEMBER_STREAMS + np.arange(1 + MEMBERS)
            streams = open_stream(stream_keys(numbers.ravel()), np.uint64(seed)).reshape(numbers.shape)
            given = draw_from_diaries(model, sample.graphs, utilities_at(theta), streams)
        days = DrawnDays(sample, persons, given, utilities_at(theta), temperature, count, seed)
        self.proposal(days)
        if len(excluded := sample.persons[(days.given_log_q == -np.inf).any(axis=1)]):
            raise ExcludedError(
                f"The proposal gives no chance to {len(excluded):,} of the observed plans, those of person "
                f"{listing(model.region.person_ids[excluded].tolist())}. Use a --floor above 0."
            )
        features, log_q, shape = days.drawn_features(utilities_at), days.given_log_q, days.given_features.shape

        def of_given(plans: int | slice) -> Features:
            if model.linear:
                return days.given_features[:, plans]
            return lambda theta: features_of(model, given, utilities_at(theta)).reshape(shape)[:, plans]

        if sample.graphs is None:
            return Drawn(features, days.log_q, log_q[:, 0], of_given(0))

        def observed(theta: Floats) -> Floats:
            found = sample.observed(utilities_at(theta))
            slopes = found.means[:, :-EXTRA_COLUMNS]
            return np.column_stack([slopes, found.logsums - slopes @ theta])

        def covariance(theta: Floats, weights: Floats) -> Floats:
            weighted = copy.copy(sample)
            weighted.weights = weights
            return weighted.observed(utilities_at(theta), covariance=True).covariance[:-EXTRA_COLUMNS, :-EXTRA_COLUMNS]

        within = days.given_features[:, 0] @ utility - sample.observed(utilities_at(theta), means=False).logsums
        sets = Sets(of_given(slice(1, None)), log_q[:, 1:], covariance)
        return Drawn(features, days.log_q, log_q[:, 0] - within, observed, sets)
