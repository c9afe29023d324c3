"""These classes are what the iteration needs of an approximator, once that has seen the states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from logsum.core.arrays import Array, Floats
from logsum.fitted.model import Outcomes
from logsum.run.threads import in_order, thread_count

_STATES_AT_ONCE = 50_000
_WORTH_THREADS = 3_000_000  # weights


class Standardiser:
    """This puts columns in standard deviations from their means, so that their units do not matter."""

    def __init__(self, states: Floats) -> None:
        self.mean, spread = states.mean(axis=0), states.std(axis=0)
        self.spread = np.where(spread > 1e-13 * np.abs(self.mean), spread, np.inf)  # a constant column says nothing

    def __call__(self, states: Floats) -> Floats:
        return (states - self.mean) / self.spread


class Ahead(NamedTuple):
    """This holds the rewards at some states, and gives the mean value one step later."""

    rewards: Floats  # [action, state]
    expected: Callable[[Any], Floats]  # from a fit to its mean at the next states, [action * state]
    blocks: Sequence[Any] = ()  # the rows of that map, where it is linear


class Space(ABC):
    """A space holds the functions that an approximator can represent. A *fit* picks one of them."""

    states: Floats  # where values are backed up

    @abstractmethod
    def fit(self, targets: Floats) -> Any: ...

    @abstractmethod
    def values(self, fit: Any, states: Floats) -> Floats: ...

    def ahead(self, outcomes: Iterable[Outcomes]) -> Ahead:
        rewards, afters, chances = zip(*outcomes, strict=True)
        after, mean = np.concatenate(afters), sparse.block_diag(chances, format="csr")
        return Ahead(np.array(rewards), lambda fit: mean @ self.values(fit, after))

    def learnt(self) -> dict[str, Array]:
        """Return the arrays to save, which the approximator and the states do not determine."""
        return {}


class LinearSpace(Space):
    """A fit is a vector of coefficients. The mean features of the next states are then worked out just once."""

    @abstractmethod
    def features(self, states: Floats) -> Any:
        """Return a dense or sparse array [state, coefficient]."""

    def values(self, fit: Floats, states: Floats) -> Floats:
        return np.concatenate([np.zeros(0), *(self.features(states[some]) @ fit for some in _chunks(len(states)))])

    def ahead(self, outcomes: Iterable[Outcomes]) -> Ahead:
        rewards, blocks = [], []
        for reward, after, chances in outcomes:
            parts = (chances[:, some].tocsr() @ self.features(after[some]) for some in _chunks(len(after)))
            block = next(parts, None)
            if block is None:
                block = sparse.csr_array((len(reward), 1)) @ self.features(self.states[:1])
            rewards.append(reward)
            blocks.append(sum(parts, block))
        if sum(block.size for block in blocks) < _WORTH_THREADS:
            blocks = [sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)]

        def expected(fit: Floats) -> Floats:
            return np.concatenate(list(in_order(lambda block: block @ fit, blocks, thread_count())))

        return Ahead(np.array(rewards), expected, blocks)


class Averager(LinearSpace):
    """Values are weighted means of the targets, so a backup and refit contracts (Gordon, 1995)."""

    pooling: sparse.csr_array | None = None  # [coefficient, state]; None where each state has its own

    def fit(self, targets: Floats) -> Floats:
        return targets if self.pooling is None else self.pooling @ targets


class Approximator(ABC):
    """An approximator holds the settings of a way to fit values."""

    @abstractmethod
    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> Space:
        """Return the functions that can be fitted at `states` [state, column]. `learnt` restores a saved fit."""

    def settings(self) -> dict[str, Any] | None:
        """Return the arguments that make it again, for JSON, or None if they hold code."""
        return vars(self)


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _STATES_AT_ONCE) for start in range(0, count, _STATES_AT_ONCE)]
