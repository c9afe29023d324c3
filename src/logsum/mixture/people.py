"""A mixture's `Observed` and `Population` both average over the classes' shares and the normal density."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints, rows_by
from logsum.core.mixture import Mixture
from logsum.mixture import nodes
from logsum.mixture.likelihood import terms_of
from logsum.mixture.nodes import Cells
from logsum.mixture.panels import Grouping, Membership
from logsum.mixture.plain import ClassModel


class ClassCopies(NamedTuple):
    """These are copies of some persons in one class.

    A cell's unit is a place among the persons who were asked about.
    """

    model: Any  # a ClassModel
    cells: Cells
    shares: Floats  # [cell] of its person: the class's share times the node's weight
    share_slopes: Floats  # [person, parameter that a membership reads] of the log of the class's share
    logsums: Floats  # [cell] if they were asked for


class MixedPeople:
    """This holds the persons of a mixture. `base`, a `core.mixture.stand_in`, has read the tables."""

    def __init__(
        self, base: Any, whole: Any, kind: type[ClassModel], columns: dict[str, Floats], clusters: Any
    ) -> None:
        self.base, self.mixture, self.clusters = base, whole.mixture, clusters
        self.unit, self.widened, self.id_columns = base.unit, base.widened, base.id_columns
        self.person_ids, self.weights, self.causes = base.person_ids, base.weights, base.causes
        self.parameters = whole.parameters
        self.models: list[Any] = [kind(base, whole, name) for name in self.mixture.classes]
        self.membership = Membership(self.mixture, whole.parameters.names, columns, base.person_ids)
        self.grouping = Grouping(base, self.mixture.panel, self.membership, clusters)

    mixture: Mixture

    @property
    def persons(self) -> Any:
        return self.base.persons

    def parts(self, theta: Floats, persons: Ints, logsums: bool = False) -> Iterator[ClassCopies]:
        """Yield each class's copies of these persons, with as many nodes as the mean of their logsums needs."""
        shares = self.membership.at(theta, persons)
        for index, model in enumerate(self.models):

            def values(units: Ints, z: Floats, model: ClassModel = model) -> Floats:
                return model.logsums(theta, persons[units], z) if logsums or model.terms else np.zeros(len(units))

            cells, found = nodes.average(values, terms_of(model), len(persons))
            own = np.exp(shares.logs[cells.unit, index] + cells.log_weights)
            yield ClassCopies(model, cells, own, shares.slopes[:, index], found)

    def drawn(self, theta: Floats, persons: Ints, seed: int, repeat: Ints | None) -> list[tuple[Any, Ints, Floats]]:
        """Draw the classes. List each one's model, its members' places among `persons`, and their random terms."""
        latent, z = self.grouping.draw(theta, persons, len(self.mixture.terms), seed, repeat)
        members = rows_by(latent, len(self.models))
        return [(model, own, z[own]) for model, own in zip(self.models, members, strict=True) if len(own)]

    def pieces(self, theta: Floats, persons: Ints, masses: Floats) -> Iterator[tuple[Any, Floats, Ints, Floats]]:
        """Cut a day plan's persons into plain models, so that any expected sum over them is the sum of the pieces'.

        Each piece is a `DayPlanModel`, its parameters, rows of it, and their masses.
        """
        for part in self.parts(theta, persons):
            unit = part.cells.unit
            for model, values, own, rows in part.model.pieces(theta, persons[unit], part.cells.z):
                yield model, values, rows, (masses[unit] * part.shares)[own]


def day_facts(base: Any) -> tuple[Any, dict[str, Floats], Any]:
    """Return the model file of a day plan's stand-in, the persons' variables, and their clusters."""
    region = base.region
    columns = {f"person.{name}": values for name, values in region.person_columns.items()}
    return region.spec.mixture.whole, columns, region.clusters


def table_facts(base: Any) -> tuple[Any, dict[str, Floats], Any]:
    """Return the same for a table model."""
    rows = base.listed_row if base.listed else slice(None)
    columns = {name: values[rows] for name, values in base.definition.columns.items() if name.startswith("person.")}
    return base.definition.spec.mixture.whole, columns, base.clusters
