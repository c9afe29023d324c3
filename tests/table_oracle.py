"""Seeded table models that use every key, and their solution by plain value iteration on dicts."""

import math
import random
from dataclasses import dataclass

import pandas as pd

ENDS = [5, 6]
PERSONS = {"p": 1.0, "q": 2.0, "r": 1.0}  # their incomes
TRUTH = {"b": -1.0, "c": 0.3, "power": 0.7, "last": 0.4, "patience": 0.5, "spread": 0.2, "within": 0.6}
FORMULAS = {
    "utility": "b * choice.x ** power / sqrt(person.income)"
    " + c * choice.y * (state.z + (0 if missing(goal) else goal.z))",
    "available": "action != 'c' or state.z < 0.5 * person.income",
    "discount": "0.8 / (1 + exp(-patience * person.income))",
    "terminal": "last * last * state.z * person.income",
    "scale": "exp(spread * state.z - (0 if missing(goal) else 0.3 * goal.z))",
}


def soft(scale, values):
    best = max(values, default=-math.inf)
    return best + scale * math.log(sum(math.exp((v - best) / scale) for v in values)) if best > -math.inf else best


@dataclass
class Case:
    """`shape` may say certain, acyclic, static and exits. `keys` are among FORMULAS, "nests" and "horizon"."""

    seed: int
    shape: str
    keys: set

    def __post_init__(self):
        rng, self.choices = random.Random(self.seed), {}
        self.z, self.horizon = [rng.random() for _ in range(7)], 3 if "horizon" in self.keys else None
        for state in range(5):
            for action in rng.sample("abcd", rng.randint(3, 4)):
                onward = ENDS if "static" in self.shape else range((state + 1) * ("acyclic" in self.shape), 7)
                count = (
                    0
                    if "exits" in self.shape and rng.random() < 0.2
                    else rng.choice([1, 2 - ("certain" in self.shape)])
                )
                moves = dict(zip(rng.sample(onward, count), [[], [1], [0.3, 0.7]][count], strict=True))
                self.choices[state, action] = rng.uniform(4, 7), rng.gauss(0, 1), moves

    @property
    def model(self):
        markov = {key: FORMULAS[key] for key in self.keys & FORMULAS.keys()} | {"ends": ENDS}
        markov.setdefault("utility", "b * choice.x + c * choice.y")
        if self.horizon:
            markov |= {"horizon": 3, "utility": markov["utility"] + " + c * period * (action == 'a')"}
        nests = {"pair": {"actions": ["a", "c"], "scale": "within"}} if "nests" in self.keys else {}
        used = {name: value for name, value in TRUTH.items() if any(name in str(v) for v in (*markov.values(), nests))}
        return {"markov": markov, "nests": nests, "parameters": used, "data": {"on_infeasible": "drop"}}

    @property
    def tables(self):
        moves = [(*key, to, p) for key, (_, _, onward) in self.choices.items() for to, p in onward.items()]
        moves += [(*moves[0][:2], end, 0) for end in ENDS]
        choices = [(*key, x, y) for key, (x, y, _) in self.choices.items()]
        return {
            "choices": pd.DataFrame(choices, columns=["state", "action", "x", "y"]),
            "transitions": pd.DataFrame(moves, columns=["state", "action", "next", "probability"]),
            "states": pd.DataFrame({"state": range(7), "z": self.z}),
        }

    def solve(self, p, income, goal):
        """For each period, V by state, and Q and the probability by choice."""
        keys, z, far = self.keys, self.z, 0 if goal is None else self.z[goal]
        discount = 0.8 / (1 + math.exp(-p["patience"] * income)) if "discount" in keys else 1
        terminal = [p["last"] ** 2 * own * income if "terminal" in keys else 0 for own in z]
        fixed = {end: terminal[end] if goal is None else -math.inf for end in ENDS}
        fixed |= {} if goal is None else {goal: terminal[goal]}

        def q_value(state, action, period, values):
            x, y, moves = self.choices[state, action]
            if "available" in keys and action == "c" and not z[state] < 0.5 * income:
                return -math.inf
            utility = p["b"] * x + p["c"] * y
            if "utility" in keys:
                utility = p["b"] * x ** p["power"] / math.sqrt(income) + p["c"] * y * (z[state] + far)
            ahead = sum(chance * values[to] for to, chance in moves.items())
            return utility + p["c"] * period * (action == "a") + discount * ahead

        def backup(period, values):
            new, q, shares = dict(fixed), {}, {}
            for state in set(range(5)) - fixed.keys():
                own = {a: q_value(s, a, period, values) for s, a in self.choices if s == state}
                scale = math.exp(p["spread"] * z[state] - 0.3 * far) if "scale" in keys else 1
                nested = {a: v for a, v in own.items() if a in "ac" and "nests" in keys}
                inner = soft(within := scale * p.get("within", 1), nested.values())
                new[state] = soft(scale, [inner, *(v for a, v in own.items() if a not in nested)])
                for action, value in own.items():
                    log = (value - inner) / within + (inner - new[state]) / scale if action in nested else None
                    log = (value - new[state]) / scale if log is None else log
                    q[state, action], shares[state, action] = value, math.exp(log) if value > -math.inf else 0
            return new, q, shares

        values, periods = dict(enumerate(terminal)) | fixed, []
        for period in reversed(range(self.horizon or 0)):
            periods.insert(0, backup(period, values))
            values = periods[0][0]
        for _ in range(0 if self.horizon else 2000):
            periods, last = [backup(0, values)], values
            # Going round for ever only falls towards -inf.
            values = {state: value if value > -80 else -math.inf for state, value in periods[0][0].items()}
            if all(values[s] == last[s] or abs(values[s] - last[s]) < 1e-14 for s in values):
                break
        return periods
