"""This module applies the Bellman operator at the sampled states, with a hard maximum, a logsum or a given policy.

    q(a, s) = E[r(s, a) + discount * U(s')]
    u(s) = max_a q(a, s),  or  tau log sum_a exp(q(a, s) / tau),  or  sum_a pi(a, s) q(a, s)

U is the fitted value, tau the temperature and pi the policy. q and pi are [action, state], and u is [state]. The logsum
is that of Rust (1987).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.checks import probabilities
from logsum.core.errors import InputError
from logsum.fitted.model import Outcomes, StepModel, action_array
from logsum.fitted.space import Ahead, Space


def choice_shares(q: Floats, temperature: float) -> Floats:
    """Return the logit as [action, state]. At temperature 0, the first of the best actions gets all."""
    if not temperature:
        return (np.arange(len(q))[:, None] == q.argmax(axis=0)).astype(float)
    shares = np.exp((q - q.max(axis=0)) / temperature)
    return shares / shares.sum(axis=0)


def policy_shares(policy: Any, states: Floats, actions: list[Any]) -> Floats:
    """Call a policy, which returns actions or their probabilities, and return [action, state]."""
    if not callable(policy):
        raise InputError("policy must be a function from states to actions, or to their probabilities.")
    chosen, known, count = np.asarray(policy(states.copy())), action_array(actions), len(states)
    if chosen.shape == (count, *known.shape[1:]):
        matches = (chosen == known[:, None]).reshape(len(known), count, -1).all(axis=2)
        if (unknown := ~matches.any(axis=0)).any():
            raise InputError(f"the policy chose {chosen[unknown][0]}, which is none of the actions.")
        return choice_shares(matches, 0)
    if chosen.shape != (count, len(known)):
        wanted = f"({count},) for actions or ({count}, {len(known)}) for probabilities"
        raise InputError(f"the policy must return the shape {wanted}, not {chosen.shape}.")
    shares = probabilities("the policy's probabilities", chosen).T
    return shares / shares.sum(axis=0)


def refuse_stuck(states: Floats, rewards: Floats) -> None:
    if (stuck := rewards.max(axis=0) == -np.inf).any():
        raise InputError(
            f"every action has the reward -inf at the state {states[stuck][0].tolist()}, so it has no value. "
            "Leave it out, or end the episode there with a finite reward."
        )


@dataclass(frozen=True)
class BellmanOperator:
    space: Space
    model: StepModel
    discount: float
    temperature: float
    policy: Floats | None  # [action, state]
    outcomes: list[Outcomes] | None = None  # by action, where they are kept because the space keeps changing
    clipped: bool = False  # whether next values are held to the range of the backed-up ones

    def keeping_outcomes(self) -> "BellmanOperator":
        return replace(self, outcomes=list(self.model.outcomes(self.space.states)))

    @cached_property
    def ahead(self) -> Ahead:
        states = self.space.states
        ahead = self.space.ahead(self.outcomes or self.model.outcomes(states))
        refuse_stuck(states, ahead.rewards)
        if self.policy is None:
            return ahead
        if len(barred := np.argwhere((self.policy > 0) & (ahead.rewards == -np.inf))):
            action, state = self.model.actions[barred[0, 0]], states[barred[0, 1]].tolist()
            raise InputError(f"the policy takes action {action} at the state {state}, where its reward is -inf.")
        return ahead._replace(rewards=np.where(self.policy > 0, ahead.rewards, 0))

    @property
    def largest_reward(self) -> float:
        """Return the largest size of a state's best reward, plus the most that a logsum can add."""
        rewards = self.ahead.rewards if self.policy is not None else self.ahead.rewards.max(axis=0)
        return float(np.abs(rewards).max() + self.temperature * np.log(len(self.model.actions)))

    def action_values(self, targets: Floats) -> Floats:
        onward = self.ahead.expected(self.space.fit(targets)).reshape(self.ahead.rewards.shape)
        if self.clipped:
            onward = np.clip(onward, self._goes_on * targets.min(), self._goes_on * targets.max())
        return self.ahead.rewards + self.discount * onward

    @cached_property
    def _goes_on(self) -> Floats:
        """Return the probability that the episode continues, as [action, state]."""
        return np.array([each.chances.sum(axis=1) for each in self.outcomes or ()])

    def state_values(self, q: Floats) -> Floats:
        if self.policy is not None:
            return np.einsum("as,as->s", self.policy, q)
        best = q.max(axis=0)
        if not self.temperature:
            return best
        return best + self.temperature * np.log(np.exp((q - best) / self.temperature).sum(axis=0))

    def shares(self, q: Floats) -> Floats:
        return choice_shares(q, self.temperature) if self.policy is None else self.policy

    def __call__(self, targets: Floats) -> Floats:
        return self.state_values(self.action_values(targets))
