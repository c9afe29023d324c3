"""This module holds a fitted value function with its policy and its history, and saves and loads it."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from logsum.core.arrays import Array, Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.fitted.backup import choice_shares, refuse_stuck
from logsum.fitted.iteration import CONVERGED, DIVERGED, Rounds
from logsum.fitted.local import Grid, Kernel, Neighbours
from logsum.fitted.model import Step, StepModel, action_array, as_actions, as_states
from logsum.fitted.neural import Neural
from logsum.fitted.regression import Linear, Polynomial, as_approximator
from logsum.fitted.space import Approximator, Space
from logsum.io.output import write_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMAT = 1
_KINDS = {kind.__name__: kind for kind in (Grid, Kernel, Linear, Neighbours, Neural, Polynomial)}


class FittedValues:
    """This is a fitted value function, as `fit_values` and `load` return it.

    Attributes
    ----------
    status : str
        "converged", "diverged", "cycling", "out of iterations" or "too few draws".
    residuals : array
        The largest change in a value, in each round.
    draws : int
        The number of calls of `step` that stood in for each expectation.

    Examples
    --------
    >>> from logsum.fitted import Grid, fit_values
    >>> def sell_or_wait(prices, action, rng):
    ...     return prices, prices * (action == "sell"), action == "sell"
    >>> fit = fit_values(sell_or_wait, ["wait", "sell"], [1, 2], Grid([2]), discount=0.5)
    >>> fit.value([2]), fit.action_values([2]), fit.policy([2]).tolist()
    (array([2.]), array([[1., 2.]]), ['sell'])
    """

    def __init__(
        self,
        model: StepModel,
        approximator: Approximator,
        solution: Rounds,
        discount: float,
        temperature: float,
        draws_error: float | Callable[[], float] | None,
    ) -> None:
        self._model, self._approximator, self._periods = model, approximator, solution.periods
        self._fits: dict[int, Any] = {}
        self._actions, self._bound, self._draws_error = action_array(model.actions), solution.error_bound, draws_error
        self.actions, self.draws, self.discount, self.temperature = model.actions, model.draws, discount, temperature
        self.residuals, self.status = np.array(solution.residuals, float), solution.status
        self.states, self.horizon = self._periods[0][0].states, len(self._periods) - 1 or None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_draws_error": self.draws_error}  # the function that measures it cannot be copied

    @property
    def draws_error(self) -> float | None:
        """Return the largest change in a value that other draws made. It is 0 if `step` is not random.

        Where `draws` was given, the first look at it fits again. It is None for a file that did not record it.
        """
        if callable(self._draws_error):
            self._draws_error = self._draws_error()
        return self._draws_error

    @property
    def error_bound(self) -> float | None:
        """Bound a local approximator's distance to its fixed point, and add `draws_error`."""
        return None if self._bound is None else self._bound + (self.draws_error or 0.0)

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED

    @property
    def diverged(self) -> bool:
        return self.status == DIVERGED

    @property
    def iterations(self) -> int:
        return len(self.residuals)

    def __repr__(self) -> str:
        bound = "" if self.error_bound is None else f", error bound {self.error_bound:.2g}"
        if self.draws_error:
            bound += f", {self.draws:,} draws with an error of about {self.draws_error:.2g}"
        return f"<FittedValues at {len(self.states):,} states: {self.status} after {self.iterations:,} rounds{bound}>"

    def _function(self, period: int, ahead: int = 0) -> tuple[Space, Any]:
        index = whole_number("period", period, 0) + ahead if self.horizon else 0
        if index >= len(self._periods):
            raise InputError(f"period must be from 0 to {len(self._periods) - 1 - ahead}, not {period}.")
        space, targets = self._periods[index]
        if index not in self._fits:
            self._fits[index] = space.fit(targets)
        return space, self._fits[index]

    def value(self, states: ArrayLike, period: int = 0) -> Floats:
        """Return the fitted value of each state.

        Parameters
        ----------
        states : array (n, d)
            With one column, a flat list will do.
        period : int
            With a horizon, the period, counted from 0.

        Returns
        -------
        array (n,)
        """
        space, fit = self._function(period)
        return space.values(fit, as_states(states, self.states.shape[1]))

    def action_values(self, states: ArrayLike, period: int = 0, draws: int | None = None) -> Floats:
        """Return each action's value, by looking one step ahead.

        Parameters
        ----------
        states : array (n, d)
            With one column, a flat list will do.
        period : int
            With a horizon, the period, counted from 0.
        draws : int, optional
            The calls of `step` for each expectation. By default, the fit's own number.

        Returns
        -------
        array (n, actions)
        """
        (space, fit), states = self._function(period, 1), as_states(states, self.states.shape[1])
        model = self._model if draws is None else replace(self._model, draws=whole_number("draws", draws))
        q = np.array([r + self.discount * (p @ space.values(fit, after)) for r, after, p in model.outcomes(states)])
        refuse_stuck(states, q)
        return q.T

    def policy(self, states: ArrayLike, period: int = 0, draws: int | None = None) -> Array:
        """Return the best action at each state.

        Parameters
        ----------
        states : array (n, d)
            With one column, a flat list will do.
        period : int
            With a horizon, the period, counted from 0.
        draws : int, optional
            The calls of `step` for each expectation. By default, the fit's own number.

        Returns
        -------
        array (n,)
        """
        return self._actions[self.action_values(states, period, draws).argmax(axis=1)]

    def probabilities(self, states: ArrayLike, period: int = 0, draws: int | None = None) -> Floats:
        """Return the logit probabilities at the fit's temperature.

        Parameters
        ----------
        states : array (n, d)
            With one column, a flat list will do.
        period : int
            With a horizon, the period, counted from 0.
        draws : int, optional
            The calls of `step` for each expectation. By default, the fit's own number.

        Returns
        -------
        array (n, actions)
        """
        return choice_shares(self.action_values(states, period, draws).T, self.temperature).T

    def plot(self) -> "Figure":
        """Draw the residuals, round by round."""
        from matplotlib.figure import Figure

        figure = Figure((6.4, 3.6), layout="constrained")
        axes = figure.subplots()
        axes.plot(np.arange(self.iterations) + 1, self.residuals, marker="." if self.iterations < 50 else "")
        if self.residuals.any():
            axes.set_yscale("log", nonpositive="mask")
        axes.set(xlabel="round", ylabel="largest change in value")
        axes.set_title(f"{self.status.capitalize()} after {self.iterations:,} rounds")
        axes.grid(alpha=0.3)
        return figure

    def save(self, path: str | PathLike[str]) -> None:
        """Write one NumPy archive. It holds numbers and text, and no code.

        Parameters
        ----------
        path : path
            The file, which `load` reads.
        """
        path, approximator = Path(path), self._approximator
        known = _KINDS.get(type(approximator).__name__) is type(approximator)
        header = {
            "format": _FORMAT,
            "approximator": type(approximator).__name__,
            "settings": approximator.settings() if known else None,
            "draws": self._model.draws,
            "seed": self._model.seed,
            "facts": {name: getattr(self, name) for name in ("discount", "temperature", "status")}
            | {"error_bound": self._bound},
            "draws_error": self.draws_error,
        }
        learnt = [space.learnt() for space, _ in self._periods]
        arrays: dict[str, Any] = {f"learnt_{name}": np.array([each[name] for each in learnt]) for name in learnt[0]}
        if self._actions.dtype != object:
            arrays["actions"] = self._actions
        arrays |= {"states": self.states, "targets": np.array([targets for _, targets in self._periods])}
        np.savez(file := io.BytesIO(), header=json.dumps(header), residuals=self.residuals, **arrays)
        write_files(path.parent, {path.name: file.getvalue()})


def _no_step(*_: Any) -> Any:
    raise InputError("looking ahead needs the model, which a file does not hold. Pass it: load(path, step).")


def load(
    path: str | PathLike[str], step: Step | None = None, *, approximator: Any = None, actions: Any = None
) -> FittedValues:
    """Read a value function that `save` wrote. A file holds no code, so any code is passed again.

    Parameters
    ----------
    path : path
        The file.
    step : callable, optional
        The model, which the methods that look ahead need.
    approximator : object, optional
        The same one as was fitted, if that was a regressor or had a basis.
    actions : list, optional
        The same ones as were fitted, if they were not all numbers, text or vectors.

    Returns
    -------
    FittedValues

    Examples
    --------
    >>> from logsum.fitted import Grid, fit_values, load
    >>> fit_values(lambda states, action, rng: (states, states, True), 1, [0, 4], Grid([2]), discount=1).save("v.npz")
    >>> load("v.npz").value([3])
    array([3.])
    """
    try:
        with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            stored = dict(archive)
        header = json.loads(stored["header"].item())
        if header["format"] != _FORMAT:
            raise InputError(f"{path} has format {header['format']}, and this version of logsum reads {_FORMAT}.")
        if header["settings"] is not None:
            approximator = _KINDS[header["approximator"]](**header["settings"])
        elif approximator is None:
            raise InputError(f"{path} was fitted with a basis or a regressor. Pass the same one as approximator.")
        if actions is None and "actions" not in stored:
            raise InputError(f"{path} was fitted with actions that a file cannot hold. Pass the same ones as actions.")
        if actions is None:
            actions = stored["actions"].tolist() if stored["actions"].ndim == 1 else stored["actions"]
        model = StepModel(step or _no_step, as_actions(actions), header["draws"], header["seed"])
        approximator, learnt = as_approximator(approximator), [name for name in stored if name.startswith("learnt_")]
        states, periods = as_states(stored["states"]), []
        for period, targets in enumerate(stored["targets"].reshape(-1, len(states))):
            if learnt or not period:
                own = {name.removeprefix("learnt_"): stored[name][period] for name in learnt}
                space = approximator.on(states, model.seed, **own)
            periods.append((space, targets))
        facts = header["facts"]
        solution = Rounds(periods, stored["residuals"].tolist(), facts["status"], facts["error_bound"])
        error = header.get("draws_error")
        return FittedValues(model, approximator, solution, facts["discount"], facts["temperature"], error)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a saved value function, or is damaged.") from None
