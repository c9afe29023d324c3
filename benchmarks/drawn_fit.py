"""The fit on drawn plans by itself: 3,000 persons, 101 alternatives and 20 parameters."""

import json
from pathlib import Path

import numpy as np
from measure import call, python

from logsum.core.parameters import Parameter, Parameters
from logsum.core.sampling import Drawn
from logsum.estimation.drawn import DrawnLikelihood
from logsum.estimation.fit import maximise
from logsum.run.threads import using_threads


def measure(scratch, peers):
    """Our seconds, and a note on each peer."""
    rng, size = np.random.default_rng(1), 20
    features = rng.normal(size=(3000, 101, size + 1))
    chosen = (features @ np.append(np.linspace(-0.5, 0.5, size), 1) + rng.gumbel(size=(3000, 101))).argmax(axis=1)
    features[np.arange(3000), chosen], features[:, -1] = features[:, -1].copy(), features[np.arange(3000), chosen]
    drawn = Drawn(features[:, :-1], np.zeros((3000, 100)), np.zeros(3000), features[:, -1])
    parameters = Parameters({f"b{i}": Parameter(f"b{i}") for i in range(size)}, {})

    def fit():
        with using_threads(None):
            objective = DrawnLikelihood(
                drawn, "sa", np.ones(3000), None, np.zeros(size), parameters.bounds, np.ones(size), np.eye(size)
            )
            return maximise(objective, parameters).theta

    (seconds, _), notes = call(fit), []
    if peers:
        np.savez(scratch / "arrays.npz", features=features[..., :-1], offsets=features[..., -1])
        printed = python(Path(__file__).with_name("peer_logit.py"), scratch / "arrays.npz", executable=peers)
        for name, peer in json.loads(printed.splitlines()[-1]).items():
            gap, ratio = np.abs(fit() - peer["estimates"]).max(), peer["seconds"] / seconds
            notes.append(f"{name}: {peer['seconds']:.2f} s, {ratio:.1f} times ours; estimates within {gap:.0e}")
    return seconds, notes
