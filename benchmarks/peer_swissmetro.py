"""Time a peer on Swissmetro, warm.    peer_swissmetro.py xlogit|larch|biogeme logit|nested|random|panel FOLDER [DRAWS]

It runs in the peer's own environment, and prints JSON. FOLDER holds choices.csv, tasks.csv and respondents.csv. The
clock covers the fit and its standard errors, on data that are already in the peer's layout. DRAWS is the number of
Halton draws for the two mixed logits.
"""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd

ACTIONS = ["train", "swissmetro", "car"]


def long_table(folder):
    choices, tasks = (pd.read_csv(folder / f"{name}.csv") for name in ("choices", "tasks"))
    every = pd.MultiIndex.from_product([tasks["state"], ACTIONS], names=["state", "action"])
    rows = choices.assign(available=1).set_index(["state", "action"]).reindex(every, fill_value=0).reset_index()
    rows["chosen"] = (rows["action"] == rows["state"].map(tasks.set_index("state")["action"])).astype(int)
    rows["person"] = rows["state"].map(pd.read_csv(folder / "respondents.csv").set_index("state")["person"])
    return rows.assign(**{f"asc_{action}": (rows["action"] == action).astype(int) for action in ("train", "car")})


def wide_table(rows):
    wide = rows.pivot_table(["time", "cost", "available"], "state", "action")
    wide.columns = [f"{column}_{action}" for column, action in wide.columns]
    return wide.assign(choice=rows[rows["chosen"] == 1].set_index("state")["action"].map(ACTIONS.index) + 1)


def with_xlogit(rows, name, draws):
    from xlogit import MixedLogit, MultinomialLogit

    def fit_mixed():
        model, names = MixedLogit(), ["asc_train", "asc_car", "time", "cost"]
        options = {"panels": rows["person"] if name == "panel" else None, "n_draws": draws, "optim_method": "L-BFGS-B"}
        data = rows[names], rows["chosen"], names, rows["action"], rows["state"]
        model.fit(*data, {"time": "n"}, avail=rows["available"], verbose=0, **options)
        return model.loglikelihood

    def fit():
        model, names = MultinomialLogit(), ["asc_train", "asc_car", "time", "cost"]
        model.fit(rows[names], rows["chosen"], names, rows["action"], rows["state"], avail=rows["available"], verbose=0)
        return model.loglikelihood

    return fit_mixed if draws else fit


def with_larch(rows, name, draws):
    import larch
    from larch import P, X

    nested = name == "nested"
    data = larch.Dataset.construct.from_idco(wide_table(rows), alts=dict(enumerate(ACTIONS, 1)))
    model = larch.Model(data, compute_engine="numba")
    model.choice_co_code = "choice"
    model.availability_co_vars = {code: f"available_{action}" for code, action in enumerate(ACTIONS, 1)}
    for code, action in enumerate(ACTIONS, 1):
        utility = P.time * X(f"time_{action}") + P.cost * X(f"cost_{action}")
        model.utility_co[code] = utility if action == "swissmetro" else utility + P(f"asc_{action}")
    if nested:
        model.graph.new_node(parameter="scale", children=[1, 3], name="existing")

    def fit():
        model.pvals = "null"
        found = model.maximize_loglike(quiet=True, **{"method": "slsqp" if nested else "bhhh"})
        model.calculate_parameter_covariance()
        return found.loglike

    return fit


def with_biogeme(rows, model_name, draws):
    from biogeme import models
    from biogeme.biogeme import BIOGEME
    from biogeme.database import Database
    from biogeme.expressions import Beta, Draws, MonteCarlo, PanelLikelihoodTrajectory, Variable, log
    from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit

    wide = wide_table(rows).assign(person=rows.groupby("state")["person"].first())
    data, betas = Database("swissmetro", wide.astype(float)), {}
    for name in ("time", "cost", "train", "swissmetro", "car"):
        betas[name] = Beta(name, 0, None, None, int(name == "swissmetro"))
    if draws:
        betas["time"] += Beta("spread", 1, None, None, 0) * Draws("z", "NORMAL_HALTON2")
    utilities, available = {}, {}
    for code, action in enumerate(ACTIONS, 1):
        utilities[code] = betas[action] + sum(betas[name] * Variable(f"{name}_{action}") for name in ("time", "cost"))
        available[code] = Variable(f"available_{action}")
    logs = models.loglogit(utilities, available, Variable("choice"))
    if draws:
        chance = models.logit(utilities, available, Variable("choice"))
        if model_name == "panel":
            data.panel("person")
            chance = PanelLikelihoodTrajectory(chance)
        logs = log(MonteCarlo(chance))
    if model_name == "nested":
        nests = NestsForNestedLogit([1, 2, 3], (OneNestForNestedLogit(Beta("mu", 1, 1, 10, 0), [1, 3], "existing"),))
        logs = models.lognested(utilities, available, nests, Variable("choice"))
    os.chdir(tempfile.mkdtemp())  # it writes files where it runs
    options = {"number_of_draws": draws} if draws else {}
    build = partial(BIOGEME, data, logs, generate_html=False, generate_yaml=False, save_iterations=False, **options)
    if draws:  # such a model can be estimated only once
        return lambda: build().estimate().final_log_likelihood
    model = build()
    return lambda: model.estimate().final_log_likelihood


if __name__ == "__main__":
    peer, name, folder, draws = [*sys.argv[1:], 0][:4]
    fit, walls, cpus = globals()[f"with_{peer}"](long_table(Path(folder)), name, int(draws)), [], []
    for _ in range(2 if draws else 6):
        wall, cpu, value = time.perf_counter(), time.process_time(), fit()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    print(json.dumps({"seconds": median(walls[1:]), "cpu": median(cpus[1:]), "log_likelihood": float(value)}))
