"""The arguments that several public functions share are explained once, here."""

from collections.abc import Callable
from inspect import cleandoc
from typing import Any

_SHARED = {
    "{model}": """\
model : Model, path or dict
    A loaded model, a model file, a folder with a model.toml, or the file's content.""",
    "{params}": """\
params : Estimate, path, dict or Series, optional
    An Estimate, a results.json or its folder supplies the values that it estimated, and what the model file fixes
    stays fixed. A dict, a Series or a JSON object of name to value sets any parameter. By default, the model
    file's values hold.""",
    "{out}": """\
out : path, optional
    The folder to write the command's files in. By default nothing is written.""",
    "{options}": """\
zones, skims, persons, households, trips : DataFrame or path, optional
    These replace the files under [data] of a day-plan model. `skims` may also be a dict of matrices.
choices, transitions, states, observations : DataFrame or path, optional
    With `persons`, these do the same for a table model.
values : {"exact", "fitted"}, default "exact"
    With "fitted", a day-plan model is solved at a sample of the zones, and the result's `approximation` has the error.
landmarks : int, optional
    The number of zones in that sample. By default it grows until the error is within the tolerance. The fitted
    proposal of `estimate` takes this too, and has 32 by default.
tolerance : float, optional
    The error allowed: by default 0.01 of a total, or 0.2 standard errors of an estimate.
threads : int, optional
    The number of threads, by default one a core. No result depends on it.
scheduler : str, Client or cluster, optional
    A Dask cluster to work on.
progress : bool, optional
    Whether to show a progress bar. By default, it shows on a terminal.""",
}


def documented[Function: Callable[..., Any]](function: Function) -> Function:
    """Fill in the shared arguments, which the docstring names in braces."""
    text = cleandoc(function.__doc__ or "")
    for mark, explanation in _SHARED.items():
        text = text.replace(mark, explanation)
    function.__doc__ = text
    return function
