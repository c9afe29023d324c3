"""This module reads a results.json back, and checks it."""

from typing import Any

import numpy as np
import pandas as pd

from logsum.api.params import Params, setting_of
from logsum.core.errors import InputError
from logsum.core.identity import Identity, checked_form
from logsum.estimation.covariance import founded
from logsum.policy.nesting import Fitted
from logsum.policy.summaries import fit_facts


class Stored:
    def __init__(self, name: str, given: Params) -> None:
        self.name, self.results = name, given.results or {}
        try:
            results, matrices = self.results, self.results["covariance"]
            names = list(matrices["names"])
            self.covariances = {
                k: pd.DataFrame(np.array(matrices[k], float), names, names) for k in ("hessian", "robust")
            }
            self.parameters = pd.DataFrame.from_dict(results["parameters"], orient="index").astype({"value": float})
            plain, robust = (self.covariances[kind].to_numpy() for kind in ("hessian", "robust"))
            if "calibration" not in results:  # there, adjusted parameters follow the others, so the rank is lower
                robust = founded(robust, plain, self.parameters.loc[names, "at_bound"].to_numpy(bool))
            self.covariances["robust"] = pd.DataFrame(robust, names, names)
            self.facts = fit_facts(results)
            self.fitted = Fitted(
                name,
                results["method"],
                np.nan if results["log_likelihood"] is None else float(results["log_likelihood"]),
                self.parameters.loc[names, "value"],
                self.parameters.index[self.parameters["at_bound"]].tolist(),
                robust,
                setting_of(results) if "day" in results else results["markov"],
                _identity(results["identity"], len(names)) if "identity" in results else None,
                plain,
            )
        except (KeyError, TypeError, ValueError, AttributeError, IndexError):
            raise InputError(f"{name}: this is not a whole results.json, as `logsum estimate` writes it.") from None

    def leading_error(self, weighted: bool = False) -> str:
        """Name the leading standard error. Results that do not say go by their method, weights and clusters."""
        robust = weighted or self.results["method"] != "exact"
        named = self.results.get("leading_error", "robust_std_error" if robust else "std_error")
        return "robust_std_error" if named == "robust_std_error" else "std_error"

    def leading_covariance(self, weighted: bool) -> pd.DataFrame:
        return self.covariances["hessian" if self.leading_error(weighted) == "std_error" else "robust"]


def _identity(stored: dict[str, Any], free: int) -> Identity:
    sketch = np.array([row.split() for row in stored["sketch"]], float).reshape(-1, free + 1)
    form = None if stored.get("form") is None else checked_form(stored["form"])
    return Identity(stored["sample"], stored["choices"], stored["independent"], np.asarray_chkfinite(sketch), form)
