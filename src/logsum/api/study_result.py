"""What `study` returns."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from logsum.api.loading import FORMAT
from logsum.api.results import Result
from logsum.experiments.design import Design
from logsum.experiments.summary import OF_DRAWS, POOLED, at_floor, count_failures, measure_laws, setting_of, summarise


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Result):
    design: dict[str, Any]
    replications: pd.DataFrame  # a row for each fit and parameter
    summary: pd.DataFrame  # a row for each setting and parameter
    laws: pd.DataFrame
    failures: pd.DataFrame

    @classmethod
    def of(cls, design: Design, rows: list[Any], **facts: Any) -> "Study":
        optional = ["value", "std_error", *(["floor", *OF_DRAWS] if design.floors else [])]
        table = pd.DataFrame(rows).astype(dict.fromkeys(optional, float))
        tables = {"summary": summarise(table), "laws": measure_laws(table, design), "failures": count_failures(table)}
        settings = asdict(design) | {"usual_floor": design.usual_floor}
        if not design.floors:
            settings = {
                key: value for key, value in settings.items() if key not in ("floors", "landmarks", "usual_floor")
            }
        return cls(design=settings, replications=table, **tables, **facts)

    @property
    def overview(self) -> pd.DataFrame:
        """A row for each setting: medians over the parameters, and their mean coverage."""
        medians = dict.fromkeys(["share_with_maximum", "variance_ratio", "excess_variance", "seconds"], "median")
        means = {name: "mean" for name in ("coverage", *OF_DRAWS) if name in self.summary}
        return self.summary.groupby(setting_of(self.summary), as_index=False, dropna=False).agg(medians | means)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"overview": self.overview, "laws": self.laws, "failures": self.failures}
        return {name: table for name, table in tables.items() if len(table)} | super().tables()

    def to_dict(self) -> dict[str, Any]:
        """The content of study.json."""
        tables = {"summary": self.summary, "laws": self.laws, "failures": self.failures}
        records = {
            name: json.loads(table.to_json(orient="records", double_precision=15)) for name, table in tables.items()
        }
        return {"format": FORMAT, "design": self.design, "dropped": self.dropped, **records}

    def files(self) -> dict[str, Any]:
        from logsum.report.study import study_page

        usual = [at_floor(table, self.design.get("usual_floor")) for table in (self.replications, self.summary)]
        page = study_page(self.design, usual[0], usual[1], self.summary, self.overview, self.laws, self.failures)
        return {"study.json": self.to_dict(), "replications.csv": self.replications, "report.html": page}

    def __repr__(self) -> str:
        tables = [self.overview, self.laws[self.laws["parameter"] == POOLED].drop(columns="parameter"), self.failures]
        return "\n\n".join(t.to_string(index=False, na_rep="", float_format="{:.3g}".format) for t in tables if len(t))
