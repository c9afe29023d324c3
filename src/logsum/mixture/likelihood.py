"""The likelihood of panels with classes and random terms, as the optimiser sees it. `posterior` has its equation."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.errors import RangeError
from logsum.core.likelihood import Evaluation, Information
from logsum.core.streams import uniform
from logsum.estimation.newton import FIRST_RADIUS
from logsum.estimation.quasi_newton import search_for
from logsum.mixture import nodes
from logsum.mixture.drawn import GUIDE_SHARE, drawn_information, guided
from logsum.mixture.nodes import Cells, Terms
from logsum.mixture.panels import Membership, Panels
from logsum.mixture.plain import ClassModel, Copies
from logsum.mixture.posterior import ClassBatch, Posterior, by_cell
from logsum.run.memory import require_memory
from logsum.run.progress import describe
from logsum.run.threads import in_order, thread_count

_GUIDE_PANELS = 8  # for each parameter, whose scores guide the steps where a Hessian is dear
_BACKWARD_SHARE = 0.4  # of a day plan's gradient
_SWAP_STEPS, _SWAP_PENALTY = 8, 0.05
_FAR = 1.0  # a decrement
_EXACT_SECONDS = 12.0  # nominal, for a Hessian by differences
_SECONDS_TO_WARM_UP = 0.1
_FEW_PANELS = 200  # enough to see a parameter's scale


def terms_of(model: ClassModel) -> Terms:
    return Terms(model.terms, len(model.mixture.terms))


class MixedLikelihood:
    """This `Likelihood` integrates by `rules`, one for each class, or else by rough ones.

    `points` is the number of Sobol points in a class that has them. Rules that were fitted to some parameter values
    hold only near those, so a likelihood with `rules` offers no other starts.
    """

    concave = False

    def __init__(
        self,
        models: Sequence[ClassModel],
        membership: Membership,
        panels: Panels,
        start: Floats,
        rules: Sequence[Cells] | None = None,
        points: int = nodes.FIRST_POINTS,
    ) -> None:
        self.models, self.membership, self.panels, self.start = models, membership, panels, start
        self.points, self.is_rough, self.exact = points, rules is None, models[0].exact
        self.rules = rules or [self.fixed_rule(model, points) for model in models]
        self.drawable, self.is_part = all(model.drawable for model in models), False  # of the panels
        self.excluded: Floats | float = 0.0  # [panel, class] -inf where a panel is known not to be in a class
        self.has_terms = any(model.terms for model in models)
        self.has_points = any(len(model.terms) > nodes.MOST_ON_GRID for model in models)
        self.highest: tuple[float, Floats] | None = None  # of the values seen, to explain a search that fails

    def fixed_rule(self, model: ClassModel, points: int) -> Cells:
        """Return a rule that does not depend on the parameters."""
        keys = self.panels.keys if model.separate else None
        if len(model.terms) <= nodes.MOST_ON_GRID:
            return nodes.rough(terms_of(model), len(self.panels), keys)
        self.require_memory(model, points * len(self.panels.persons))
        return nodes.sobol(terms_of(model), len(self.panels), points, keys)

    def require_memory(self, model: ClassModel, copies: int) -> None:
        """Refuse more copies than the memory holds."""
        what = f"integrating over the random terms takes {copies:,} copies of the {model.base.unit}, which need"
        require_memory(copies * model.bytes_each(), what, "Use fewer random terms, or a part of the sample.")

    def with_rules(self, rules: Sequence[Cells], start: Floats, points: int) -> "MixedLikelihood":
        return MixedLikelihood(self.models, self.membership, self.panels, start, rules, points)

    def _on_some(self, size: int) -> "MixedLikelihood":
        if size >= len(self.panels) and (self.is_rough or not self.has_terms):
            return self
        part = MixedLikelihood(self.models, self.membership, self.panels.some(size), self.start)
        part.is_part = True
        return part

    def integrand(self, model: ClassModel, theta: Floats) -> nodes.Integrand:
        """Return l as a function of panels and nodes."""

        def logs(panels: Ints, z: Floats) -> Floats:
            persons, counts = self.panels.persons_of(panels)
            return by_cell(model.measure(theta, "log_likelihoods", persons, z.repeat(counts, axis=0)), counts)

        return logs

    @cached_property
    def _batches(self) -> list[ClassBatch]:
        batches = []
        for index, (model, rule) in enumerate(zip(self.models, self.rules, strict=True)):
            ends = np.cumsum(self.panels.members.counts[rule.unit])
            self.require_memory(model, int(ends[-1]) * bool(model.terms))
            cuts = np.flatnonzero(np.diff(ends // model.at_once) * bool(model.terms)) + 1
            for first, end in zip([0, *cuts], [*cuts, len(ends)], strict=True):
                cells = rule.take(slice(first, end))
                persons, counts = self.panels.persons_of(cells.unit)
                batches.append(ClassBatch(index, cells, counts, model.copies(persons, cells.z.repeat(counts, axis=0))))
        return batches

    def each(self, work: Callable[[int], Any]) -> Iterator[Any]:
        """Apply `work` to the number of each batch. A model that is not `separate` uses the threads itself."""
        threads = thread_count() if all(model.separate for model in self.models) else 1
        return in_order(work, range(len(self._batches)), threads)

    def at(self, theta: Floats) -> Posterior:
        """Solve every class at `theta`. Raise RangeError where one has no value."""
        found = Posterior(self, self._batches, theta)
        if self.highest is None or found.log_likelihood > self.highest[0]:
            self.highest = found.log_likelihood, theta.copy()
        return found

    @cached_property
    def seconds(self) -> float:
        return sum(batch.copies.seconds for batch in self._batches) * (1 if self.exact else 1 + _BACKWARD_SHARE)

    @cached_property
    def hessian_seconds(self) -> float:
        if self.exact:
            return 0.0
        if self.drawable:
            return GUIDE_SHARE / (1 + _BACKWARD_SHARE) * self.seconds
        return _BACKWARD_SHARE * sum(
            b.copies.seconds * self.models[b.latent].reads.sum() for b in self._guides._batches
        )

    @property
    def default_starts(self) -> int:
        return 5 if len(self.models) > 1 and self.seconds < 1 else 3

    @cached_property
    def _guides(self) -> "MixedLikelihood":
        size = max(_GUIDE_PANELS * len(self.start), 256 * len(self.panels) // len(self.panels.persons))
        return self if len(self.panels) <= 1.5 * size else self._on_some(size)

    @cached_property
    def _typical(self) -> list[Copies]:
        """Return each class's copies of some persons, with every random term at 1 or -1."""
        many = self.exact or not self.has_terms  # these are cheap, or are there already
        persons = self.panels.persons if many else self.panels.some(10 * _FEW_PANELS).persons
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, len(self.models[0].mixture.terms)))
        z = (signs[0] * np.array([[1], [-1]]))[np.arange(len(persons)) % 2]
        return [model.copies(persons, z) for model in self.models]

    def _sizes(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the scale and the metric: a parameter's largest in any class, and the classes' mean."""
        scale, metric = np.zeros(len(theta)), np.zeros((len(theta),) * 2)
        for model, copies in zip(self.models, self._typical, strict=True):
            own, spread = copies.sizes(theta)
            scale = np.maximum(scale, own * model.reads)
            metric += spread * np.outer(model.reads, model.reads) / len(self.models)
        if len(reads := self.membership.reads):
            slopes = self.membership.at(theta, self.panels.first).slopes
            slopes = (slopes - slopes.mean(axis=1, keepdims=True)).reshape(-1, len(reads))
            spread = slopes.T @ slopes / len(slopes)
            scale[reads] = np.maximum(scale[reads], np.sqrt(len(self.models) * 2 * spread.diagonal()))
            metric[np.ix_(reads, reads)] += spread
        return scale, metric + np.diag(0.02 * scale**2)

    @cached_property
    def _first_sizes(self) -> tuple[Floats, Floats]:
        try:
            scale, metric = self._sizes(self.start)
        except RangeError:
            scale, metric = np.zeros(len(self.start)), np.zeros((len(self.start),) * 2)
        return np.where(scale > 0, scale, 1.0), metric + np.diag(1.0 * (scale == 0))

    @property
    def scale(self) -> Floats:
        return self._first_sizes[0]

    @property
    def metric(self) -> Floats:
        return self._first_sizes[1]

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        if not self.is_rough:
            return [given]
        valid, neutral = given.copy(), given.copy()
        for model, copies in zip(self.models, self._typical, strict=True):
            own = copies.starts(given, bounds)
            valid[model.reads], neutral[model.reads] = own[0][model.reads], own[-1][model.reads]
        return [self._apart(theta, bounds) for theta in (valid, neutral)]

    @property
    def spreads(self) -> Bools:
        """Flag the pairs [term, parameter] that multiply each other in some class."""
        return np.any([model.spreads for model in self.models], axis=0)

    def upright(self, theta: Floats, bounds: Floats) -> Floats:
        """Make each term's first spread positive, where a change of sign in the terms undoes that."""
        persons = self.panels.persons[:: -(-len(self.panels.persons) // 32)]
        z = np.random.default_rng(0).normal(size=(len(persons), len(self.spreads)))
        for own in self.spreads:
            turned, mirrored = np.where(own, -theta, theta), np.where((self.spreads & own).any(axis=1), -z, z)
            allowed = (turned == turned.clip(*bounds)).all() and not own[self.membership.reads].any()
            with suppress(RangeError):
                if allowed and own.any() and theta[own][0] < 0:
                    ends = [
                        [model.measure(at, "log_likelihoods", persons, points) for model in self.models]
                        for at, points in ((theta, z), (turned, mirrored))
                    ]
                    theta = turned if np.allclose(ends[0], ends[1], rtol=1e-10, atol=0) else theta
        return theta

    def _apart(self, theta: Floats, bounds: Floats) -> Floats:
        """Move off the stationary points at which a spread is 0, or two classes are equal."""
        spreads = self.spreads.any(axis=0) & (theta == 0)
        theta = np.clip(theta + spreads * np.minimum(0.5 / self.scale, 0.5), *bounds)
        try:
            twins = self._on_some(16).at(theta).twins(1e-9) if len(self.models) > 1 else []
        except RangeError:
            return theta
        own = np.zeros(len(theta), bool)
        for one, other in twins:
            own |= self.models[one].reads != self.models[other].reads
        moves = np.random.default_rng(0).normal(0, 0.3, len(theta)) / self.scale / np.sqrt(max(own.sum() / 2, 1))
        return np.clip(theta + own * moves.clip(-0.3, 0.3), *bounds)

    def other_start(self, number: int, highest: Floats, bounds: Floats) -> Floats | None:
        """For every second start, return the best fit to the members of `highest` with two classes swapped.

        Where the classes' formulas differ, a search can end with each in the other's part, and no small step helps.
        """
        pairs = list(combinations(range(len(self.models)), 2))
        if number % 2 or number // 2 > len(pairs):
            return None
        part, (one, other) = copy.copy([*self.warm_ups(), self][0]), pairs[number // 2 - 1]
        reached = part.at(highest).classes.cumsum(axis=1)[:, :-1]
        drawn = (uniform(part.panels.keys[:, None], np.array([number])) >= reached).sum(axis=1)
        swapped = np.select([drawn == one, drawn == other], [other, one], drawn)
        part.excluded = np.where(swapped[:, None] == np.arange(len(self.models)), 0.0, -np.inf)
        search = search_for(part, bounds, highest, _SWAP_PENALTY)
        return search.climb(search.begin(highest, FIRST_RADIUS), len(highest) / 2, _SWAP_STEPS)[0].theta

    def value(self, theta: Floats) -> float:
        """Return the log-likelihood alone."""
        return self.at(theta).log_likelihood

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        here = self.at(theta)
        if not hessian:
            return Evaluation(here.log_likelihood, here.gradient())
        scale, metric = self._sizes(theta)
        if self.exact:
            scores, matrix = here.derivatives(metric)
            gradient = self.panels.weights @ scores
            return Evaluation(here.log_likelihood, gradient, matrix, exact=True, scale=scale, metric=metric)
        if self.drawable:
            gradient, matrix = guided(here, metric + np.diag(1e-6 * self.scale**2))
            # Far from the top, what the last steps showed of the curvature is out of date, and the draws are better.
            far = bool(gradient @ np.linalg.solve(matrix, gradient) > _FAR)
            return Evaluation(here.log_likelihood, gradient, matrix, *self._ridge(theta), far, scale, metric)
        # The outer product of some panels' scores. What few of them tell is filled in from the metric.
        guides, units = self._guides, np.where(scale > 0, scale, 1.0)
        scores = (here if guides is self else guides.at(theta)).derivatives(np.diag(units**2), hessian=False)[0]
        shares = guides.panels.weights / guides.panels.weights.sum()
        scores -= shares @ scores
        outer = (scores.T * shares) @ scores + min(len(theta) / len(shares), 0.5) / 8 * metric
        matrix = self.panels.weights.sum() * outer
        return Evaluation(here.log_likelihood, here.gradient(), matrix, *self._ridge(theta), scale=scale, metric=metric)

    def _ridge(self, theta: Floats) -> tuple[tuple[int, ...], str]:
        """Find a class's ridge that every class which reads its parameters has too."""
        if self.models[0].ridgeless:
            return (), ""
        ridges = [copies.ridge(theta) for copies in self._on_some(_FEW_PANELS)._typical]
        for ridge, reason in ridges:
            pairs = zip(self.models, ridges, strict=True)
            if ridge and all(index in own for model, (own, _) in pairs for index in ridge if model.reads[index]):
                return ridge, reason
        self.models[0].ridgeless = True
        return (), ""

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        describe("standard errors")
        here = self.at(theta)
        if self.drawable and not exact and (self.is_part or len(theta) * self.seconds > _EXACT_SECONDS):
            return drawn_information(here, guide, self.is_part)
        return here.information(*here.derivatives(guide))

    def warm_ups(self) -> list["MixedLikelihood"]:
        """Offer ever larger parts of the panels, as far as they are cheaper."""
        found, size = [self], len(self.panels) // 4
        days = (4 if self.drawable else 12) * len(self.start)
        least = max(days * len(self.panels) // len(self.panels.persons), 100)
        while self.is_rough and size >= least and found[0].seconds > _SECONDS_TO_WARM_UP:
            if (smaller := self._on_some(size)).seconds < 0.6 * found[0].seconds:
                found.insert(0, smaller)
            size //= 4
        return found[:-1]

    def fingerprint(self) -> str:
        formulas = [[*model.spec.formulas(), *model.utilities()] for model in self.models], self.membership.classes
        digest = hashlib.sha256(f"{formulas}{self.models[0].fingerprint()}".encode())
        for array in (self.panels.persons, self.panels.panel, self.panels.weights, *(rule.z for rule in self.rules)):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()
