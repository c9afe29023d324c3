"""Fitted values beside scikit-learn and MushroomRL, and the fitted proposal beside the adaptive one."""

import argparse
import json
import tempfile
import time
from functools import partial
from pathlib import Path

import fitted_car as car
import numpy as np
import pandas as pd
from measure import call, command, python, yardstick
from scipy.interpolate import RegularGridInterpolator
from sklearn.neighbors import KNeighborsRegressor, RadiusNeighborsRegressor

import logsum
from logsum.api.loading import read_model
from logsum.fitted import Grid, Gym, Kernel, Neighbours, Neural, fit_values, learn_step

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help="of: neighbours, kernel, grid, mushroom, gymnasium, neural, city, metro")
parser.add_argument("--peers", help="a Python that has mushroom-rl")
ARGS = parser.parse_args()
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
STATES = np.random.default_rng(0).uniform(car.LOW, car.HIGH, (100_000, 2))
SPREAD, BANDWIDTH, DISCOUNT = STATES.std(axis=0), 0.01, 0.99
AXES = [np.linspace(low, high, 317) for low, high in zip(car.LOW, car.HIGH, strict=True)]
TIMED_ROUNDS = 5


def regressor(model):
    return lambda states, targets, after: model.fit(states / SPREAD, targets).predict(after / SPREAD)


def interpolator(states, targets, after):
    return RegularGridInterpolator(AXES, targets.reshape(317, 317))(after)


def beside_a_loop(approximator, refit):
    """The loop is timed for a few rounds, and charged for those that plain iteration needs to get within 0.01%."""
    solve = partial(fit_values, car.step, 3, STATES, approximator, discount=DISCOUNT)
    ours, fit = call(solve, 3)[0], solve()
    rounds = int(np.argmax(solve(horizon=600).residuals < 1e-4 * (1 - DISCOUNT) * np.abs(fit.value(STATES)).max()))
    after, rewards, done = map(np.concatenate, zip(*(car.step(fit.states, a) for a in range(3)), strict=True))
    targets, begun = np.zeros(len(fit.states)), time.perf_counter()
    for _ in range(TIMED_ROUNDS):
        targets = (rewards + DISCOUNT * ~done * refit(fit.states, targets, after)).reshape(3, -1).max(axis=0)
    theirs = (time.perf_counter() - begun) / TIMED_ROUNDS * rounds
    gap = np.abs(refit(fit.states, targets, STATES[:5000]) - solve(horizon=TIMED_ROUNDS).value(STATES[:5000])).mean()
    return (
        f"{ours:.2f} s, {fit.status}, return {car.mean_return(fit.policy):.1f}; the loop {theirs:.1f} s for {rounds} "
        f"rounds, {theirs / ours:.0f} times ours (target: 10); mean gap after {TIMED_ROUNDS} rounds {gap:.1g}"
    )


def mushroom():
    """Both see the same 100,000 logged rows, and no simulator."""
    if not ARGS.peers:
        return "skipped: --peers was not given"
    actions = np.random.default_rng(1).integers(3, size=len(STATES))
    after, rewards, done = car.step(STATES, actions)
    np.savez(WORK / "rows.npz", states=STATES, actions=actions, rewards=rewards, after=after, done=done)

    def solve():
        learnt = learn_step(STATES, actions, rewards, after, done)
        return fit_values(learnt, learnt.actions, STATES, Neighbours(5), discount=DISCOUNT)

    ours, quality = call(solve, 1)[0], car.mean_return(solve().policy)
    printed = python(Path(__file__).with_name("fitted_peer.py"), WORK / "rows.npz", -105, executable=ARGS.peers)
    peer = json.loads(printed.splitlines()[-1])
    return (
        f"{ours:.2f} s, return {quality:.1f}; MushroomRL {peer['seconds']:.1f} s for {peer['rounds']} rounds, return "
        f"{peer['return']:.1f}, {peer['seconds'] / ours:.0f} times ours (target: 2)"
    )


def gymnasium():
    notes = []
    for name, nodes in (("MountainCar-v0", 100), ("CartPole-v1", 12)):
        task = Gym(name)
        solve = partial(fit_values, task.step, task.actions, task.sample(1), Grid(task.axes(nodes)), discount=DISCOUNT)
        totals = task.play(solve().policy, 100)
        notes.append(f"{name}: {call(solve, 3)[0]:.2f} s, mean {totals.mean():.1f}, least {totals.min():.0f}")
    return "; ".join(notes)


def neural():
    notes = []
    for name in ("MountainCar-v0", "CartPole-v1"):
        task, seconds, means = Gym(name), [], []
        for seed in range(3):
            states, begun = task.sample(5000, seed), time.perf_counter()
            fit = fit_values(task.step, task.actions, states, Neural(), discount=DISCOUNT, seed=seed)
            seconds.append(time.perf_counter() - begun)
            means.append(f"{task.play(fit.policy, 100).mean():.1f}")
        notes.append(f"{name}: {min(seconds):.2f} s, mean returns over three seeds {', '.join(means)}")
    return "; ".join(notes)


def proposals(name):
    """`sa` with K = 50, from all zeros, through the command."""
    model = logsum.example(name, WORK / name)
    if name == "metro":  # nobody in its diaries is out at 11:00 but to work, so these two rates have no finite maximum
        for curve in ("shop_rate = { ", "leisure_rate = { "):
            model.write_text(model.read_text().replace(curve, curve + 'fixed = ["11:00"], '))
    parameters = read_model(model, None).spec.parameters
    truth, errors, notes = pd.Series(parameters.theta, parameters.names), {}, []
    (WORK / "zeros.json").write_text((0 * truth).to_json())
    for proposal in ("fitted", "adaptive"):
        logsum.estimate(logsum.example("smallnet", WORK / "small"), method="sa", proposal=proposal)  # compiles
        options = ["--params", WORK / "zeros.json", "--method", "sa", "--proposal", proposal, "--out", WORK / "out"]
        seconds, memory = command("estimate", model, *options)
        results = json.loads((WORK / "out/results.json").read_text())
        found = pd.DataFrame(results["parameters"]).loc[["value", "robust_std_error"], truth.index].astype(float)
        errors[proposal], drawn = found.loc["robust_std_error"], results["sampling"]
        gap = found.loc["value"] - truth
        wald = gap @ np.linalg.solve(np.array(results["covariance"]["hessian"]), gap)
        z = gap / np.sqrt(np.diagonal(results["covariance"]["hessian"]))
        notes.append(
            f"{proposal}: {seconds / Y:.1f} Y, {memory:.2f} GB, {drawn['rounds']} rounds, effective sample size "
            f"{drawn['effective_sample_size']:.1f}; z-scores: mean {z.mean():.2f}, SD {z.std():.2f}, largest "
            f"{z.abs().max():.2f}; Wald {wald:.1f} on {len(z)} degrees of freedom"
        )
    ratios = errors["fitted"] / errors["adaptive"]
    notes.append(f"ratio of standard errors: median {ratios.median():.3f}, largest {ratios.max():.3f}")
    return "\n  ".join(["(targets on metro: 300 Y, 4 GB, ratio 1.25)", *notes])


def gaussian(distances):
    return np.fromiter((np.exp(-0.5 * (each / BANDWIDTH) ** 2) for each in distances), object)


ROWS = {
    "neighbours": lambda: beside_a_loop(Neighbours(5), regressor(KNeighborsRegressor(5, n_jobs=-1))),
    "kernel": lambda: beside_a_loop(
        Kernel(BANDWIDTH), regressor(RadiusNeighborsRegressor(3.5 * BANDWIDTH, weights=gaussian, n_jobs=-1))
    ),
    "grid": lambda: beside_a_loop(Grid(AXES), interpolator),
    "mushroom": mushroom,
    "gymnasium": gymnasium,
    "neural": neural,
    "city": partial(proposals, "city"),
    "metro": partial(proposals, "metro"),
}
Y = yardstick()
print(f"Y = {Y:.3f} s")
for word, measure in ROWS.items():
    if word in (ARGS.only or ROWS):
        print(f"{word}: {measure()}", flush=True)
