"""Small matrices in kernels. Rows are padded with zeros to whole vectors, so no loop has a remainder."""

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import kernel
from hmmkit.engine.cpu.access import RUN, load_run, store

# A variance that keeps less than this share of itself, given the earlier ones, is rounding error.
DEPENDENT = 1e-13


def bare_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, so that taking a slice costs no reference count."""
    compiled = kernel(function)
    compiled.targetoptions["_nrt"] = False
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """A bare kernel that only kernels call. Taking records apart for Python would be most of its compile time."""
    compiled = bare_kernel(function)
    compiled.targetoptions["no_cpython_wrapper"] = True
    return compiled


def wide(size: int) -> int:
    return -(-size // RUN) * RUN


def zeros(*shape: int) -> Floats:
    return np.zeros((*shape[:-1], wide(shape[-1])))


def padded(matrix: Floats) -> Floats:
    result = zeros(*matrix.shape)
    result[..., : matrix.shape[-1]] = matrix
    return result


def lower_factor(cov: Floats) -> Floats:
    """Lower triangular L with L L' = cov, for one matrix or a stack. A singular matrix leaves columns of zeros."""
    stack = np.array(cov, float, order="C").reshape(-1, *cov.shape[-2:])
    _factor_each(stack)
    return stack.reshape(cov.shape)


@bare_kernel
def _factor_each(stack: Floats) -> None:
    for index in range(len(stack)):
        factorise(stack[index])


@routine
def factorise(matrix: Floats) -> None:
    """`lower_factor` in place."""
    n = len(matrix)
    for j in range(n):
        left = matrix[j, j]
        for k in range(j):
            left -= matrix[j, k] * matrix[j, k]
        pivot = 0.0 if left <= DEPENDENT * matrix[j, j] else sqrt(left)
        matrix[j, j] = pivot
        for i in range(j + 1, n):
            left = matrix[i, j]
            for k in range(j):
                left -= matrix[i, k] * matrix[j, k]
            matrix[i, j], matrix[j, i] = 0.0 if pivot == 0 else left / pivot, 0.0


@routine
def multiply(out: Floats, left: Floats, right: Floats) -> None:
    """out = left @ right. `out` and `right` set the sizes, so `left` may have rows and columns to spare."""
    for i in range(len(out)):
        for c in range(0, out.shape[1], RUN):
            total = load_run(right, 0, c) * left[i, 0]
            for k in range(1, len(right)):
                total += load_run(right, k, c) * left[i, k]
            store(out, i, c, total)


@routine
def add_product(out: Floats, weight: float, left: Floats, right: Floats) -> None:
    """out += weight * left @ right"""
    for i in range(len(out)):
        for c in range(0, out.shape[1], RUN):
            total = load_run(right, 0, c) * left[i, 0]
            for k in range(1, len(right)):
                total += load_run(right, k, c) * left[i, k]
            store(out, i, c, load_run(out, i, c) + total * weight)


@routine
def add(out: Floats, weight: float, matrix: Floats) -> None:
    for i in range(len(out)):
        for c in range(0, out.shape[1], RUN):
            store(out, i, c, load_run(out, i, c) + load_run(matrix, i, c) * weight)


@routine
def assign(out: Floats, matrix: Floats) -> None:
    for i in range(len(out)):
        for c in range(0, out.shape[1], RUN):
            store(out, i, c, load_run(matrix, i, c))


@routine
def clear(out: Floats) -> None:
    for i in range(len(out)):
        for c in range(out.shape[1]):
            out[i, c] = 0.0


@routine
def transpose(out: Floats, matrix: Floats) -> None:
    for i in range(len(out)):
        for j in range(len(matrix)):
            out[i, j] = matrix[j, i]
