"""In a nested model, a diary's probability reads the sweep's values at every trip.

Multiplying a plan's choice probabilities leaves its stays' utilities, less the logsum, and for each trip

    u / d + (1 - d) log M + (1/g - 1/d) V(mode) + (1/m - 1/g) V(group) + (1 - 1/m) V(activity)

with the logs of its weights. Here u is its utility; d, g and m are the scales of destinations, of its group and of
modes; and M = exp(V(mark) / d). With every scale at 1 only u is left. The factors of the values, summed over a diary's
plans by their probabilities, are the seeds of the forward sweep.
"""

from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints, Members
from logsum.dayplan.diaries.graph import DiaryGraphs
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    ANCHOR,
    ARRIVE,
    BY_MODE,
    DEPART,
    DESTINATION,
    IN_TOUR,
    ORIGIN,
    PLAN,
    PREVIOUS,
    PURPOSES,
    Seeds,
)
from logsum.dayplan.kernels.features import STAY_STATE
from logsum.dayplan.scoring.diaries import TripTerms, trip_terms, value_diaries
from logsum.dayplan.sweep.landmarks import Landmarks
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.plans import travel_times
from logsum.dayplan.sweep.solver import BatchValues


class Observation(NamedTuple):
    """This holds what one batch's diaries add."""

    days: Ints
    logs: Floats  # [day] its log-probability, plus its logsum
    features: Floats  # [column] the slopes of those, but for what goes through the seeds, summed with the weights


class NestedDiaries:
    """This scores some days' diaries, batch by batch, while the sweep's values are at hand."""

    def __init__(self, model: DayPlanModel, graphs: DiaryGraphs) -> None:
        self.model, self.graphs = model, graphs
        self.members = Members(model.engine.group_of[graphs.persons], model.group_count)
        self._batches: dict[bytes, _Batch] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return NestedDiaries, (self.model, self.graphs)

    def observe(self, values: BatchValues, weights: Floats | None) -> tuple[Observation, Seeds | None]:
        """Score a batch's diaries. With the days' `weights`, also find the slopes and the seeds."""
        if (batch := self._batches.get(key := values.groups.tobytes())) is None:
            days = self.members.of(values.groups)
            lanes = np.repeat(np.arange(len(values.groups)), self.members.counts[values.groups])
            batch = self._batches[key] = _Batch(self.model, self.graphs.take(days), days, lanes, values.landmarks)
        return batch.observe(values, None if weights is None else weights[batch.days])


class _Batch:
    """This says where the trips of one batch's diaries find their values, whatever the parameters."""

    def __init__(
        self, model: DayPlanModel, graphs: DiaryGraphs, days: Ints, lanes: Ints, landmarks: Landmarks | None
    ) -> None:
        self.model, self.graphs, self.days = model, graphs, days
        engine, rules, trips = model.engine, model.engine.parts.rules, graphs.trips.T.astype(np.int64)
        (day, at, _, _), tree = engine.frame(landmarks), engine.tree
        if landmarks is not None:
            trips[[ORIGIN, DESTINATION]] = landmarks.places(trips[[ORIGIN, DESTINATION]])
        self.row = at.row
        assert tree is not None
        self.lanes, self.scales = lanes[trips[PLAN]], rules.path_scales[trips[BY_MODE], trips[ACTIVITY]].T
        states, state = (
            len(engine.tabulator.states),
            graphs.arrivals[graphs.starts[trips[PLAN], 0] + graphs.targets, STAY_STATE],
        )
        nodes = rules.paths[trips[PREVIOUS], trips[IN_TOUR], trips[BY_MODE], trips[ACTIVITY]].T
        anywhere = tree.nodes[nodes, ANCHOR] < 0
        self.node_cells = at.nodes[state, nodes] + np.where(
            anywhere, trips[DEPART] * at.row + trips[ORIGIN], trips[DEPART]
        )
        self.node_flows = at.node_flows[nodes] + anywhere * trips[ORIGIN]
        self.node_turns = np.broadcast_to(2 * (trips[DEPART] * states + state) + 1, nodes.shape)

        length, late = model.region.spec.day.trip_lengths(
            travel_times(model.region, graphs.persons, graphs.trips), day.marks
        )
        marks = day.marks * trips[DEPART] + length + np.arange(2)[:, None]
        nearness = np.maximum(1 - np.abs(marks / day.marks - trips[ARRIVE]), 0)
        shares = np.where(np.arange(2)[:, None], late, 1 - late) * nearness
        marks = np.where(shares > 0, marks, marks[::-1])  # a mark without weight may have no value
        with np.errstate(divide="ignore"):
            self.log_shares = np.log(shares) - graphs.log_weights
        layer, self.arrival_set = state * day.tours + trips[IN_TOUR], day.trip_types[nodes[0], PURPOSES]
        self.anywhere = day.arrivals[self.arrival_set, ANCHOR] < 0
        self.marks, self.zones = marks, trips[DESTINATION]
        self.mark_cells = at.marked[layer, self.arrival_set] + np.where(
            self.anywhere, marks * at.row + self.zones, marks
        )
        self.mark_rings, self.mark_turns = (
            at.marking[layer, self.arrival_set],
            2 * (marks // day.marks * states + state),
        )
        self.turns = 2 * day.steps * states + 2

    def observe(self, values: BatchValues, weights: Floats | None) -> tuple[Observation, Seeds | None]:
        utilities, graphs = values.utilities, self.graphs
        low, middle, top = utilities.scales[self.scales]
        factors = np.array([1 / middle - 1 / low, 1 / top - 1 / middle, 1 - 1 / top])
        nodes, marks = values.floats[self.node_cells, self.lanes], values.floats[self.mark_cells, self.lanes]
        marks = marks if values.logs else np.log(marks)
        by_mark = self.log_shares + (1 - low) * marks
        both, terms = np.logaddexp(*by_mark), trip_terms(self.model, graphs, utilities)
        scaled = TripTerms(
            terms.columns, terms.values / low[:, None], terms.utilities / low + both + (factors * nodes).sum(axis=0)
        )
        found = value_diaries(graphs, utilities, scaled, means=weights is not None, threads=1)
        if weights is None:
            return Observation(self.days, found.logsums, np.zeros(0)), None

        flows = found.trip_flows * weights[graphs.trips[:, PLAN]]
        mark_flows = flows * np.exp(by_mark - both)
        by_scale = [
            flows * (nodes[0] - terms.utilities) / low**2 - (mark_flows * marks).sum(axis=0),
            flows * (nodes[1] - nodes[0]) / middle**2,
            flows * (nodes[2] - nodes[1]) / top**2,
        ]
        slopes = np.bincount(self.scales.ravel(), np.concatenate(by_scale), len(utilities.scales))
        features = weights @ found.means + slopes @ utilities.scale_slopes
        return Observation(self.days, found.logsums, features), self._seeds(
            values, -factors * flows, (1 - 1 / low) * mark_flows
        )

    def _seeds(self, values: BatchValues, of_nodes: Floats, of_marks: Floats) -> Seeds:
        """Make the seeds. Flows are taken off the gradient, so their sign is opposite to the values' factors."""
        day, row = self.model.engine.day, self.row
        ring = day.marks * (values.longest + 2)
        rings = self.mark_rings + np.where(self.anywhere, self.marks % ring * row + self.zones, self.marks)
        turns = np.concatenate([self.node_turns, self.mark_turns]).ravel()
        order = np.argsort(turns, kind="stable")
        pairs = (self.node_flows, rings), (self.node_cells, self.mark_cells), (of_nodes, of_marks)
        cells, sources, slopes = (np.concatenate(pair).ravel()[order] for pair in pairs)
        starts = np.searchsorted(turns[order], np.arange(self.turns + 1))
        return Seeds(starts, cells, sources, np.tile(self.lanes, len(of_nodes) + len(of_marks))[order], slopes)
