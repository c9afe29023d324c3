"""This module turns parameters into tables of utilities, and the flows through those tables back into slopes.

This is the only way in which a parameter reaches the sweep.
"""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import RangeError
from logsum.core.formula.tree import parameters_in
from logsum.dayplan.inputs.columns import Tangent, coefficients
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.kernels.arguments import Flows
from logsum.dayplan.sweep.blocks import Tables
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.weights import Exponentials, LinkFeatures, SharedLinks, require_finite
from logsum.run.threads import kept, thread_count


class Utilities:
    """This holds a model's tables at the parameter vector `theta`, made as they are needed.

    With a `tilt`, they are those of the model's tangent at `theta`, taken at `theta + tilt`. With `neutral`, every
    utility is 0 and every scale 1, so that each feasible plan has a fair chance.
    """

    def __init__(self, engine: Engine, theta: Floats, tilt: Floats | float = 0.0, neutral: bool = False) -> None:
        self.engine, self.theta, self.tangent = engine, theta, Tangent(engine.region.spec.parameters, theta)
        self.tilt, self.coefficients = tilt, coefficients(theta + tilt) * (not neutral)
        # A utility that overflowed to -inf would pass for an impossible plan.
        require_finite(float(np.abs(self.coefficients).max()) * 1e100)
        self.scales = np.ones(len(engine.parts.rules.scales))
        self.scale_slopes = np.zeros((len(self.scales), self.tangent.size))
        if not neutral:
            self._find_scales()
        self.tree = engine.tree and engine.tree._replace(scales=self.scales)
        self.link_features = LinkFeatures(self.tangent)
        self.shared_blocks = engine.tabulator.retabulated(engine.tabulator.shared_blocks, self.tangent)
        # These refer to no `self`, so that their arrays are freed as soon as it is.
        tangent, blocks, features = self.tangent, self.shared_blocks, self.link_features
        linear, scales, room = self.coefficients, self.scales, thread_count() + 1
        self.tables = tables = kept(lambda chunk: engine.tables(chunk).at(tangent, blocks), room)
        self.personal = kept(lambda chunk: _personal_utilities(tables(chunk), linear), room)
        self.stay_utilities = kept(lambda chunk: tables(chunk).stay_utilities(coefficients(theta)), room)  # untilted
        known: Any = WeakKeyDictionary() if engine.has_many_networks else None
        self.links = kept(lambda *key: SharedLinks(engine.network_on(*key), features, linear, scales, known), room)

    def _find_scales(self) -> None:
        region = self.engine.region
        for index, formula in enumerate(self.engine.parts.rules.scales[1:], 1):
            self.scales[index], slopes = Scope(region).sloped(formula, self.tangent.values)
            for name, slope in slopes.items():
                self.scale_slopes[index, self.tangent.column[name]] = slope
            if not (0 < self.scales[index] < np.inf and np.isfinite(self.scale_slopes[index]).all()):
                values = ", ".join(f"{name} = {self.tangent.values[name]:g}" for name in parameters_in(formula))
                where = f" at {values}" * bool(values)
                raise RangeError(f"nests: a scale must be above 0, but one is {self.scales[index]:g}{where}.")

    @cached_property
    def shared(self) -> Exponentials:
        """Return the components' tables that are the same for everyone."""
        with np.errstate(all="ignore"):
            return Exponentials(self.engine.tabulator.shared_utilities(self.shared_blocks, self.coefficients))

    def pull_back(self, chunk: int, flows: Flows, link_features: Floats) -> Floats:
        """Sum the features over `flows`, by column. In the free parameters' columns, the sums are slopes."""
        features = link_features + flows.scales @ self.scale_slopes
        self.tables(chunk).add_expected(flows, features)
        return features


def _personal_utilities(tables: Tables, linear: Floats) -> Floats:
    with np.errstate(all="ignore"):
        utilities = tables.personal_utilities(linear)
    require_finite(utilities.max(initial=0.0))
    return utilities
