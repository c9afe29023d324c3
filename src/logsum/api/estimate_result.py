"""This module holds what `estimate` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logsum.api.loading import FORMAT
from logsum.api.results import Result, records
from logsum.core.formula.parse import Formulas
from logsum.core.formula.quantity import Quantity
from logsum.core.formula.tree import ZERO, Node, variables
from logsum.core.identity import Identity
from logsum.core.mixture import Mixture
from logsum.core.parameters import Parameters
from logsum.estimation.fit import Fit
from logsum.policy import summaries
from logsum.policy.intervals import nobody, ratio_of
from logsum.policy.scales import order_notes, scale_table
from logsum.report.tables import shown

if TYPE_CHECKING:
    from logsum.mixture.summary import Heterogeneity

ERRORS = {"hessian": "std_error", "bhhh": "bhhh_std_error", "robust": "robust_std_error"}


def _or_null(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(Result):
    """This holds the estimates, their standard errors and the fit. See `estimate` for an example.

    Attributes
    ----------
    parameters : DataFrame
        By name: `value`, `fixed`, `at_bound`, `std_error`, `bhhh_std_error` and `robust_std_error`.
    covariances : dict of DataFrame
        The "hessian", "bhhh" and "robust" covariances of the free parameters.
    leading_error : str
        The column of `parameters` that tests and intervals use.
    log_likelihood : float
        It is exact, whatever the method. With the fitted proposal it is NaN.
    log_likelihood_at_zero : float
        The same with every free parameter at 0, or NaN where the model has no value there.
    aic, bic, rho_squared : float
        The usual measures of fit.
    persons, observations : int
        The persons kept, and their days or choices.
    sampling : dict or None
        For "sa" and "rl", the settings, and how well the draws served.
    profile_intervals : DataFrame
        For each profiled parameter, the ends of its 95% interval, beside Wald's.
    scales : DataFrame
        Each nest's `scale`, its tests against 1 and against the scale `above` it, and whether it is `in_order`.
    maxima : DataFrame
        With several starts, where they ended, highest first: `log_likelihood`, the number of `starts`, the `outcome`
        ("maximum", or why it is none), and the `values` of the free parameters.
    classes : DataFrame or None
        Each latent `class` with its `share`, that share's `std_error`, `low` and `high`, the expected number of
        `panels` in it, and the `certainty` of those for which it is the likeliest.
    members : DataFrame or None
        The mean of each person column in each class.
    integration : dict or None
        With random terms: the `rule`, the `nodes` for a panel, and what more nodes change: the log-likelihood by
        `error`, and no estimate by over `move` standard errors.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    parameters: pd.DataFrame
    covariances: dict[str, pd.DataFrame]
    log_likelihood: float
    objective: float  # what the method maximised
    sampling: dict[str, Any] | None
    persons: int
    evaluations: int
    decrement: float
    hessian_draws: int  # 0 where the standard errors are exact
    hessian_error: float
    hessian_days: int  # in the subsamples that a nested model's Hessian comes from, or 0
    leading_error: str
    observations: int
    setting: dict[str, Any]  # the model's [day] or [markov]
    log_likelihood_at_zero: float
    profiles: pd.DataFrame  # parameter, value, and the change in the log-likelihood
    profile_intervals: pd.DataFrame
    scales: pd.DataFrame
    maxima: pd.DataFrame
    kept_and_dropped: pd.DataFrame | None
    identity: Identity
    reader: Formulas  # of the model file
    method: str = "exact"
    converged: bool = True
    heterogeneity: "Heterogeneity | None" = None
    members: pd.DataFrame | None = None

    @classmethod
    def of(
        cls, fit: Fit, parameters: Parameters, robust: bool, scales: Sequence[tuple[str, Node, Node]], **facts: Any
    ) -> "Estimate":
        names, free = pd.Index(list(parameters.by_name), name="parameter"), pd.Index(parameters.names)
        positions = free.get_indexer(names)
        fixed, given = positions < 0, [parameter.value for parameter in parameters.by_name.values()]
        columns = {
            "value": np.where(fixed, given, fit.theta[positions]),
            "fixed": fixed,
            "at_bound": ~fixed & fit.at_bound[positions],
        }
        for kind, error in ERRORS.items():
            columns[error] = np.where(fixed, np.nan, np.sqrt(np.abs(fit.covariances[kind].diagonal()))[positions])
        table = pd.DataFrame(columns, names)
        covariances = {kind: pd.DataFrame(matrix, free, free) for kind, matrix in fit.covariances.items()}
        return cls(
            parameters=table,
            covariances=covariances,
            scales=scale_table(scales, table, covariances["robust" if robust else "hessian"]),
            maxima=summaries.maxima_table(fit.maxima, parameters.names),
            objective=fit.information.log_likelihood,
            evaluations=fit.evaluations,
            decrement=fit.decrement,
            hessian_draws=fit.information.draws,
            hessian_error=fit.information.error,
            hessian_days=fit.information.days,
            leading_error=ERRORS["robust" if robust else "hessian"],
            **facts,
        )

    @property
    def aic(self) -> float:
        return 2 * len(self.covariances["hessian"]) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.observations) * len(self.covariances["hessian"]) - 2 * self.log_likelihood

    @property
    def rho_squared(self) -> float:
        return 1 - self.log_likelihood / (self.log_likelihood_at_zero or math.nan)

    def ratio(self, formula: str) -> pd.Series:
        """Compute a formula of the parameters, such as a value of time, with Fieller's 95% interval.

        Parameters
        ----------
        formula : str
            For example, "60 * b_time / b_cost".

        Returns
        -------
        Series
            Its `value`, `std_error`, `low` and `high`. If it reads `latent` or a random term, they are its mean's.

        Examples
        --------
        >>> ratio = logsum.estimate(logsum.example("smallnet", "demo")).ratio("alpha / beta")
        >>> bool(ratio["low"] < ratio["value"] < ratio["high"])
        True
        """
        quantity = self._quantity(formula)
        if set(variables(quantity.node)) & set(self.reader.unobserved):
            return self.distribution(formula).iloc[0, 2:].astype(float).rename(formula)
        return ratio_of(quantity, self._leading_covariance).rename(formula)

    def distribution(self, formula: str) -> pd.DataFrame:
        """Compute how a formula, such as a value of time, varies over the classes and the random terms.

        Parameters
        ----------
        formula : str
            It may read the parameters, the names under [define], `latent` and the random terms.

        Returns
        -------
        DataFrame
            For everyone and then each `class`, each `statistic` (the mean, the standard deviation and five quantiles)
            with its `value`, `std_error`, and the ends `low` and `high` of its 95% interval.

        Examples
        --------
        >>> fit = logsum.estimate(logsum.example("smallnet", "demo"))
        >>> float(fit.distribution("alpha / beta").set_index("statistic").at["std_dev", "value"])  # all are alike
        0.0
        """
        from logsum.mixture.panels import Membership
        from logsum.policy.distributions import distribution

        mixture = self.heterogeneity.mixture if self.heterogeneity else Mixture({"": ZERO}, ())
        logit = self.heterogeneity.membership if self.heterogeneity else Membership(mixture, [], {}, np.zeros(1))
        persons = np.arange(len(logit.ids)), np.ones(len(logit.ids))
        return distribution(self._quantity(formula), mixture, logit, persons, nobody, self._leading_covariance)

    def _quantity(self, formula: str) -> Quantity:
        return Quantity("ratio", formula, self.reader.with_values(self.parameters["value"].to_dict()))

    @property
    def classes(self) -> pd.DataFrame | None:
        return self._class_tables().get("classes")

    @property
    def integration(self) -> dict[str, Any] | None:
        return self.heterogeneity.integration if self.heterogeneity else None

    def _class_tables(self) -> dict[str, pd.DataFrame]:
        if self.heterogeneity is None:
            return {}
        from logsum.api.estimate_classes import class_tables

        return class_tables(self.heterogeneity, self.members, self._leading_covariance)

    def _class_notes(self) -> list[str]:
        return (self.heterogeneity.notes if self.heterogeneity else []) + summaries.integration_notes(self.integration)

    @property
    def _leading_covariance(self) -> pd.DataFrame:
        return self.covariances["robust" if self.leading_error == ERRORS["robust"] else "hessian"]

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            "fit": pd.DataFrame(summaries.fit_facts(self.to_dict()).items(), columns=["measure", "value"]),
            "parameters": summaries.parameter_table(self.parameters, self.leading_error),
            **self._class_tables(),
            **({"scales": self.scales} if len(self.scales) else {}),
            **({"maxima": self.maxima.drop(columns="values")} if len(self.maxima) else {}),
            "correlations": summaries.correlations(self._leading_covariance),
            **({"profile_intervals": self.profile_intervals} if len(self.profile_intervals) else {}),
        }
        contrast = {} if self.kept_and_dropped is None else {"kept_and_dropped": self.kept_and_dropped}
        return tables | super().tables() | contrast

    def to_dict(self) -> dict[str, Any]:
        """Return the content of results.json."""
        parameters = {
            name: {"value": row["value"], "fixed": row["fixed"], "at_bound": row["at_bound"]}
            | {error: _or_null(row[error]) for error in ERRORS.values()}
            for name, row in self.parameters.to_dict("index").items()
        }
        matrices = {kind: [list(map(_or_null, row)) for row in m.to_numpy()] for kind, m in self.covariances.items()}
        hessian = {"source": "drawn plans", "draws": self.hessian_draws, "relative_error": self.hessian_error}
        if self.hessian_days:
            hessian = {"source": "subsamples", "days": self.hessian_days, "relative_error": self.hessian_error}
        is_exact = not (self.hessian_draws or self.hessian_days)
        return {
            "format": FORMAT,
            "method": self.method,
            "converged": self.converged,
            "log_likelihood": _or_null(self.log_likelihood),
            "log_likelihood_at_zero": _or_null(self.log_likelihood_at_zero),
            "rho_squared": _or_null(self.rho_squared),
            "aic": _or_null(self.aic),
            "bic": _or_null(self.bic),
            **({"objective": self.objective, "sampling": self.sampling} if self.sampling else {}),
            **self._counts(self.persons),
            "observations": self.observations,
            "evaluations": self.evaluations,
            "newton_decrement": self.decrement,
            "hessian": {"source": "objective" if self.sampling else "exact"} if is_exact else hessian,
            "parameters": parameters,
            "covariance": {"names": list(self.covariances["hessian"].index), **matrices},
            "leading_error": self.leading_error,
            **({"profiles": self._profiles()} if len(self.profiles) else {}),
            **({"scales": records(self.scales)} if len(self.scales) else {}),
            **({"maxima": records(self.maxima)} if len(self.maxima) else {}),
            **({} if (classes := self.classes) is None else {"classes": records(classes)}),
            **({"integration": self.integration} if self.integration else {}),
            **self.setting,
            "identity": self.identity._asdict()
            | {"sketch": [" ".join(map(repr, row)) for row in self.identity.sketch.tolist()]},
        }

    def _profiles(self) -> dict[str, Any]:
        points = dict(list(self.profiles.groupby("parameter")))
        return {
            row["parameter"]: {
                "low": row["low"],
                "high": row["high"],
                "points": records(points[row["parameter"]][["value", "change"]]),
            }
            for row in records(self.profile_intervals)
        }

    def files(self) -> dict[str, Any]:
        from logsum.report.estimate import estimate_page

        tables, results = self.tables(), self.to_dict()
        curves = summaries.curve_bands(
            self.reader.parameters.curves, self.parameters["value"], self._leading_covariance
        )
        page = estimate_page(
            tables,
            summaries.convergence_facts(results),
            self._notes(),
            curves,
            self.profiles,
            self._headcount(self.persons, False),
            self.heterogeneity.presence if self.heterogeneity else {},
        )
        written = {"results.json": results, "parameters.csv": tables["parameters"], "fit.csv": tables["fit"]}
        return super().files() | written | {"tables.tex": self.to_latex().encode(), "report.html": page}

    def _notes(self) -> list[str]:
        notes = [f"t and p test the value 0, by the {self.leading_error.replace('_', ' ').replace('std', 'standard')}."]
        notes += summaries.cluster_notes(self.parameters) + self._class_notes()
        return notes + ["At a bound they do not have their usual meaning, and are left out."] * bool(
            self.parameters["at_bound"].any()
        )

    def __repr__(self) -> str:
        errors = [self.leading_error, *(error for error in ERRORS.values() if error != self.leading_error)]
        labels = {"std_error": "s.e.", "bhhh_std_error": "BHHH s.e.", "robust_std_error": "robust s.e."}
        rows = [["parameter", "value", labels[errors[0]], "t", *(labels[error] for error in errors[1:]), ""]]
        for name, row in self.parameters.to_dict("index").items():
            lead, *others = (f"{row[error]:.3g}" if math.isfinite(row[error]) else "" for error in errors)
            t = f"{row['value'] / row[errors[0]]:.2f}" if row[errors[0]] > 0 else ""
            remark = "fixed" if row["fixed"] else "at its bound" if row["at_bound"] else ""
            rows.append([str(name), f"{row['value']:.5g}", lead, t, *others, remark])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:-1]), row[-1]]).rstrip()
            for row in rows
        ]
        fit = (
            f"Log-likelihood {self.log_likelihood:,.4f} over {self.observations:,} observations, "
            f"AIC {self.aic:,.1f}, BIC {self.bic:,.1f}."
            if math.isfinite(self.log_likelihood)
            else "No exact log-likelihood was computed: `logsum score` gives it."
        )
        lines = [
            self._headcount(self.persons),
            "",
            *table,
            "",
            f"{fit} Converged in {self.evaluations} evaluations.",
        ]
        lines += (
            summaries.cluster_notes(self.parameters) + summaries.maxima_notes(self.maxima) + order_notes(self.scales)
        )
        if (classes := self.classes) is not None:
            shares = (f"{name} {share:.1%}" for name, share in zip(classes["class"], classes["share"], strict=True))
            lines.append(f"Classes: {', '.join(shares)}.")
        lines += self._class_notes()
        if self.hessian_draws or self.hessian_days:
            days = f"a Hessian on {self.hessian_days:,} of the days"
            source = days if self.hessian_days else f"{self.hessian_draws:,} drawn plans"
            lines.append(
                f"Standard errors come from {source}, and are good to "
                f"{3 * self.hessian_error:.1%}.{' The estimates are exact.' * (self.approximation is None)}"
            )
        if drawn := self.sampling:
            lines.append(
                f"By {self.method}, on {drawn['draws']:,} draws a person: objective {self.objective:,.4f}, effective "
                f"sample size {drawn['effective_sample_size']:.1f}, weights' variance {drawn['weight_variance']:.3g}."
            )
            if bias := drawn.get("jensen_bias"):
                worst = (pd.Series(bias["parameters"]) / self.parameters[self.leading_error]).abs().max()
                done = "was subtracted" if bias.get("subtracted") else "is left in"
                lines.append(f"The estimated Jensen bias, at most {worst:.2f} standard errors, {done}.")
        lines += [
            f"Profile 95% interval of {row.parameter}: {shown(row.low) or 'no end'} to {shown(row.high) or 'no end'}."
            for row in self.profile_intervals.itertuples()
        ]
        return "\n".join(lines)
