"""The exploration floor, and the importance weights that it keeps in check.

Draw an action a from p, see only its loss y, and *repair* that into the vector R(b) = 1{a = b} y / p(a). Its mean is
the whole loss vector, and its second moment is the sum of loss(a)^2 / p(a). Mixing p = (1 - gamma) q + gamma u keeps
every p(a) above the floor gamma min(u), and so keeps that finite.

Actions are the last axis. The leading axes are a batch, and broadcast.
"""

import numpy as np
from numpy.typing import ArrayLike

from logsum.core.arrays import Bools, Floats
from logsum.core.checks import finite_numbers, probabilities
from logsum.core.errors import InputError

__all__ = ["choose_gamma", "floor", "mix", "repair", "repair_tangent", "second_moment", "tangent_bound", "variance"]

_HALVINGS = 64
_TINY = np.finfo(float).tiny


def _agree(vectors: dict[str, Floats], **scalars: Floats) -> None:
    """`vectors` have an axis of actions, and `scalars` do not."""
    shapes = ", ".join(f"{name} {array.shape}" for name, array in (vectors | scalars).items())
    if len({array.shape[-1:] for array in vectors.values()}) > 1 or not all(map(np.ndim, vectors.values())):
        raise InputError(f"{' and '.join(vectors)} need one entry for each action on the last axis. Shapes: {shapes}.")
    try:
        np.broadcast_shapes(*(a.shape[:-1] for a in vectors.values()), *(a.shape for a in scalars.values()))
    except ValueError:
        raise InputError(f"the leading axes do not broadcast. Shapes: {shapes}.") from None


def _share(name: str, given: ArrayLike) -> Floats:
    share = finite_numbers(name, given)
    if (outside := (share < 0) | (share > 1)).any():
        raise InputError(f"{name} must be from 0 to 1, not {share[outside][0]:g}.")
    return share


def _explorer(u: ArrayLike | None, actions: int) -> Floats:
    if u is None:
        return np.full(actions, 1 / actions)
    if not (u := probabilities("u", u)).all():
        raise InputError("u must give every action a probability above 0, or there is no floor.")
    return u


def _mixed(q: Floats, gamma: Floats, u: Floats) -> Floats:
    return (1 - gamma[..., None]) * q + gamma[..., None] * u


def mix(q: ArrayLike, gamma: ArrayLike, u: ArrayLike | None = None) -> Floats:
    """(1 - gamma) q + gamma u, where u is uniform by default."""
    q, gamma = probabilities("q", q), _share("gamma", gamma)
    u = _explorer(u, q.shape[-1])
    _agree({"q": q, "u": u}, gamma=gamma)
    return _mixed(q, gamma, u)


def floor(gamma: ArrayLike, u: ArrayLike) -> Floats:
    """The least probability that `mix` can give: gamma min(u). For a uniform u, pass the number of actions."""
    gamma = _share("gamma", gamma)
    u = _explorer(None, int(u)) if isinstance(u, int | np.integer) and u > 0 else _explorer(u, 0)
    _agree({"u": u}, gamma=gamma)
    return gamma * u.min(axis=-1)


def _drawn(p: Floats, action: ArrayLike, vectors: dict[str, Floats], **scalars: Floats) -> tuple[Bools, Floats]:
    """Where the drawn action is, and its probability."""
    action, count = finite_numbers("action", action), p.shape[-1]
    _agree({"p": p} | vectors, action=action, **scalars)
    drawn = action[..., None] == np.arange(count)
    if (unknown := ~drawn.any(axis=-1)).any():
        raise InputError(f"action must be a whole number from 0 to {count - 1}, not {action[unknown][0]:g}.")
    if not (chance := np.where(drawn, p, 0).sum(axis=-1)).all():
        raise InputError("p gives the drawn action probability 0, so its loss cannot be repaired. Mix in a floor.")
    return drawn, chance


def repair(p: ArrayLike, action: ArrayLike, y: ArrayLike) -> Floats:
    """y / p(action) at the drawn action, and 0 elsewhere."""
    y = finite_numbers("y", y)
    drawn, chance = _drawn(probabilities("p", p), action, {}, y=y)
    return np.where(drawn, (y / chance)[..., None], 0.0)


def repair_tangent(p: ArrayLike, action: ArrayLike, y: ArrayLike, dp: ArrayLike, dy: ArrayLike) -> Floats:
    """The derivative of `repair` as p moves along dp and y along dy."""
    y, dp, dy = finite_numbers("y", y), finite_numbers("dp", dp), finite_numbers("dy", dy)
    drawn, chance = _drawn(probabilities("p", p), action, {"dp": dp}, y=y, dy=dy)
    change = np.where(drawn, dp, 0).sum(axis=-1)
    return np.where(drawn, ((dy - y * change / chance) / chance)[..., None], 0.0)


def tangent_bound(alpha: ArrayLike, dp: ArrayLike, dy: ArrayLike) -> Floats:
    """No entry of `repair_tangent` is larger in size, if p is at least alpha and y is from 0 to 1."""
    alpha, dp, dy = _share("alpha", alpha), finite_numbers("dp", dp), finite_numbers("dy", dy)
    _agree({"dp": dp}, alpha=alpha, dy=dy)
    return _over(np.abs(dy) + _over(np.abs(dp).max(axis=-1), alpha), alpha)


def _over(top: Floats, chance: Floats) -> Floats:
    """The limit as the chance falls to 0: infinite, unless there is nothing to divide."""
    with np.errstate(divide="ignore", over="ignore"):
        return top / np.where(top == 0, 1, chance)


def _with_loss(p: ArrayLike, loss: ArrayLike) -> tuple[Floats, Floats]:
    p, loss = probabilities("p", p), finite_numbers("loss", loss)
    _agree({"p": p, "loss": loss})
    return p, loss**2


def second_moment(p: ArrayLike, loss: ArrayLike) -> Floats:
    """The mean of the repaired vector's squared length. Infinite if p never draws an action that has a loss."""
    p, squares = _with_loss(p, loss)
    return _over(squares, p).sum(axis=-1)


def variance(p: ArrayLike, loss: ArrayLike) -> Floats:
    """Of each entry of the repaired vector."""
    p, squares = _with_loss(p, loss)
    return _over(squares * (1 - p), p)


def choose_gamma(q: ArrayLike, bound: ArrayLike, loss: ArrayLike | None = None, u: ArrayLike | None = None) -> Floats:
    """The least gamma at which the variances under mix(q, gamma, u) sum to `bound` or less.

    Without `loss`, the bound holds for all losses from 0 to 1.
    """
    q, bound = probabilities("q", q), finite_numbers("bound", bound)
    u = _explorer(u, q.shape[-1])
    loss = np.ones(q.shape[-1]) if loss is None else finite_numbers("loss", loss)
    _agree({"q": q, "u": u, "loss": loss}, bound=bound)

    def total(gamma: Floats) -> Floats:
        p = _mixed(q, gamma, u)
        return _over(loss**2 * (1 - p), p).sum(axis=-1)

    # The sum is convex in gamma, so "meets the bound, or has begun to rise" turns true once. Halving the logarithm
    # finds a tiny gamma to full precision too.
    high = np.ones((total(np.ones(())) + bound).shape)
    low, unmixed = _TINY * high, total(0 * high)
    for _ in range(_HALVINGS):
        middle = np.sqrt(low) * np.sqrt(high)
        p = _mixed(q, middle, u)
        enough = (total(middle) <= bound) | (_over(_over(loss**2 * (q - u), p), p).sum(axis=-1) > 0)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    gamma = np.where(unmixed <= bound, 0.0, high)
    if (missed := (least := total(gamma)) > bound * (1 + 1e-12)).any():
        wanted = np.broadcast_to(bound, missed.shape)[missed][0]
        raise InputError(f"no gamma brings the variance down to {wanted:g}. The least is {least[missed][0]:.6g}.")
    return gamma[()]
