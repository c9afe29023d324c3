"""This module gives the commands a mixture with its observations. See `core.problem.Observed`."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.formula.tree import Term
from logsum.core.identity import Identity, functional_form
from logsum.core.mixture import refuse_sampling, stand_in
from logsum.core.problem import Forecast, Measure, Scores
from logsum.dayplan.inputs.spec import Spec
from logsum.mixture.fit import integrate
from logsum.mixture.likelihood import MixedLikelihood
from logsum.mixture.people import MixedPeople, day_facts, table_facts


def mixed_observed(spec: Any, frames: Mapping[str, Any]) -> "MixedObserved":
    """Read the tables of a model with classes or random terms, and match its observations."""
    return (MixedDays if isinstance(spec, Spec) else MixedChoices)(spec, frames)


class MixedObserved(MixedPeople):
    """This holds what both kinds of model share."""

    whole: Any

    def __getattr__(self, name: str) -> Any:
        """Take whatever does not depend on the utilities from the stand-in."""
        if name in ("leads_with_robust", "count", "incomplete", "ends", "plans", "reported", "segments", "diaries"):
            return getattr(self.base, name)
        raise AttributeError(name)

    @cached_property
    def kept(self) -> Ints:
        return np.flatnonzero(~self.causes.infeasible)

    def likelihood(self, among: Bools = None) -> MixedLikelihood:
        panels = self.grouping.panels(self.kept if among is None else self.kept[among])
        return MixedLikelihood(self.models, self.membership, panels, self.parameters.theta)

    @cached_property
    def _likelihood(self) -> MixedLikelihood:
        return self.likelihood()

    def _shared_out(self, by_panel: Floats) -> Floats:
        panels = self._likelihood.panels
        return (by_panel / panels.members.counts)[panels.panel]

    def log_likelihoods(self, theta: Floats) -> Floats:
        return self._shared_out(integrate(self._likelihood, theta)[0].by_panel)

    def score(self, theta: Floats) -> Scores:
        found, accuracy = integrate(self._likelihood, theta)
        panels, logsums = self._likelihood.panels, np.zeros(len(self.kept))
        if accuracy:
            for part in self.parts(theta, self.kept, logsums=True):
                logsums += np.bincount(part.cells.unit, part.shares * part.logsums)
        else:  # each class has been solved once for everyone
            order = panels.members.of(np.arange(len(panels)))
            by_class = np.column_stack([scored.logsums for scored in found.scored])
            logsums[order] = (by_class * np.exp(found.shares.logs)[panels.panel[order]]).sum(axis=1)
        posterior = {
            name: own[panels.panel] for name, own in zip(self.mixture.classes, found.classes.T, strict=True) if name
        }
        logs = self._shared_out(found.by_panel)
        return Scores(found.log_likelihood, found.gradient(), logsums, logs, posterior, accuracy and accuracy._asdict())

    def forecast(self) -> Forecast:
        plain, rough = self.base.forecast(), self._likelihood
        copies = [len(rule.unit) / len(rough.panels) * (3 if rule.z.any() else 1) for rule in rough.rules]
        memory = sum(count * model.bytes_each() for count, model in zip(copies, self.models, strict=True)) * len(
            self.kept
        )
        return Forecast(1.4 * sum(copies) * plain.seconds, len(self.models) * plain.memory + memory, plain.threads)

    def formulas(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the utilities and the scales, as `functional_form` takes them."""
        raise NotImplementedError

    def identity(self) -> Identity:
        """A panel is one observation here, so that alone leaves likelihood ratios their usual distribution."""
        plain, (utilities, scales), panels = self.base.identity(), self.formulas(), self._likelihood.panels
        utilities |= {where: [Term(None, node)] for where, node in self.mixture.memberships().items()}
        form = functional_form(self.parameters, utilities, scales, plain.form["data"], self.mixture.names)
        alone = panels.clusters is None or len(np.unique(panels.clusters)) == len(panels)
        return plain._replace(form=form, independent=bool(alone and not np.ptp(panels.weights)))

    def sampler(self) -> NoReturn:
        refuse_sampling(self.whole, "a sampled estimator")
        raise AssertionError

    def habits(self, weights: Floats) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """Return the observations' means [measure, class] under the weights [person kept, class].

        For day plans, also return the share of each class that is in each activity, as [clock minute, class].
        """
        raise NotImplementedError


class MixedDays(MixedObserved):
    """This is a day-plan model with its diaries."""

    def __init__(self, spec: Spec, frames: Mapping[str, Any]) -> None:
        from logsum.dayplan.observed import ObservedDays
        from logsum.mixture.days import DayClass

        base = ObservedDays(stand_in(spec), frames)
        self.whole, columns, clusters = day_facts(base)
        super().__init__(base, self.whole, DayClass, columns, clusters)
        self.region = base.region  # whose `spec` has the first class's utilities

    def formulas(self) -> tuple[dict[str, Any], dict[str, Any]]:
        from logsum.dayplan.scoring.identity import labelled_scales

        return self.whole.utilities(), labelled_scales(self.whole)

    def count_all(
        self, theta: Floats, cell: Ints, cells: int, seed: int
    ) -> tuple[Mapping[str, Measure], Sequence[Mapping[str, Floats]]]:
        from logsum.dayplan.demand.counts import count_days
        from logsum.mixture.travel import MixedDayModel

        model: Any = MixedDayModel(self, on_grid=True)
        days = self.persons, self.base.diaries, self.base.matched, self.causes
        return count_days(model, *days, theta, cell, cells, seed, MixedDayModel.expect)

    def habits(self, weights: Floats) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        from logsum.mixture.travel import typical_days

        return typical_days(self.base.region.spec, self.base.matched, weights / weights.sum(axis=0))


class MixedChoices(MixedObserved):
    """This is a table model with its observed choices."""

    def __init__(self, spec: Any, frames: Mapping[str, Any]) -> None:
        from logsum.markov.problem import ObservedChoices
        from logsum.mixture.tables import TableClass

        base = ObservedChoices(stand_in(spec), frames)
        self.whole, columns, clusters = table_facts(base)
        super().__init__(base, self.whole, TableClass, columns, clusters)

    def formulas(self) -> tuple[dict[str, Any], dict[str, Any]]:
        from logsum.markov.identity import labelled_formulas

        return labelled_formulas(self.whole, self.base.process)

    def count_all(
        self, theta: Floats, cell: Ints, cells: int, seed: int
    ) -> tuple[Mapping[str, Measure], Sequence[Mapping[str, Floats]]]:
        view, found = copy.copy(self.base), []
        for part in self.parts(theta, self.kept):
            for first in range(0, len(part.shares), size := 50_000):
                own = slice(first, first + size)
                found.append(
                    part.model.choices(theta, self.kept[part.cells.unit[own]], part.cells.z[own], part.shares[own])
                )
        view.choices_at_visits = lambda _: tuple(map(np.concatenate, zip(*found, strict=True)))
        return view.count_all(theta, cell, cells, seed)

    def habits(self, weights: Floats) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        base = self.base
        own = pd.DataFrame(weights[np.searchsorted(self.kept, base.person[base.rows])])
        shares = own.groupby(base.action[base.rows]).sum() / own.sum()
        shares = shares.loc[shares.sum(axis=1).nlargest(12).index]
        return shares.set_axis([f"share of choices: {name}" for name in base.process.action_ids[shares.index]]), {}
