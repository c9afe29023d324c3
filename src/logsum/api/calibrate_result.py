"""This module holds what `calibrate` returns, and makes it from a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logsum.api.estimate_result import ERRORS
from logsum.api.loading import FORMAT
from logsum.api.params import Params
from logsum.api.results import Result, records
from logsum.api.stored import Stored
from logsum.api.targets import Target
from logsum.core.arrays import Floats
from logsum.core.errors import InputError, NoEstimateError
from logsum.core.parameters import Parameters
from logsum.dayplan.inputs.spec import Spec
from logsum.markov.spec import MarkovSpec
from logsum.policy.calibration import CONTRADICTORY, UNMET, Calibrated, CalibrationSearch, Goals, following
from logsum.policy.totals import Ratios
from logsum.report.tables import headed, render
from logsum.run.progress import describe

_MOST_TRIED_ALONE = 6  # each try is a search of its own


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration(Result):
    """This holds calibrated parameters, and every function takes it as `params`. See `calibrate` for an example.

    Attributes
    ----------
    targets : DataFrame
        Each target's `name` and `value`, what the model gave `before` and gives `after`, its `kind` ("hard", "soft"
        or "reported"), its `std_error`, and the parameter in `adjust`.
    moves : DataFrame
        Each adjusted `parameter`, `before` and `after`, with the `move`, the estimate's `std_error`, the move
        `in_std_errors`, and whether it ended `at_bound`.
    parameters : DataFrame
        Every parameter by name: `value`, `fixed`, `adjusted`, `at_bound`, and with an estimate its standard errors.
    covariances : dict of DataFrame
        The estimate's, with the adjusted parameters following the others. It is empty without an estimate.
    steps : int
        The steps of the search.
    sweeps : float
        The work that it took, counted in solutions of the model for all persons.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    targets: pd.DataFrame
    moves: pd.DataFrame
    parameters: pd.DataFrame
    covariances: dict[str, pd.DataFrame]
    steps: int
    sweeps: float
    persons: int
    leading_error: str
    fixed_at: dict[str, float]  # the model file's values of the fixed parameters that now have others
    setting: dict[str, Any]  # the model's [day] or [markov], and the size of the estimate's sample

    def tables(self) -> dict[str, pd.DataFrame]:
        targets = self.targets.assign(in_std_errors=self.targets.eval("(after - value) / std_error"))
        moves = self.moves if self.moves["at_bound"].any() else self.moves.drop(columns="at_bound")
        tables = {"targets": targets, "moves": moves}
        return {name: own.dropna(axis=1, how="all") for name, own in tables.items() if len(own)} | super().tables()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of results.json."""
        parameters = dict(zip(self.parameters.index, records(self.parameters), strict=True))
        for name, value in self.fixed_at.items():
            parameters[name]["fixed_at"] = value
        results = {"format": FORMAT, "method": "calibrated", "converged": True, "log_likelihood": None}
        results |= self._counts(self.persons) | {"observations": self.persons, "parameters": parameters}
        if self.covariances:
            matrices = {kind: [list(row.values()) for row in records(own)] for kind, own in self.covariances.items()}
            results["covariance"] = {"names": list(self.covariances["hessian"].index), **matrices}
            results["leading_error"] = self.leading_error
        calibration = {"targets": records(self.targets), "moves": records(self.moves), "steps": self.steps}
        return results | self.setting | {"calibration": calibration}

    def _note(self) -> str:
        if not self.covariances:
            return "There are no standard errors: they need an estimate's results.json as --params."
        return "Intervals from these results allow for the adjusted parameters following the others."

    def files(self) -> dict[str, Any]:
        from logsum.report.forecast import calibration_page

        page = calibration_page(self.tables(), self._note(), self._headcount(self.persons, False))
        written = {"results.json": self.to_dict(), "targets.csv": self.targets[["name", "value", "before", "after"]]}
        return super().files() | written | {"tables.tex": self.to_latex().encode(), "report.html": page}

    def __repr__(self) -> str:
        tables = [render(headed(own.head(60)), "plain") for name, own in self.tables().items() if name != "dropped"]
        return "\n\n".join([self._headcount(self.persons), *tables, self._note()])


def calibrated(
    targets: Sequence[Target],
    ratios: Ratios,
    spec: Spec | MarkovSpec,
    written: Parameters,
    given: Params,
    facts: Mapping[str, Any],
) -> Calibration:
    """Search for the adjusted parameters. In `spec` they are free, and `written` are the model file's own."""
    table = pd.DataFrame([vars(target) | {"kind": target.kind} for target in targets])
    parameters, active = spec.parameters, (table["kind"] != "reported").to_numpy()
    names, bounds = [parameters.names[column] for column in ratios.columns], parameters.bounds[:, ratios.columns]
    estimate = Stored("params", given) if (given.results or {}).get("covariance") else None
    start = parameters.theta[ratios.columns]
    before, inside = ratios.values(start), np.clip(start, *bounds)
    found, some = ratios.values(inside)[active], ratios.only(active)
    if undefined := table.loc[active, "name"][np.isnan(found)].tolist():
        raise InputError(*(f"targets.{name}.per: its sum is 0, so the target has no value." for name in undefined))
    values, errors = (table.loc[active, column].to_numpy(float) for column in ("value", "std_error"))
    goals = Goals(table.loc[active, "name"].tolist(), values, errors, found)
    try:
        solution = (
            CalibrationSearch(some, goals, inside, found, bounds).run() if names else Calibrated(start, found, start, 0)
        )
    except NoEstimateError as unmet:
        raise _narrowed(unmet, table, ratios, names, inside, bounds) from None
    at_bound = (solution.adjusted == bounds).any(axis=0)

    result = pd.DataFrame({"value": {name: own.value for name, own in parameters.by_name.items()}})
    result.loc[names, "value"] = solution.adjusted
    fixed = {name: own.value for name, own in written.by_name.items() if own.fixed}
    fixed_at = {n: value for n, value in fixed.items() if n in parameters.names or value != result.at[n, "value"]}
    result = result.assign(fixed=result.index.isin(fixed.keys() - fixed_at), adjusted=result.index.isin(names))
    result["at_bound"] = result.index.isin(estimate.fitted.at_bound if estimate else ())
    result.loc[names, "at_bound"] = at_bound
    leading, covariances, error = "std_error", {}, np.full(len(names), np.nan)
    if estimate:
        leading = estimate.leading_error(bool(spec.weight or spec.cluster))
        error = estimate.parameters[leading].astype(float).reindex(names).to_numpy()
        covariances = _covariances(estimate, parameters.names, some, goals, solution, ~at_bound)
        for kind, matrix in covariances.items():
            result[ERRORS[kind]] = pd.Series(np.sqrt(np.abs(np.diag(matrix))), matrix.index)
    move = solution.adjusted - start
    moves = {"parameter": names, "before": start, "after": solution.adjusted, "move": move, "std_error": error}
    table = table.assign(before=before, after=ratios.values(solution.adjusted))
    sample = {key: given.results[key] for key in ("observations",) if given.results and key in given.results}
    return Calibration(
        targets=table[["name", "value", "before", "after", "kind", "std_error", "adjust"]],
        moves=pd.DataFrame(moves).assign(in_std_errors=move / np.where(error > 0, error, np.nan), at_bound=at_bound),
        parameters=result.rename_axis("parameter"),
        covariances=covariances,
        steps=solution.steps,
        sweeps=ratios.sweeps + some.sweeps,
        leading_error=leading,
        fixed_at=fixed_at,
        setting=spec.describe() | sample,
        **facts,
    )


def _narrowed(
    error: NoEstimateError, table: pd.DataFrame, ratios: Ratios, names: list[str], start: Floats, bounds: Floats
) -> NoEstimateError:
    """Try each target that was missed alone, since one that is out of reach drags others off their values too."""
    if error.reason != UNMET or not 1 < len(error.parameters) <= _MOST_TRIED_ALONE:
        return error
    alone = []
    for name in error.parameters:
        row = (table["name"] == name).to_numpy()
        own = np.isin(names, table.loc[row, "adjust"])
        found = (one := ratios.only(row, own)).values(start[own])
        goals = Goals([name], table.loc[row, "value"].to_numpy(float), np.array([np.nan]), found)
        try:
            CalibrationSearch(one, goals, start[own], found, bounds[:, own]).run()
        except NoEstimateError as failure:
            alone.append(failure)
    if not alone:
        return NoEstimateError(CONTRADICTORY, error.parameters, f"Each can be met alone. {error.detail}")
    return NoEstimateError(UNMET, [own.parameters[0] for own in alone], "\n".join(own.detail for own in alone))


def _covariances(
    estimate: Stored, free: list[str], ratios: Ratios, goals: Goals, solution: Calibrated, moving: Any
) -> dict[str, pd.DataFrame]:
    """Carry the estimate's errors through the calibration, by the delta method, and add those of the soft targets."""
    answer, carry = np.zeros((len(free), len(goals.names))), np.eye(len(free))
    if len(ratios.columns):
        describe("calibrate: standard errors")
        slopes = ratios.slopes(solution.adjusted, ratios.levels - 1, np.arange(len(free)))
        answer[ratios.columns] = following(goals, solution, slopes[:, ratios.columns], moving)
        carry -= answer @ slopes
        # What is left of an adjusted parameter's own estimate is rounding error, unless the targets leave it open.
        block, units = np.ix_(ratios.columns, ratios.columns), solution.units
        carry[block] *= (np.abs(carry[block]) * units >= 1e-6 * units[:, None]) & moving[:, None]

    def carried(covariance: pd.DataFrame) -> Floats:
        matrix = covariance.reindex(index=free, columns=free, fill_value=0.0).to_numpy()
        unknown = (carry != 0) @ np.isnan(matrix.diagonal())
        result = carry @ np.nan_to_num(matrix) @ carry.T + (answer * np.nan_to_num(goals.errors) ** 2) @ answer.T
        return np.where(unknown | unknown[:, None], np.nan, result)

    return {kind: pd.DataFrame(carried(own), free, free) for kind, own in estimate.covariances.items()}
