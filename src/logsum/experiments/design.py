"""This module reads the study file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from logsum.core.errors import Faults
from logsum.core.sampling import FLOOR, LANDMARKS
from logsum.core.section import Section, is_number

_KEYS = [
    "sizes",
    "size",
    "sa_draws",
    "rl_draws",
    "temperature",
    "sa_temperature",
    "proposal",
    "floors",
    "landmarks",
    "start",
    "share_draws",
    "rl_estimators",
    "gates",
    "replications",
    "seed",
]
RL_METHODS = {"published": "rl", "corrected": "rl corrected"}  # each estimator's `method` in the tables
GATES = {
    "enumeration": "logsum by the sweep, less by enumeration",
    "temperature_one": "error in the logsum at temperature 1",
    "logsum_bias": "bias in the logsum",
    "parameter_bias": "largest bias in a parameter, against exact",
}


@dataclass(frozen=True)
class Design:
    """This holds what a study file asks for."""

    model: str
    sizes: tuple[int, ...]  # N, for the exact estimator
    size: int  # the N at which the sampled ones are compared with it
    sa_draws: tuple[int, ...]
    rl_draws: tuple[int, ...]
    temperature: float  # of rl
    sa_temperature: float
    proposal: str
    floors: tuple[float, ...]  # of the fitted proposal; empty for the others
    landmarks: int | None
    start: str
    share_draws: bool  # in rl
    replications: int
    seed: int
    # A checkpoint's fingerprint leaves these out while they have their defaults.
    rl_estimators: tuple[str, ...] = tuple(RL_METHODS)
    gates: tuple[tuple[str, str], ...] = ()  # each with its published figure

    @property
    def usual_floor(self) -> float | None:
        """Return the floor at which the numbers of draws are compared."""
        return min(self.floors, key=lambda floor: (floor == 0, abs(floor - FLOOR)), default=None)


def read_design(document: Mapping[str, Any]) -> Design:
    """Read a study file's content, and raise InputError with all its faults."""
    faults = Faults()
    table = Section(document, "", faults).expect(_KEYS, required=["model"])

    def counts(key: str, least: int = 1) -> tuple[int, ...]:
        values = table.values(key)
        if not all(is_number(value) and least <= value < 2**63 and value == int(value) for value in values):
            table.fault(key, f"takes whole numbers of {least} or more.")
            return ()
        return tuple(sorted(set(map(int, values))))

    sizes = counts("sizes")
    size = (counts("size") or sizes or (200,))[-1]
    proposal, floors = table.choice("proposal", ("adaptive", "fixed", "fitted"), "adaptive"), table.values("floors")
    if not all(is_number(floor) and 0 <= floor < math.inf for floor in floors):
        table.fault("floors", "takes numbers of 0 or more.")
        floors = ()
    for key in ("floors", "landmarks"):
        if key in document and proposal != "fitted":
            table.fault(key, 'needs proposal = "fitted".')
    estimators = table.values("rl_estimators") if "rl_estimators" in document else list(RL_METHODS)
    if not estimators or not all(name in list(RL_METHODS) for name in estimators):
        table.fault("rl_estimators", 'takes "published", "corrected", or a list of both.')
    gates = table.section("gates").expect(list(GATES))
    if gates.content.keys() - {"enumeration"} and not table.values("rl_draws"):
        table.fault("gates", "are measured at each of rl_draws, and the study has none.")
    design = Design(
        model=table.text("model") or "",
        sizes=tuple(sorted({*sizes, size})),
        size=size,
        sa_draws=counts("sa_draws"),
        rl_draws=counts("rl_draws"),
        temperature=table.number("temperature", 1, least=0.01),
        sa_temperature=table.number("sa_temperature", 1, least=0.01),
        proposal=proposal,
        floors=tuple(sorted(set(map(float, floors or [FLOOR])))) if proposal == "fitted" else (),
        landmarks=(counts("landmarks") or (LANDMARKS,))[0] if proposal == "fitted" else None,
        start=table.choice("start", ("truth", "zeros"), "truth"),
        share_draws=table.flag("share_draws"),
        replications=(counts("replications", 2) or (30,))[0],
        seed=(counts("seed", 0) or (0,))[0],
        rl_estimators=tuple(name for name in RL_METHODS if name in estimators),
        gates=tuple((name, gates.text(name) or "") for name in GATES if name in gates),
    )
    faults.raise_any()
    return design
