"""These are Nazamuddin's (2026) checks of the sweep and of the drawn logsums, on a model small enough to list."""

from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.errors import InputError
from logsum.core.likelihood import Likelihood
from logsum.core.sampling import Drawn, Sampler, features_at
from logsum.experiments.design import GATES, RL_METHODS, Design

_LISTING_DRAWS = 20_000
_EVENLY = 100.0  # a temperature at which all of a state's decisions are about as likely
_COLUMNS = ["gate", "method", "draws", "value", "published"]


def measure_logsums(design: Design, exact: Likelihood, sampler: Sampler, theta: Floats, seed: int) -> list[Any]:
    """Measure those of the design's gates that concern the logsum at `theta`, as means over the persons."""
    everyone, utility, asked = np.arange(len(sampler.weights)), np.append(theta, 1), dict(design.gates)

    def utilities(drawn: Drawn) -> Floats:
        return features_at(drawn.features, theta) @ utility

    def estimated(temperature: float, count: int) -> Floats:
        drawn = sampler.draw(theta, temperature, count, seed, everyone)
        return np.logaddexp.reduce(utilities(drawn) - drawn.log_q, axis=1) - np.log(count)

    def listed(person: int) -> float:
        """Find a person's logsum by listing drawn plans. They are all the plans once their chances sum to 1."""
        drawn = sampler.draw(theta, _EVENLY, _LISTING_DRAWS, seed, everyone[[person]])
        plans = np.column_stack([features_at(drawn.features, theta)[0], drawn.log_q[0]])
        distinct = np.unique(plans, axis=0, return_index=True)[1]
        if abs(np.logaddexp.reduce(drawn.log_q[0, distinct])) > 1e-10:
            raise InputError(
                "gates.enumeration: this model's plans cannot be listed, as they are too many, or some have the same "
                "features. Remove that line."
            )
        return float(np.logaddexp.reduce(utilities(drawn)[0, distinct]))

    observed = features_at(sampler.draw(theta, 1.0, 1, seed, everyone).observed, theta) @ utility
    swept, rows = observed.mean() - exact.evaluate(theta).log_likelihood / len(everyone), []
    if "enumeration" in asked:
        _, first, kind = np.unique(sampler.kinds, return_index=True, return_inverse=True)
        rows.append(("enumeration", "exact", 0, swept - np.array([listed(person) for person in first])[kind].mean()))
    for count in design.rl_draws:
        if "temperature_one" in asked:
            rows.append(("temperature_one", "rl", count, estimated(1.0, count).mean() - swept))
        if "logsum_bias" in asked:
            errors = estimated(design.temperature, count) - estimated(1.0, 1)
            # Before the log the estimate is unbiased, so taking that error off removes only noise.
            rows.append(("logsum_bias", "rl", count, (errors - np.expm1(errors)).mean()))
    return [dict(zip(_COLUMNS, (*row[:3], float(row[3])), strict=False)) for row in rows]


def gate_table(design: Design, measured: list[Any], summary: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each measurement. A gate's first row has its published figure."""
    of_rl = summary[summary["method"].isin(RL_METHODS.values())]
    biases = of_rl["bias_against_exact"].abs().groupby([of_rl["method"], of_rl["draws"]]).max()
    measured = measured + [
        {"gate": "parameter_bias", "method": method, "draws": draws, "value": value}
        for (method, draws), value in biases.items()
    ]
    rows = [
        row | {"gate": GATES[gate], "published": "" if index else published}
        for gate, published in design.gates
        for index, row in enumerate(row for row in measured if row["gate"] == gate)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)
