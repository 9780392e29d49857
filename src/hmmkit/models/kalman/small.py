"""The arithmetic of small matrices in kernels."""

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import inlined, kernel
from hmmkit.engine.cpu.simd import every, maximum
from hmmkit.models.kalman.cells import RUN, Cells, across, blank, cell, magnitude, run, set_cell, set_run

# A variance that keeps less than this share of itself, given the earlier ones, is rounding error.
DEPENDENT = 1e-13
SAME = 2.0**-50
# The forms of a product, which combine: triangular factors, a symmetric result, adding to what is there, and a result
# that is wanted only from the diagonal that ends in its last corner.
PLAIN, LEFT_UPPER, LEFT_LOWER, RIGHT_UPPER, SYMMETRIC, ADDED, OUT_UPPER = 0, 1, 2, 4, 8, 16, 32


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


@inlined
def product(out: Cells, left: Cells, right: Cells, form: int, weight: float) -> None:
    """out = left @ right, or with ADDED out += weight * left @ right.

    `out` and `right` set the sizes, so `left` may have rows and columns to spare. Two rows at a time keep the
    multipliers busy, and a run of columns at a time stays in the cache.
    """
    shift = out.shape[1] - len(out)
    for c in range(0, out.shape[1], RUN):
        for i in range(c if form & SYMMETRIC else 0, c + RUN - shift if form & OUT_UPPER else len(out), 2):
            j = min(i + 1, len(out) - 1)
            end = j + 1 if form & LEFT_LOWER else min(c + RUN, len(right)) if form & RIGHT_UPPER else len(right)
            upper = lower = blank(out)
            for k in range(i if form & LEFT_UPPER else 0, end):
                upper += run(right, k, c) * across(cell(left, i, k))
                lower += run(right, k, c) * across(cell(left, j, k))
            if form & ADDED:
                upper, lower = run(out, i, c) + upper * weight, run(out, j, c) + lower * weight
            set_run(out, j, c, blank(out) if form & OUT_UPPER and i + shift + 1 == c + RUN else lower)
            set_run(out, i, c, upper)
    for i in range(len(out) if form & SYMMETRIC else 0):
        for j in range(i):
            set_cell(out, j, i, cell(out, i, j))


@inlined
def row_product(out: Cells, row: int, left: Cells, right: Cells) -> None:
    """out[row] = left[0] @ right"""
    for c in range(0, right.shape[1], RUN):
        total = blank(out)
        for k in range(len(right)):
            total += run(right, k, c) * across(cell(left, 0, k))
        set_run(out, row, c, total)


@routine
def multiply(out: Cells, left: Cells, right: Cells) -> None:
    product(out, left, right, PLAIN, 1.0)


@routine
def add_product(out: Cells, weight: float, left: Cells, right: Cells) -> None:
    product(out, left, right, ADDED, weight)


@routine
def add(out: Cells, weight: Any, matrix: Cells) -> None:
    """`weight` is a number or a run."""
    for i in range(len(out)):
        for c in range(0, out.shape[1], RUN):
            set_run(out, i, c, run(out, i, c) + run(matrix, i, c) * weight)


@inlined
def assign(out: Cells, matrix: Cells) -> None:
    for i in range(len(out)):
        for c in range(0, out.shape[1], RUN):
            set_run(out, i, c, run(matrix, i, c))


@inlined
def clear(out: Cells) -> None:
    for i in range(len(out)):
        for c in range(0, out.shape[1], RUN):
            set_run(out, i, c, 0.0)


@routine
def transpose(out: Floats, matrix: Floats) -> None:
    for i in range(len(out)):
        for j in range(len(matrix)):
            out[i, j] = matrix[j, i]


@inlined
def same(one: Cells, other: Cells) -> bool:
    """Whether two square matrices differ, in every lane, by no more than the rounding of each column."""
    for j in range(len(one)):
        size, change = magnitude(cell(one, 0, j)), magnitude(cell(one, 0, j) - cell(other, 0, j))
        for i in range(1, len(one)):
            size += magnitude(cell(one, i, j))
            change = maximum(change, magnitude(cell(one, i, j) - cell(other, i, j)))
        if not every(change <= size * SAME):
            return False
    return True
