"""A mixture needs a plain model to score *copies* of its persons, each with its own random terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.formula.tree import Node, Term, factors, parameters_in, variable, variables, walk, whole
from logsum.core.mixture import Mixture, column_of, in_class
from logsum.core.problem import Outlook


class Scored(Protocol):
    """This holds some copies at one parameter vector."""

    @property
    def log_likelihoods(self) -> Floats:
        """Return each copy's log-likelihood."""

    @property
    def logsums(self) -> Floats:
        """Return each copy's logsum."""

    def gradient(self, weights: Floats) -> Floats:
        """Return the gradient of weights @ log_likelihoods."""

    def derivatives(self, weights: Floats | None, guide: Floats) -> tuple[Floats, Any]:
        """Return the scores [copy, parameter], and with weights minus the Hessian of weights @ log_likelihoods.

        A model that takes differences sizes its steps by `guide`, a positive definite Hessian from nearby.
        """


class Copies(Protocol):
    """These are copies of some persons with their observations, all in one class."""

    @property
    def seconds(self) -> float:
        """Return the nominal cost of a gradient."""

    def at(self, theta: Floats) -> Scored: ...

    def sizes(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the scale and the metric, as in `Likelihood`."""

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        """Return the given values made valid, and then neutral ones."""

    def ridge(self, theta: Floats) -> tuple[tuple[int, ...], str]:
        """Return `Evaluation.ridge` and its reason."""


@dataclass(eq=False)
class ClassModel:
    """The plain model of one class. `base` is the stand-in that has read the tables, and `whole` the model file."""

    base: Any
    whole: Any
    name: str

    exact = True  # a Hessian costs little more than a gradient
    ridgeless = False  # the mixture has been seen to have no `Evaluation.ridge`
    separate = False  # copies share no work, so each may as well have its own nodes, and go to any thread

    @property
    def mixture(self) -> Mixture:
        return self.whole.mixture

    @property
    def drawable(self) -> bool:
        """Tell whether drawn plans can stand in for differences. See `drawn`."""
        return False

    @cached_property
    def spec(self) -> Any:
        """Return the model file in this class, with the random terms as columns of the persons."""
        return in_class(self.whole, self.name, {term: variable(column_of(term)) for term in self.mixture.terms})

    def utilities(self) -> Iterator[Term]:
        """Yield every term that may hold parameters."""
        raise NotImplementedError

    def bytes_each(self) -> float:
        """Return the memory that one copy takes."""
        raise NotImplementedError

    def copies(self, persons: Ints, z: Floats) -> Copies:
        """Return copies of these persons, with the random terms `z` [copy, term]."""
        raise NotImplementedError

    def logsums(self, theta: Floats, persons: Ints, z: Floats) -> Floats:
        """Return the logsums of such copies."""
        raise NotImplementedError

    def outlook(self, theta: Floats, persons: Ints, z: Floats, masses: Floats, slopes: bool) -> Outlook:
        """Return `Population.outlook` for such copies."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Return a digest of the observations and of the data that any class reads."""
        raise NotImplementedError

    @cached_property
    def _nodes(self) -> list[Node]:
        return list(map(whole, self.utilities()))

    @cached_property
    def terms(self) -> list[int]:
        """List the random terms that this class reads."""
        read = variables(*(node for _, node in self.spec.formulas()))
        return [index for index, term in enumerate(self.mixture.terms) if column_of(term) in read]

    @cached_property
    def reads(self) -> Bools:
        """Flag the parameters that this class reads."""
        return np.isin(self.whole.parameters.names, parameters_in(*self._nodes))

    @cached_property
    def spreads(self) -> Bools:
        """Flag the pairs [term, parameter] that multiply each other."""
        names = self.whole.parameters.names
        products = [factors(part) for node in self._nodes for part in walk(node) if part.op == "*"]
        found = np.zeros((len(self.mixture.terms), len(names)), bool)
        for row, term in zip(found, self.mixture.terms, strict=True):
            having = (
                own for own in products if any(column_of(term) in variables(p) and not parameters_in(p) for p in own)
            )
            beside = [part for own in having for part in own]
            row[:] = np.isin(names, [part.value for part in beside if part.op == "parameter"])
        return found

    def columns(self, z: Floats) -> dict[str, Floats]:
        """Return the random terms that this class reads, by their variables."""
        return {column_of(self.mixture.terms[index]): np.ascontiguousarray(z[:, index]) for index in self.terms}

    @property
    def at_once(self) -> int:
        """Return the number of copies to build together."""
        return max(int(1e8 / self.bytes_each()), 1)

    def measure(self, theta: Floats, what: str, persons: Ints, z: Floats) -> Floats:
        """Return the `log_likelihoods` or the `logsums` of any number of copies, and keep nothing."""
        parts = (slice(first, first + self.at_once) for first in range(0, len(persons), self.at_once))
        return np.concatenate([getattr(self.copies(persons[own], z[own]).at(theta), what) for own in parts])
