"""This module computes the three covariances of an estimate.

    hessian  H^-1        bhhh  (sum of w s s')^-1        robust  H^-1 (sum of g g') H^-1

H is minus the Hessian, s an observation's score, w its weight, and g the sum of w s over a cluster. All are
[parameter, parameter]. See Cameron and Miller (2015) on clusters.
"""

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.likelihood import Information

FEWEST_CLUSTERS = 5  # effective ones. The g sum to 0 at the maximum, so a few say next to nothing of their spread
_LEAST_SHARE = 1e-4  # of the plain variance: a robust one below it is zero but for the search's tolerance


def robust_rank(robust: Floats, plain: Floats) -> int:
    """Count the directions in which a robust covariance is not zero. They are fewer than the clusters."""
    sizes = np.outer(*2 * [np.sqrt(np.abs(plain.diagonal()))])
    variances, axes = np.linalg.eigh(plain / sizes)
    whitening = axes / np.sqrt(np.maximum(variances, 1e-14))
    return int((np.linalg.eigvalsh(whitening.T @ (robust / sizes) @ whitening) > _LEAST_SHARE).sum())


def founded(robust: Floats, plain: Floats, at_bound: Bools, clusters: float = np.inf) -> Floats:
    """Return the robust covariance, with NaN wherever it rests on too few clusters.

    Where their effective number is not known, the covariance's rank gives it away.
    """
    inside = ~at_bound & np.isfinite(robust.diagonal() + plain.diagonal())
    if (rank := robust_rank(robust[inside][:, inside], plain[inside][:, inside])) < inside.sum():
        clusters = min(clusters, rank + 1)
    # A parameter that one cluster alone determines has no variance between clusters.
    unknown = inside & (robust.diagonal() < _LEAST_SHARE * plain.diagonal()) | (clusters < FEWEST_CLUSTERS - 0.5)
    return np.where(unknown | unknown[:, None], np.nan, robust)


def covariances(information: Information, at_bound: Bools, scale: Floats) -> dict[str, Floats]:
    """Return the covariances "hessian", "bhhh" and "robust", with NaN where there is none."""

    def inverse(matrix: Floats) -> Floats:
        """Invert, without the parameters at bounds if they make the matrix singular."""
        result = np.full_like(matrix, np.nan)
        for kept in (np.ones_like(at_bound), ~at_bound):
            block, sizes = np.ix_(kept, kept), np.outer(scale[kept], scale[kept])
            if np.linalg.eigvalsh(matrix[block] / sizes).min(initial=1.0) > 1e-8:
                result[block] = np.linalg.inv(matrix[block] / sizes) / sizes
                break
        return result

    def sandwich(bread: Floats, filling: Floats) -> Floats:
        return np.nan_to_num(bread) @ filling @ np.nan_to_num(bread) + 0 * bread

    bread, sampling = inverse(information.hessian), information.sampling
    robust = founded(sandwich(bread, information.clustered), bread, at_bound, information.clusters)
    if sampling is None:
        return {"hessian": bread, "bhhh": inverse(information.outer), "robust": robust}
    bhhh = sandwich(inverse(information.outer - sampling), information.outer)
    return {"hessian": bread + sandwich(bread, sampling), "bhhh": bhhh, "robust": robust}
