"""This module describes an estimate's classes: their shares, their members, and what those typically do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.mixture import Mixture
from logsum.mixture.fit import MixedFit, class_notes
from logsum.mixture.observed import MixedObserved
from logsum.mixture.panels import Membership

_MOST_KINDS = 2048  # of person, from which the shares at other parameter values are worked out


@dataclass(frozen=True, eq=False)
class Heterogeneity:
    """This holds the classes and the integral of an estimate. Tables have a column for each class, unless they say."""

    mixture: Mixture
    integration: dict[str, Any] | None  # `fit.Accuracy`
    shares: Floats  # [class] the weighted mean of the membership probabilities
    share_slopes: Floats  # [class, free parameter]
    panels: Floats  # [class] the sum of the posterior probabilities
    certainty: Floats  # [class] the mean posterior of the panels for which it is the likeliest
    habits: pd.DataFrame  # [measure, class] of the observations, counted by their posterior
    presence: dict[str, pd.DataFrame]  # for each activity, [clock minute, class]
    person_weights: Floats  # [person kept, class] weight times posterior
    membership: Membership  # of some typical persons
    notes: list[str]

    @classmethod
    def of(cls, observed: MixedObserved, found: MixedFit) -> "Heterogeneity":
        """Sum up a fit."""
        theta, panels, names = found.fit.theta, found.likelihood.panels, list(observed.mixture.classes)
        membership, likelihood = observed.membership, found.likelihood
        here = (likelihood if len(names) > 1 else observed.likelihood()).at(theta)  # one class needs no good integral
        masses = panels.weights * panels.members.counts / (panels.weights @ panels.members.counts)
        prior, slopes = masses[:, None] * np.exp(here.shares.logs), np.zeros((len(names), len(theta)))
        slopes[:, membership.reads] = np.einsum("pc,pck->ck", prior, here.shares.slopes)
        posterior = here.classes[panels.panel]
        weights = np.maximum(posterior, 1e-300) * panels.weights[panels.panel, None]
        habits, presence = observed.habits(weights) if len(names) > 1 else (pd.DataFrame(columns=[0]), {})
        likeliest = pd.Series(here.classes.max(axis=1)).groupby(here.classes.argmax(axis=1)).mean()
        order = np.argsort(panels.keys)
        typical = order[np.searchsorted(masses[order].cumsum(), (np.arange(_MOST_KINDS) + 0.5) / _MOST_KINDS)]
        return cls(
            mixture=Mixture(observed.mixture.classes, observed.mixture.terms),
            integration=found.accuracy._asdict() if found.accuracy else None,
            shares=prior.sum(axis=0),
            share_slopes=slopes,
            panels=here.classes.sum(axis=0),
            certainty=likeliest.reindex(range(len(names))).to_numpy(),
            habits=habits.set_axis(names, axis=1),
            presence={name: table.set_axis(names, axis=1) for name, table in presence.items()},
            person_weights=weights,
            membership=membership.of(panels.first[typical]),
            notes=class_notes(here) if len(names) > 1 else [],
        )
