"""These solve (I - M) x = b, where M [state, state] is sparse and not negative, and its powers die out.

Small systems are factorised. Large ones take Krylov steps, for as long as those cost less than factors would.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from logsum.core.arrays import Floats
from logsum.core.errors import RangeError
from logsum.run.threads import in_order, thread_count

_ALWAYS_FACTORISED = 3000  # states
_FEW_STEPS = 40  # Krylov steps that are always cheaper than factors
_MOST_STEPS = 3000
_STEPS_WITH_OLD_FACTORS = 6
_THREADED = 30_000  # states
_TOLERANCE = 1e-11  # of the residual, relative to b


class Diverges(RangeError):
    """The powers of M do not die out, so the value does not exist."""

    def __str__(self) -> str:
        return "at these parameter values some episodes all but never end, so the value cannot be computed."


class System(Protocol):
    def solve(self, sides: Floats, transposed: bool = False, tolerance: float = _TOLERANCE) -> Floats:
        """Solve for `sides` [state, side]. Only iterative solvers heed the tolerance."""


def _substituted(triangle: sparse.csr_array, upper: bool, rows: Floats) -> Floats:
    """Solve in place."""
    from logsum.markov.kernels import substitute

    substitute(triangle.indptr, triangle.indices, triangle.data, upper, rows)
    return rows


class Triangular:
    """This solves an acyclic process. Its ends come last, out of order, but nothing flows out of them."""

    def __init__(self, matrix: sparse.csr_array, deciding: int) -> None:
        self.deciding, self.matrix, self.triangle = deciding, matrix, -matrix[:deciding, :deciding]

    def solve(self, sides: Floats, transposed: bool = False, tolerance: float = 0.0) -> Floats:
        found, inner = np.array(sides, order="C"), slice(self.deciding)
        if transposed:
            _substituted(self.triangle.T.tocsr(), True, found[inner])
            return sides + self.matrix.T @ found
        found[inner] = 0
        found[inner] = (sides + self.matrix @ found)[inner]
        _substituted(self.triangle, False, found[inner])
        return found


class Factorised:
    """This solves by an LU factorisation without pivoting.

    Its pivots are all positive exactly if the powers of M die out. It then only ever adds terms of one sign, so even
    tiny entries of x are accurate.
    """

    def __init__(self, matrix: sparse.csr_array) -> None:
        # Minimum degree fills in less, but takes quadratic time if many states lead to one, as after a reset.
        has_hub = max(np.bincount(matrix.indices, minlength=1).max(), np.diff(matrix.indptr).max()) > 200
        options = {"diag_pivot_thresh": 0, "relax": 1, "panel_size": 2, "options": {"SymmetricMode": True}}
        whole = (sparse.eye_array(matrix.shape[0], format="csr") - matrix).tocsc()
        try:
            self.lu = linalg.splu(whole, "COLAMD" if has_hub else "MMD_AT_PLUS_A", **options)
        except RuntimeError:
            raise Diverges from None
        if (self.lu.perm_r != self.lu.perm_c).any() or not self.lu.U.diagonal().min() > 1e-13:
            raise Diverges

    @cached_property
    def _triangles(self) -> dict[bool, tuple[sparse.csr_array, sparse.csr_array]]:
        lower, upper = self.lu.L, self.lu.U
        return {False: (lower.tocsr(), upper.tocsr()), True: (upper.T, lower.T)}

    @cached_property
    def _order(self) -> Floats:
        return np.argsort(self.lu.perm_c)

    def solve(self, sides: Floats, transposed: bool = False, tolerance: float = 0.0) -> Floats:
        if sides.shape[1] < 16 or sides.shape[1] * self.lu.nnz < 1e6:  # too little work to load a kernel for
            return np.ascontiguousarray(self.lu.solve(sides, "T" if transposed else "N"))
        lower, upper = self._triangles[transposed]
        half = _substituted(lower, False, sides.take(self._order, axis=0))
        return _substituted(upper, True, half).take(self.lu.perm_c, axis=0)


class Chooser:
    """This picks the solver for one process, from what its earlier systems took.

    `largest` is the most states that are joined to each other. With `keeps_factors`, the last ones stay in memory
    to precondition later systems.
    """

    def __init__(self, largest: int | None = None, keeps_factors: bool = False) -> None:
        self.largest, self.keeps_factors = largest, keeps_factors
        self.steps = 0.0  # that a Krylov solve to the full tolerance is expected to take
        self.factor_steps: float | None = None  # the Krylov steps that cost as much as factors
        self.factors: Factorised | None = None

    @property
    def mixes_slowly(self) -> bool:
        return self.steps > 1.5 * _FEW_STEPS

    def system(self, matrix: sparse.csr_array, near: bool = False) -> System:
        """Prepare to solve with I - matrix. `near` says that it differs little from the last."""
        small = (self.largest or matrix.shape[0]) <= _ALWAYS_FACTORISED
        return Factorised(matrix) if small else _Large(matrix, self, near)

    def budget(self, matrix: sparse.csr_array) -> float:
        """Estimate `factor_steps`. Factors cost the cube of a cut through the graph."""
        if self.factor_steps is None:
            self.factor_steps = min(80 + widest_front(matrix) ** 3 / (8 * matrix.nnz + 1), _MOST_STEPS)
        return self.factor_steps


def widest_front(matrix: sparse.csr_array) -> float:
    """Return the most states that lie equally many moves from one state. It is small where moves are local."""
    pattern = sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    hops = csgraph.dijkstra(pattern, directed=False, indices=int(np.diff(matrix.indptr).argmax()), unweighted=True)
    return float(np.bincount(hops[np.isfinite(hops)].astype(np.int64)).max())


class _Large:
    def __init__(self, matrix: sparse.csr_array, chooser: Chooser, near: bool) -> None:
        self.matrix, self.chooser, self.near = matrix, chooser, near
        self.factors: Factorised | None = None

    def solve(self, sides: Floats, transposed: bool = False, tolerance: float = _TOLERANCE) -> Floats:
        chooser, count = self.chooser, sides.shape[1]
        if self.factors is None:
            matrix, columns = self.matrix.T.tocsr() if transposed else self.matrix, list(np.ascontiguousarray(sides.T))
            if self.near and count == 1 and chooser.factors:
                found = _refined(
                    matrix, columns[0], tolerance, partial(_with_factors, matrix, chooser.factors, transposed)
                )
                if found is not None:
                    return found[:, None]
            elif (found := self._iterated(matrix, columns, tolerance)) is not None:
                return found
            chooser.factors = None  # frees their memory first
            self.factors = Factorised(self.matrix)
            chooser.factors = self.factors if chooser.keeps_factors else None
        return self.factors.solve(sides, transposed)

    def _iterated(self, matrix: sparse.csr_array, columns: list[Floats], tolerance: float) -> Floats | None:
        """Take Krylov steps, unless they turn out or are expected to be too many."""
        chooser, sweeps = self.chooser, _Sweeps(matrix)
        expected = chooser.steps * (1 + len(columns)) / 2  # columns run side by side, and factors do not
        if expected > 100 and (budget := chooser.budget(self.matrix)) < _MOST_STEPS and budget < expected:
            chooser.steps *= 0.95 if chooser.steps > budget else 1  # so that they get another try in time
            return None
        if chooser.steps > _MOST_STEPS:
            return None

        def iterate(side: Floats) -> tuple[Floats | None, int]:
            taken = [0]

            def attempt(left: Floats, wanted: float) -> Floats | None:
                for most in (_FEW_STEPS, None)[chooser.steps > _FEW_STEPS :]:
                    most = most or int(chooser.budget(self.matrix))
                    change, steps = sweeps.solve(left, wanted, most)
                    if steps < most:
                        taken[0] += steps
                        return change
                taken[0] += 2 * steps
                return None

            return _refined(matrix, side, tolerance, attempt), taken[0]

        found, most_taken = [], 0
        for column, steps in in_order(iterate, columns, thread_count() if matrix.shape[0] > _THREADED else 1):
            most_taken = max(most_taken, steps)
            chooser.steps = most_taken * (1 if tolerance < 1e-8 else 1.5) or chooser.steps
            if column is None:
                return None
            found.append(column)
        return np.column_stack(found) if found else np.zeros((matrix.shape[0], 0))


class _Sweeps:
    """This splits I - M into its triangles, for Krylov steps preconditioned by Gauss-Seidel sweeps."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        from logsum.markov.kernels import split_triangles

        size, entries = matrix.shape[0], (2, matrix.nnz)
        self.triangles = np.empty((2, size + 1), np.uint32), np.empty(entries, np.uint32), np.empty(entries)
        self.pivots = np.empty(size)
        indices = (np.asarray(own, np.int64) for own in (matrix.indptr, matrix.indices))
        split_triangles(*indices, matrix.data, *self.triangles, self.pivots)
        if not self.pivots.min() > 1e-13:
            raise Diverges

    def solve(self, side: Floats, tolerance: float, most: int) -> tuple[Floats, int]:
        from logsum.markov.kernels import bicgstab

        found = side / self.pivots
        return found, bicgstab(*self.triangles, tolerance, most, np.empty((7, len(side))), found)


def _with_factors(
    matrix: sparse.csr_array, factors: Factorised, transposed: bool, side: Floats, tolerance: float
) -> Floats | None:
    """Take a few Krylov steps, preconditioned by the factors of a similar matrix."""
    whole, inverse = (
        linalg.LinearOperator(matrix.shape, function, dtype=float)
        for function in (lambda x: x - matrix @ x, lambda x: factors.solve(x[:, None], transposed)[:, 0])
    )
    found, status = linalg.bicgstab(whole, side, rtol=tolerance, maxiter=_STEPS_WITH_OLD_FACTORS, M=inverse)
    return None if status > 0 else found


def _refined(
    matrix: sparse.csr_array, side: Floats, tolerance: float, attempt: Callable[[Floats, float], Floats | None]
) -> Floats | None:
    """Restart an iterative solver, which mends a breakdown, and a residual that has drifted from the true one."""
    size, found, left = np.linalg.norm(side), np.zeros_like(side), side
    for _ in range(5):
        if (rest := np.linalg.norm(left)) <= 10 * tolerance * size + 1e-15 * np.linalg.norm(found):
            return found
        with np.errstate(all="ignore"):
            change = attempt(left / rest, tolerance * size / rest)
        if change is None or not np.isfinite(change).all():
            break
        found += rest * change
        left = side - found + matrix @ found
    return None
