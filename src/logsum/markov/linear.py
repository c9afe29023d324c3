"""Solvers for (I - M) x = b, where M is sparse and not negative, and its powers die out."""

from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from logsum.core.arrays import Floats
from logsum.core.errors import RangeError
from logsum.run.threads import in_order, thread_count

_ALWAYS_FACTORISED = 3000  # states
_KRYLOV_STEPS = 120
_TOLERANCE = 1e-11


class Diverges(RangeError):
    """The powers of M do not die out, so the value does not exist."""


class System(Protocol):
    def solve(self, sides: Floats, transposed: bool = False) -> Floats:
        """`sides` is [state, side]."""


def _substituted(triangle: sparse.csr_array, upper: bool, sides: Floats) -> Floats:
    from logsum.markov.kernels import substitute

    rows = np.array(sides, order="C")
    substitute(triangle.indptr, triangle.indices, triangle.data, upper, rows)
    return rows


def _identity_less(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.eye_array(matrix.shape[0], format="csr") - matrix


class Triangular:
    """For an acyclic process. Its ends come last, out of order, but nothing flows out of them."""

    def __init__(self, matrix: sparse.csr_array, deciding: int) -> None:
        self.deciding, self.matrix, self.triangle = deciding, matrix, -matrix[:deciding, :deciding]

    def solve(self, sides: Floats, transposed: bool = False) -> Floats:
        found, inner = sides.copy(), slice(self.deciding)
        if transposed:
            found[inner] = _substituted(self.triangle.T.tocsr(), True, sides[inner])
            return sides + self.matrix.T @ found
        found[inner] = 0
        found[inner] = _substituted(self.triangle, False, (sides + self.matrix @ found)[inner])
        return found


class Factorised:
    """LU without pivoting. Its pivots are all positive exactly if the powers of M die out; it then only ever adds
    terms of one sign, so even tiny entries of x are accurate."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        # Minimum degree fills in less, but takes quadratic time if many states lead to one, as after a reset.
        has_hub = max(np.bincount(matrix.indices, minlength=1).max(), np.diff(matrix.indptr).max()) > 200
        options = {"diag_pivot_thresh": 0, "relax": 1, "panel_size": 2, "options": {"SymmetricMode": True}}
        try:
            self.lu = linalg.splu(_identity_less(matrix).tocsc(), "COLAMD" if has_hub else "MMD_AT_PLUS_A", **options)
        except RuntimeError:
            raise Diverges from None
        if (self.lu.perm_r != self.lu.perm_c).any() or not self.lu.U.diagonal().min() > 1e-13:
            raise Diverges

    @cached_property
    def _triangles(self) -> dict[bool, tuple[sparse.csr_array, sparse.csr_array]]:
        lower, upper = self.lu.L, self.lu.U
        return {False: (lower.tocsr(), upper.tocsr()), True: (upper.T, lower.T)}

    def solve(self, sides: Floats, transposed: bool = False) -> Floats:
        if sides.size * self.lu.nnz < 1e6 * len(sides):  # too little work to load a kernel for
            return self.lu.solve(sides, "T" if transposed else "N")
        lower, upper = self._triangles[transposed]
        half = _substituted(lower, False, sides[np.argsort(self.lu.perm_c)])
        return _substituted(upper, True, half)[self.lu.perm_c]


class Chooser:
    """Picks the solver for one process, and remembers what failed.

    Where the process mixes fast, factors would fill the memory but Krylov steps are few. Where it mostly runs one
    way, as with wear, Gauss-Seidel sweeps make them few. Otherwise its moves are local, and so its factors are small.
    """

    PLAIN, SWEPT, FACTORISED = range(3)

    def __init__(self, always_factorise: bool = False) -> None:
        self.method, self.always_factorise = self.PLAIN, always_factorise

    @property
    def mixes_slowly(self) -> bool:
        return self.method > self.PLAIN

    def system(self, matrix: sparse.csr_array) -> System:
        small = self.always_factorise or matrix.shape[0] <= _ALWAYS_FACTORISED
        return Factorised(matrix) if small else _Large(matrix, self)


class _Large:
    def __init__(self, matrix: sparse.csr_array, chooser: Chooser) -> None:
        self.moves, self.chooser = matrix, chooser

    @cached_property
    def _factors(self) -> Factorised:
        return Factorised(self.moves)

    def solve(self, sides: Floats, transposed: bool = False) -> Floats:
        while (method := self.chooser.method) < Chooser.FACTORISED:
            matrix = _identity_less(self.moves.T.tocsr() if transposed else self.moves)
            sweeps = _gauss_seidel(matrix) if method == Chooser.SWEPT else None
            iterate, columns = partial(_iterated, matrix, sweeps), []
            for column in in_order(iterate, list(np.ascontiguousarray(sides.T)), thread_count()):
                if column is None:
                    break
                columns.append(column)
            else:
                return np.array(columns).reshape(sides.shape[::-1]).T
            self.chooser.method = method + 1
        return self._factors.solve(sides, transposed)


def _gauss_seidel(matrix: sparse.csr_array) -> linalg.LinearOperator:
    lower, upper, diagonal = sparse.tril(matrix, format="csr"), sparse.triu(matrix, format="csr"), matrix.diagonal()

    def sweep_both_ways(side: Floats) -> Floats:
        return _substituted(upper, True, diagonal[:, None] * _substituted(lower, False, side[:, None]))[:, 0]

    return linalg.LinearOperator(matrix.shape, sweep_both_ways, dtype=float)


def _iterated(matrix: sparse.csr_array, sweeps: linalg.LinearOperator | None, side: Floats) -> Floats | None:
    size, found = np.linalg.norm(side), np.zeros_like(side)
    for _ in range(4):  # a restart mends a breakdown, and a residual that has drifted from the true one
        left = side - matrix @ found
        if (rest := np.linalg.norm(left)) <= 10 * _TOLERANCE * size + 1e-15 * np.linalg.norm(found):
            return found
        with np.errstate(all="ignore"):
            tolerance = _TOLERANCE * size / rest
            change, status = linalg.bicgstab(matrix, left / rest, rtol=tolerance, maxiter=_KRYLOV_STEPS, M=sweeps)
        if status > 0 or not np.isfinite(change).all():
            break
        found += rest * change
    return None
