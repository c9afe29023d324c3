"""A decision process has states, their choices, and the moves that follow. It holds no utilities.

States with choices come first, and then the ends. Choices are in the order of their states, and within a state those
of one nest are adjacent. An *option* is what a state chooses among: a nest, or a choice that is in none.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from logsum.core.arrays import Array, Bools, Floats, Ints

ANY_END = -1  # the goal of someone who has none
NO_NEST = -1


class Runs(NamedTuple):
    """This describes items that lie in consecutive runs, none of which is empty."""

    owner: Ints  # [item] its run
    first: Ints  # [run + 1] its first item

    @classmethod
    def of(cls, owner: Ints) -> "Runs":
        return cls(owner, np.append(0, np.cumsum(np.bincount(owner))))

    def sums(self, values: Floats) -> Floats:
        """Sum [item] to [run]."""
        return np.bincount(self.owner, values)

    def matrix(self, weights: Floats) -> sparse.csr_array:
        """Return the [run, item] matrix that sums each run with these weights."""
        items = len(self.owner)
        return sparse.csr_array((weights, np.arange(items), self.first), (len(self.first) - 1, items))


@dataclass(frozen=True, eq=False)
class Graph:
    """This holds states and choices by number."""

    state: Ints  # [choice]
    nest: Ints | None  # [choice], or None in a model without nests
    moves: sparse.csr_array  # [choice, next state] probabilities; a choice that ends the episode has an empty row
    acyclic: bool  # then every move leads to an end, or to a lower state

    @property
    def size(self) -> int:
        return int(self.moves.shape[1])

    @property
    def deciding(self) -> int:
        """Return the number of states that have choices."""
        return int(self.state[-1]) + 1

    @cached_property
    def choices(self) -> Runs:
        """Return the choices of each state."""
        return Runs.of(self.state)

    @cached_property
    def members(self) -> Runs:
        """Return the choices of each option."""
        if self.nest is None:
            return Runs.of(np.arange(len(self.state)))
        begins = (np.diff(self.state, prepend=-1) != 0) | (np.diff(self.nest, prepend=-1) != 0) | (self.nest == NO_NEST)
        return Runs.of(np.cumsum(begins) - 1)

    @cached_property
    def options(self) -> Runs:
        """Return the options of each state."""
        return self.choices if self.nest is None else Runs.of(self.state[self.members.first[:-1]])

    @cached_property
    def outcomes(self) -> Ints:
        """Count the states that each choice may lead to."""
        return np.diff(self.moves.indptr)

    @cached_property
    def move_choice(self) -> Ints:
        """Return the choice that each entry of `moves` belongs to."""
        return np.repeat(np.arange(len(self.state)), self.outcomes)

    @cached_property
    def certain(self) -> bool:
        return bool(self.outcomes.max() <= 1)

    @cached_property
    def static(self) -> bool:
        """Tell whether every choice is the last of its episode."""
        return bool((self.moves.indices >= self.deciding).all())

    @cached_property
    def first_move(self) -> Ints:
        """Return the first entry of `moves` that leaves each state, as [state + 1]."""
        first = self.moves.indptr[self.choices.first]
        return np.pad(first, (0, self.size - self.deciding), "edge")

    @cached_property
    def component(self) -> Ints:
        """Number the states by the parts that no move joins, unless through an end. Ends are in the first."""
        if self.static:
            labels = np.arange(self.deciding)
        else:
            inner = self.transitions(np.ones(len(self.state)))[: self.deciding, : self.deciding]
            labels = csgraph.connected_components(inner, directed=False)[1]
        return np.pad(labels, (0, self.size - self.deciding))

    def transitions(self, weights: Floats) -> sparse.csr_array:
        """Sum each state's moves, with a weight for each choice, to [state, next state]. Entries may repeat or be 0."""
        entries = self.moves.data * weights[self.move_choice]
        return sparse.csr_array((entries, self.moves.indices.copy(), self.first_move.copy()), (self.size, self.size))

    def links(self, open_choices: Bools) -> sparse.csr_array:
        """Return [state, next state] with an entry wherever some open choice may lead."""
        links = self.transitions(open_choices)
        links.eliminate_zeros()
        return links

    def any_of(self, choices: Bools) -> Bools:
        """Flag the states that have one of these choices."""
        return np.bincount(self.state[choices], minlength=self.size) > 0


@dataclass(frozen=True, eq=False)
class Process(Graph):
    """This is the graph that the user's tables describe, with their names."""

    state_ids: Array
    action_ids: Array
    action: Ints  # [choice]
    row: Ints  # [choice] in the table of choices
    horizon: int | None

    @cached_property
    def state_rank(self) -> Ints:
        """Rank each state among the sorted ids, which no order of rows changes."""
        return np.argsort(np.argsort(self.state_ids))

    @cached_property
    def action_rank(self) -> Ints:
        """Rank each choice's action among the sorted ids."""
        return np.argsort(np.argsort(self.action_ids))[self.action]

    def name(self, choice: int) -> str:
        return f"state {self.state_ids[self.state[choice]]}, action {self.action_ids[self.action[choice]]}"


def reached(links: sparse.sparray, sources: Ints) -> Ints:
    """List the states that can be reached from `sources`, these included, the nearest first."""
    links, size = links.tocsr(), links.shape[0]
    targets, first = np.append(links.indices, sources), np.append(links.indptr, links.nnz + len(sources))
    rooted = sparse.csr_array(
        (np.ones(len(targets)), targets.astype(np.int32), first.astype(np.int32)), (size + 1,) * 2
    )
    return csgraph.breadth_first_order(rooted, size, return_predecessors=False)[1:]


def flags(positions: Ints, size: int) -> Bools:
    """Return `size` flags that are true at these positions."""
    flagged = np.zeros(size, bool)
    flagged[positions] = True
    return flagged
