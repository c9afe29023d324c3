"""The day's grid of steps."""

from dataclasses import dataclass

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.formula.tree import ONE, Node, apply, evaluate, number, variable


@dataclass(frozen=True)
class Day:
    start: float
    end: float
    step: float

    @property
    def steps(self) -> int:
        return round((self.end - self.start) / self.step)

    def time_at(self, step: Ints | Floats | float) -> Floats:
        return self.start + self.step * np.asarray(step, float)

    def rounded(self, minutes: Node) -> Node:
        """The one rule that turns minutes into steps."""
        return apply("max", ONE, apply("floor", apply("+", apply("/", minutes, number(self.step)), number(0.5))))

    def to_steps(self, minutes: Floats) -> Ints:
        """`rounded` on an array, with anything longer than the day held at one step more than the day."""
        steps = evaluate(self.rounded(variable("minutes")), lambda _: minutes)
        return np.fmin(steps, self.steps + 1).astype(np.int64)
