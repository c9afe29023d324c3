"""This module defines what `study` returns."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from logsum.api.loading import FORMAT
from logsum.api.results import Result
from logsum.experiments.design import RL_METHODS, Design
from logsum.experiments.gates import gate_table
from logsum.experiments.summary import (
    OF_DRAWS,
    POOLED,
    at_floor,
    compare_rl,
    count_failures,
    measure_laws,
    setting_of,
    summarise,
)
from logsum.run.progress import log


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Result):
    """This holds each estimator's errors over many simulated samples. See `study` for an example.

    Attributes
    ----------
    design
        The study file's settings, with the defaults filled in.
    replications
        A row for each fit and parameter.
    summary
        A row for each setting and parameter.
    laws
        The log-log slope of each error against its budget, for each parameter and pooled.
    failures
        The fits without an estimate, counted by reason.
    gates
        The checks that the study file's `[gates]` asks for, each beside its published figure.
    """

    design: dict[str, Any]
    replications: pd.DataFrame
    summary: pd.DataFrame
    laws: pd.DataFrame
    failures: pd.DataFrame
    gates: pd.DataFrame

    @classmethod
    def of(cls, design: Design, rows: list[Any], **facts: Any) -> "Study":
        """Summarise the rows of all the replications."""
        optional = ["value", "std_error", *(["floor", *OF_DRAWS] if design.floors else [])]
        table = pd.DataFrame([row for row in rows if "gate" not in row]).astype(dict.fromkeys(optional, float))
        corrected = table["method"] == RL_METHODS["corrected"]
        if corrected.any() and table.loc[corrected, "replication"].nunique() < design.replications:
            log.warning("The checkpoint has only the published rl estimator, so the corrected one is left out.")
            table, design = table[~corrected].reset_index(drop=True), replace(design, rl_estimators=("published",))
        tables = {"summary": summarise(table), "laws": measure_laws(table, design), "failures": count_failures(table)}
        measured = [row for row in rows if "gate" in row]
        tables["gates"] = gate_table(design, measured, at_floor(tables["summary"], design.usual_floor))
        settings = asdict(design) | {"usual_floor": design.usual_floor}
        for key in ["gates"] if design.floors else ["gates", "floors", "landmarks", "usual_floor"]:
            del settings[key]
        return cls(design=settings, replications=table, **tables, **facts)

    @property
    def rl_comparison(self) -> pd.DataFrame:
        """Set the published and the corrected `rl` side by side, for each B. Biases are in exact SDs."""
        return compare_rl(at_floor(self.summary, self.design.get("usual_floor")), self.design["size"])

    @property
    def overview(self) -> pd.DataFrame:
        """Return a row for each setting: medians over the parameters, and their mean coverage."""
        medians = dict.fromkeys(["share_with_maximum", "variance_ratio", "excess_variance", "seconds"], "median")
        means = {name: "mean" for name in ("coverage", *OF_DRAWS) if name in self.summary}
        return self.summary.groupby(setting_of(self.summary), as_index=False, dropna=False).agg(medians | means)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"overview": self.overview, "laws": self.laws, "failures": self.failures}
        tables |= {"rl_comparison": self.rl_comparison, "gates": self.gates}
        return {name: table for name, table in tables.items() if len(table)} | super().tables()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of study.json."""
        tables = {"summary": self.summary, "laws": self.laws, "failures": self.failures}
        tables |= {"gates": self.gates} if len(self.gates) else {}
        records = {
            name: json.loads(table.to_json(orient="records", double_precision=15)) for name, table in tables.items()
        }
        return {"format": FORMAT, "design": self.design, "dropped": self.dropped, **records}

    def files(self) -> dict[str, Any]:
        from logsum.report.study import study_page

        usual = [at_floor(table, self.design.get("usual_floor")) for table in (self.replications, self.summary)]
        page = study_page(self.design, usual[0], usual[1], self.summary, self.tables())
        return {"study.json": self.to_dict(), "replications.csv": self.replications, "report.html": page}

    def __repr__(self) -> str:
        tables = [self.overview, self.laws[self.laws["parameter"] == POOLED].drop(columns="parameter")]
        tables += [self.rl_comparison, self.gates, self.failures]
        return "\n\n".join(t.to_string(index=False, na_rep="", float_format="{:.3g}".format) for t in tables if len(t))
