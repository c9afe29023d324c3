"""This module defines the day's grid of steps."""

from dataclasses import dataclass, field

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.formula.tree import ONE, Node, apply, evaluate, number, variable


@dataclass(frozen=True)
class Day:
    """This is the day's grid. Times are minutes after midnight."""

    start: float
    end: float
    step: float
    interpolated: bool = field(default=True, repr=False)  # or travel times are rounded to whole steps

    @property
    def steps(self) -> int:
        return round((self.end - self.start) / self.step)

    @property
    def shortest_trip(self) -> int:
        """Return the fewest steps that a trip can take."""
        return 0 if self.interpolated else 1

    def time_at(self, step: Ints | Floats | float) -> Floats:
        return self.start + self.step * np.asarray(step, float)

    def rounded(self, minutes: Node) -> Node:
        """Return the formula that rounds minutes to whole steps."""
        return apply("max", ONE, apply("floor", apply("+", apply("/", minutes, number(self.step)), number(0.5))))

    def to_steps(self, minutes: Floats) -> Ints:
        """Round an array of minutes to steps. Anything longer than the day becomes one step more than the day."""
        steps = evaluate(self.rounded(variable("minutes")), lambda _: minutes)
        return np.fmin(steps, self.steps + 1).astype(np.int64)

    def trip_lengths(self, minutes: Floats, marks: int = 1) -> tuple[Ints, Floats]:
        """Return each trip's length in marks, and the weight of its being one mark longer. A step has `marks`.

        The length is -1 where `minutes` is no travel time. A trip longer than the day is held just beyond it.
        """
        exists = np.isfinite(minutes) & (minutes > 0)
        if not self.interpolated:
            return np.where(exists, self.to_steps(minutes), -1), np.zeros(())
        length = np.fmin(np.where(exists, minutes, 0.0) / self.step, self.steps + 1) * marks
        whole = length.astype(np.int64)
        return np.where(exists, whole, -1), length - whole
