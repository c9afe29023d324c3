"""An exploration floor gives every action a least probability, which keeps importance weights bounded.

Draw an action a from p, see only its loss y, and repair that into the vector

    R(b) = 1{a = b} y / p(a)

whose mean is the whole loss vector (Horvitz and Thompson, 1952). Mixing p = (1 - gamma) q + gamma u keeps every p(a) at
or above the floor alpha = gamma min(u). That bounds the moments and the derivative of R, as each function below states.

Actions are the last axis of p, q, u, dp and loss. The leading axes are a batch, and broadcast.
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
    """Check that the shapes fit together. `vectors` have an axis of actions, and `scalars` do not."""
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
    """Mix a floor into a distribution: p = (1 - gamma) q + gamma u.

    Parameters
    ----------
    q : array (..., actions)
        The probabilities to protect.
    gamma : float or array (...)
        The share of u, from 0 to 1.
    u : array (..., actions), optional
        Probabilities that are all above 0. They are uniform by default.

    Returns
    -------
    array (..., actions)

    Examples
    --------
    >>> from logsum import importance
    >>> importance.mix([1, 0], 0.2)
    array([0.9, 0.1])
    """
    q, gamma = probabilities("q", q), _share("gamma", gamma)
    u = _explorer(u, q.shape[-1])
    _agree({"q": q, "u": u}, gamma=gamma)
    return _mixed(q, gamma, u)


def floor(gamma: ArrayLike, u: ArrayLike) -> Floats:
    """Return the least probability that `mix` can give: alpha = gamma min(u).

    Parameters
    ----------
    gamma : float or array (...)
        The share of u.
    u : array (..., actions) or int
        The probabilities that are mixed in, or the number of actions if they are uniform.

    Returns
    -------
    array (...)

    Examples
    --------
    >>> from logsum import importance
    >>> float(importance.floor(0.2, 4))
    0.05
    """
    gamma = _share("gamma", gamma)
    u = _explorer(None, int(u)) if isinstance(u, int | np.integer) and u > 0 else _explorer(u, 0)
    _agree({"u": u}, gamma=gamma)
    return gamma * u.min(axis=-1)


def _drawn(p: Floats, action: ArrayLike, vectors: dict[str, Floats], **scalars: Floats) -> tuple[Bools, Floats]:
    """Return a mask of the drawn action, and its probability."""
    action, count = finite_numbers("action", action), p.shape[-1]
    _agree({"p": p} | vectors, action=action, **scalars)
    drawn = action[..., None] == np.arange(count)
    if (unknown := ~drawn.any(axis=-1)).any():
        raise InputError(f"action must be a whole number from 0 to {count - 1}, not {action[unknown][0]:g}.")
    if not (chance := np.where(drawn, p, 0).sum(axis=-1)).all():
        raise InputError("p gives the drawn action probability 0, so its loss cannot be repaired. Mix in a floor.")
    return drawn, chance


def repair(p: ArrayLike, action: ArrayLike, y: ArrayLike) -> Floats:
    """Estimate every action's loss from one: R(b) = 1{a = b} y / p(a).

    Parameters
    ----------
    p : array (..., actions)
        The probabilities with which actions are drawn.
    action : int or array (...)
        The action that was drawn.
    y : float or array (...)
        Its loss.

    Returns
    -------
    array (..., actions)

    Examples
    --------
    >>> from logsum import importance
    >>> importance.repair([0.75, 0.25], 1, 0.5)
    array([0., 2.])
    """
    y = finite_numbers("y", y)
    drawn, chance = _drawn(probabilities("p", p), action, {}, y=y)
    return np.where(drawn, (y / chance)[..., None], 0.0)


def repair_tangent(p: ArrayLike, action: ArrayLike, y: ArrayLike, dp: ArrayLike, dy: ArrayLike) -> Floats:
    """Differentiate `repair` as p moves along dp and y along dy.

        dR(b) = 1{a = b} (dy / p(a) - y dp(a) / p(a)^2)

    Parameters
    ----------
    p : array (..., actions)
        The probabilities with which actions are drawn.
    action : int or array (...)
        The action that was drawn.
    y : float or array (...)
        Its loss.
    dp : array (..., actions)
        The change in p.
    dy : float or array (...)
        The change in y.

    Returns
    -------
    array (..., actions)

    Examples
    --------
    >>> from logsum import importance
    >>> importance.repair_tangent([0.5, 0.5], 0, 1, dp=[-0.1, 0.1], dy=1)
    array([2.4, 0. ])
    """
    y, dp, dy = finite_numbers("y", y), finite_numbers("dp", dp), finite_numbers("dy", dy)
    drawn, chance = _drawn(probabilities("p", p), action, {"dp": dp}, y=y, dy=dy)
    change = np.where(drawn, dp, 0).sum(axis=-1)
    return np.where(drawn, ((dy - y * change / chance) / chance)[..., None], 0.0)


def tangent_bound(alpha: ArrayLike, dp: ArrayLike, dy: ArrayLike) -> Floats:
    """Bound the size of every entry of `repair_tangent`, where p >= alpha and 0 <= y <= 1.

    ``|dR(b)| <= |dy| / alpha + max|dp| / alpha^2``

    This is the triangle inequality on the two terms of dR. It is reached at p(a) = alpha and y = 1.

    Parameters
    ----------
    alpha : float or array (...)
        The floor under p.
    dp : array (..., actions)
        The change in p.
    dy : float or array (...)
        The change in y.

    Returns
    -------
    array (...)

    Examples
    --------
    >>> from logsum import importance
    >>> float(importance.tangent_bound(0.5, dp=[-0.1, 0.1], dy=1))
    2.4
    """
    alpha, dp, dy = _share("alpha", alpha), finite_numbers("dp", dp), finite_numbers("dy", dy)
    _agree({"dp": dp}, alpha=alpha, dy=dy)
    return _over(np.abs(dy) + _over(np.abs(dp).max(axis=-1), alpha), alpha)


def _over(top: Floats, chance: Floats) -> Floats:
    """Divide by a chance. At a chance of 0 the result is infinite, unless there is nothing to divide."""
    with np.errstate(divide="ignore", over="ignore"):
        return top / np.where(top == 0, 1, chance)


def _with_loss(p: ArrayLike, loss: ArrayLike) -> tuple[Floats, Floats]:
    p, loss = probabilities("p", p), finite_numbers("loss", loss)
    _agree({"p": p, "loss": loss})
    return p, loss**2


def second_moment(p: ArrayLike, loss: ArrayLike) -> Floats:
    """Return the mean squared length of the repaired vector, for K actions.

        E|R|^2 = sum_a loss(a)^2 / p(a) <= K / alpha

    The bound holds where p >= alpha and 0 <= loss <= 1. The moment is infinite if p never draws an action with a loss.

    Parameters
    ----------
    p : array (..., actions)
        The probabilities with which actions are drawn.
    loss : array (..., actions)
        Every action's loss.

    Returns
    -------
    array (...)

    Examples
    --------
    >>> from logsum import importance
    >>> float(importance.second_moment([0.5, 0.5], [1, 1]))
    4.0
    """
    p, squares = _with_loss(p, loss)
    return _over(squares, p).sum(axis=-1)


def variance(p: ArrayLike, loss: ArrayLike) -> Floats:
    """Return the variance of each entry of the repaired vector.

        Var R(b) = loss(b)^2 (1 / p(b) - 1) <= 1 / alpha - 1

    The bound holds where p >= alpha and 0 <= loss <= 1.

    Parameters
    ----------
    p : array (..., actions)
        The probabilities with which actions are drawn.
    loss : array (..., actions)
        Every action's loss.

    Returns
    -------
    array (..., actions)

    Examples
    --------
    >>> from logsum import importance
    >>> importance.variance([0.75, 0.25], [0, 1])
    array([0., 3.])
    """
    p, squares = _with_loss(p, loss)
    return _over(squares * (1 - p), p)


def choose_gamma(q: ArrayLike, bound: ArrayLike, loss: ArrayLike | None = None, u: ArrayLike | None = None) -> Floats:
    """Find the least gamma at which the variances under `mix(q, gamma, u)` sum to `bound` or less.

    Parameters
    ----------
    q, u : array (..., actions)
        As for `mix`.
    bound : float or array (...)
        The most total variance. One that no gamma meets is an `InputError`.
    loss : array (..., actions), optional
        Without it, the bound holds for all losses from 0 to 1.

    Returns
    -------
    float or array (...)

    Examples
    --------
    >>> from logsum import importance
    >>> round(float(importance.choose_gamma([1, 0], 9, loss=[0, 1])), 6)
    0.2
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
