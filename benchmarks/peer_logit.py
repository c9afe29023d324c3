"""Fit saved arrays with xlogit and larch, standard errors included. Needs a Python that has both."""

import json
import statistics
import sys
import timeit

import larch
import numpy as np
import pandas as pd
from xlogit import MultinomialLogit

saved = np.load(sys.argv[1])
features, offsets = saved["features"], saved["offsets"]  # the last alternative is the chosen one
persons, alternatives, size = features.shape
names = [f"x{i:02}" for i in range(size)]
index = pd.MultiIndex.from_product([range(1, persons + 1), range(1, alternatives + 1)], names=["person", "plan"])
frame = pd.DataFrame(features.reshape(-1, size), index, names)
frame = frame.assign(offset=offsets.ravel(), chosen=(index.get_level_values("plan") == alternatives).astype(int))
dataset = larch.Dataset.construct.from_idca(frame, crack=False)


def by_xlogit():
    model, (ids, plans) = MultinomialLogit(), (index.get_level_values(level).to_numpy() for level in range(2))
    model.fit(features.reshape(-1, size), frame["chosen"], names, plans, ids, addit=frame["offset"], verbose=0)
    return model.coeff_


def by_larch():
    model = larch.Model(dataset, compute_engine="numba")
    model.utility_ca = sum((larch.PX(name) for name in names), larch.PX("offset"))
    model.choice_ca_var = "chosen"
    model.lock_value("offset", 1)
    model.maximize_loglike(quiet=True, stderr=True)
    return model.pf.loc[names, "value"].to_numpy()


results = {}
for name, fit in (("xlogit", by_xlogit), ("larch", by_larch)):
    estimates = fit().tolist()  # also compiles
    results[name] = {"seconds": statistics.median(timeit.repeat(fit, number=1, repeat=3)), "estimates": estimates}
print(json.dumps(results))
