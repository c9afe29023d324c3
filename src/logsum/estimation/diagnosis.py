"""Whether the point where the search stopped is a maximum that the data pins down.

Directions are suspect if the Hessian has next to no curvature along them, or if no observation's score has a part
in them. The exact likelihood decides: one standard error away, it must fall on both sides. If it falls on neither,
the parameters are not identified; if on one only, there is no finite maximum.
"""

from dataclasses import dataclass

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import RangeError
from logsum.core.likelihood import Information, Likelihood
from logsum.run.progress import describe

_FAR = 200.0  # utility: no test needs to go further
_WEAK = 1e-5  # curvature per squared unit of utility


@dataclass(frozen=True)
class Verdict:
    flat: Bools  # [parameter] on a ridge
    rising: list[Floats]  # directions in which the likelihood never falls


def diagnose(likelihood: Likelihood, theta: Floats, information: Information, tested: Bools) -> Verdict:
    """Only directions among the `tested` parameters are looked at."""
    scale, block = likelihood.scale[tested], np.ix_(tested, tested)
    hessian, outer = (matrix[block] / np.outer(scale, scale) for matrix in (information.hessian, information.outer))
    curvatures, axes = np.linalg.eigh(hessian)
    weak = curvatures < _WEAK
    whitening = axes[:, ~weak] / np.sqrt(curvatures[~weak])
    shares, directions = np.linalg.eigh(whitening.T @ outer @ whitening)
    suspects = np.hstack([axes[:, weak], whitening @ directions[:, shares < 1e-3]])
    flat = np.zeros(len(theta), bool)
    rising: list[Floats] = []
    if not suspects.shape[1]:
        return Verdict(flat, rising)

    position = theta[tested] * scale
    describe("testing weak directions")

    def falls(unit: Floats) -> tuple[Floats, list[float]]:
        direction = np.zeros(len(theta))
        distance = min(max(unit @ hessian @ unit, 1e-30) ** -0.5, max(_FAR, 1.5 * abs(unit @ position)))
        direction[tested] = distance * unit / scale
        return direction, [information.log_likelihood - value_at(likelihood, theta + s * direction) for s in (1, -1)]

    unexplained = []
    units = _sparse_basis(axes[:, weak])
    if suspects.shape[1] > len(units):
        units += _sparse_basis(suspects)
    for unit in units:
        direction, (ahead, behind) = falls(unit)
        if max(abs(ahead), abs(behind)) < 1e-4:
            flat |= _involved(direction * likelihood.scale)
        elif min(ahead, behind) < 1e-2 * min(max(ahead, behind), 1):
            rising.append(direction if ahead < behind else -direction)
        elif unit @ hessian @ unit < _WEAK:
            unexplained.append(direction)
    # Several weak directions may rise only in some mix. The search has run off along just that mix.
    if unexplained:
        drift = axes[:, weak] @ (axes[:, weak].T @ position)
        direction, (ahead, behind) = falls(drift / max(float(np.linalg.norm(drift)), 1e-300))
        if ahead < 1e-2 * min(behind, 1):
            rising.append(direction)
        elif curvatures[0] < 1e-8:
            flat |= np.any([_involved(direction * likelihood.scale) for direction in unexplained], axis=0)
    return Verdict(flat, rising)


def involved_in(likelihood: Likelihood, direction: Floats) -> Bools:
    return _involved(direction * likelihood.scale)


def _involved(loadings: Floats) -> Bools:
    return np.abs(loadings) > 1e-4 * np.abs(loadings).max()


def value_at(likelihood: Likelihood, theta: Floats) -> float:
    try:
        return likelihood.evaluate(theta).log_likelihood
    except RangeError:
        return -np.inf


def _sparse_basis(vectors: Floats) -> list[Floats]:
    """Unit vectors with the same span, each with a parameter of its own, so that unrelated faults come apart."""
    if not vectors.shape[1]:
        return []
    from scipy.linalg import qr

    vectors = np.linalg.qr(vectors)[0]
    pivots = qr(vectors.T, pivoting=True)[2][: vectors.shape[1]]
    basis = np.linalg.solve(vectors[pivots].T, vectors.T)
    return list(basis / np.linalg.norm(basis, axis=1, keepdims=True))
