"""Utilities at one parameter vector, as the kernels take them: as they are, or as their exps."""

from functools import cached_property

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import BEYOND_RANGE, RangeError
from logsum.dayplan.kernels.arguments import LARGEST_UTILITY
from logsum.dayplan.kernels.lanes import workspace
from logsum.dayplan.sweep.network import Network

_FAINTEST_LINK = -250.0


def require_finite(largest: float) -> None:
    if not largest < 1e300:
        raise RangeError(BEYOND_RANGE)


class Exponentials:
    """Utilities, and their exps on demand."""

    def __init__(self, logs: Floats) -> None:
        self.logs, self.largest = logs, logs.max(initial=0.0)
        require_finite(self.largest)
        self.least = np.where(logs > -np.inf, logs, 0.0).min(initial=0.0)

    @cached_property
    def exps(self) -> Floats:
        # NumPy's exp is several times slower where it underflows or meets -inf.
        exps = np.clip(self.logs, -708, LARGEST_UTILITY)
        np.exp(exps, out=exps)
        exps *= self.logs > -708
        # An infinite weight spoils every lane that meets it, which sends just those tasks to the logs.
        return exps if self.largest <= LARGEST_UTILITY else np.where(self.logs > LARGEST_UTILITY, np.inf, exps)


class SharedLinks:
    """The part of each link's utility that reads nothing of the person."""

    def __init__(self, network: Network, coefficients: Floats) -> None:
        self.network, self.coefficients, logs = network, coefficients, np.empty(network.size)
        with np.errstate(all="ignore"):
            for table, span in zip(network.tables, network.spans, strict=True):
                logs[span] = table.padding
                for column, values in table.shared:
                    logs[span] += coefficients[column] * values
            self.factors = Exponentials(logs)
            self.exps = self.factors.exps


def _aligned(values: Floats) -> Floats:
    """A copy on cache-line boundaries."""
    copy = workspace(len(values), 1).reshape(-1)
    copy[:] = values
    return copy


class LinkWeights:
    """The weights of one task, whose user_classes come one after another and add to the same flows."""

    def __init__(self, shared: SharedLinks, logs: bool, flows: Floats | None) -> None:
        self.shared, self.logs, self.flows = shared, logs, flows
        self.values = shared.factors.logs if logs else shared.exps
        if any(table.personal for table in shared.network.tables):
            self.values = _aligned(self.values)
        self.faint = bool(shared.factors.least < _FAINTEST_LINK)
        self._features = np.zeros(len(shared.coefficients))
        self._terms: list[tuple[int, slice, Floats]] = []

    def set_user_class(self, person: int, running: Bools) -> None:
        """Only the trip_types that are `running` get this person's weights."""
        self._credit(1)
        network, coefficients, base = self.shared.network, self.shared.coefficients, self.shared.factors
        self._terms, self.faint = [], bool(base.least < _FAINTEST_LINK)
        for table, span, trip_type in zip(network.tables, network.spans, network.trip_type_of, strict=True):
            if not (table.personal and running[trip_type] and len(out := self.values[span])):
                continue
            terms = [(column, span, np.broadcast_to(v, out.shape)) for column, v in table.personal_terms(person, [])]
            self._terms += terms
            with np.errstate(all="ignore"):
                np.multiply(terms[0][2], coefficients[terms[0][0]], out=out)
                for column, _, values in terms[1:]:
                    out += coefficients[column] * values
                if (
                    not self.logs
                    and base.least + out.min() > _FAINTEST_LINK
                    and base.largest + out.max() < LARGEST_UTILITY
                ):
                    np.exp(out, out=out)
                    out *= self.shared.exps[span]
                else:
                    own = Exponentials(out + base.logs[span])
                    out[:], self.faint = own.logs if self.logs else own.exps, self.faint or own.least < _FAINTEST_LINK
        self._credit(-1)

    def _credit(self, sign: int) -> None:
        """A user_class's flows are those after it, less those before."""
        with np.errstate(all="ignore"):
            for column, span, values in self._terms if self.flows is not None else ():
                self._features[column] += sign * (self.flows[span] @ values)  # type: ignore[index]

    def finish(self) -> Floats:
        """The expected features of the terms that read the person."""
        self._credit(1)
        return self._features
