"""A float64 vector type for Numba, which LLVM lowers to AVX2, AVX-512 or NEON.

Every operation here also takes plain numbers, and mixes them with vectors. So one kernel source serves both widths.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hmmkit.engine.seams import TINY

LANES = 16
DOUBLE, INTEGER = ir.DoubleType(), ir.IntType(64)
# Adding this to a small double rounds it to an integer, which then sits in the sum's low bits.
_ROUNDER = 1.5 * 2.0**52


class Vector(types.Type):
    def __init__(self, width: int, boolean: bool = False) -> None:
        self.width, self.boolean = width, boolean
        super().__init__(f"{'mask' if boolean else 'float64'}x{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1) if kind.boolean else DOUBLE, kind.width))


def _widest(*kinds: Any) -> Any:
    return next((Vector(kind.width) for kind in kinds if isinstance(kind, Vector)), types.float64)


def shuffled(builder: Any, left: Any, right: Any, order: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), list(order)))


def repeated(builder: Any, number: Any, count: int) -> Any:
    blank = ir.Constant(ir.VectorType(DOUBLE, count), ir.Undefined)
    return shuffled(builder, builder.insert_element(blank, number, ir.IntType(32)(0)), blank, [0] * count)


def joined(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        order = range(2 * vectors[0].type.count)
        vectors = [shuffled(builder, a, b, order) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def widened(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """A number repeated in every lane of `wanted`. A vector is returned as it is."""
    if isinstance(kind, Vector):
        return value
    value = context.cast(builder, value, kind, types.float64)
    if not isinstance(wanted, Vector):
        return value
    return repeated(builder, value, wanted.width)


def _operands(context: Any, builder: Any, kinds: Any, values: Any, wanted: Any) -> list[Any]:
    return [widened(context, builder, value, kind, wanted) for value, kind in zip(values, kinds, strict=True)]


def _operator(symbols: tuple[Any, ...], emit: Callable[..., Any], boolean: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        wanted = _widest(left, right)
        return Vector(wanted.width, boolean) if isinstance(wanted, Vector) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values, _widest(*signature.args)))

    for symbol in symbols:
        type_callable(symbol)(lambda context: result)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(symbol, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    # Fusing a multiply and an add is the only liberty taken: infinities and NaN keep their meaning.
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


_add, _subtract, _multiply, _divide = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))
_operator((operator.add, operator.iadd), _add)
_operator((operator.sub, operator.isub), _subtract)
_operator((operator.mul, operator.imul), _multiply)
_operator((operator.truediv,), _divide)
for _symbol, _name in {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq"}.items():
    _operator((getattr(operator, _name),), _comparison(_symbol), boolean=True)
_operator((operator.and_, operator.iand), lambda builder, left, right: builder.and_(left, right), boolean=True)
_operator((operator.or_,), lambda builder, left, right: builder.or_(left, right), boolean=True)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of an intrinsic that maps doubles, or vectors of them, to one more."""
    wanted = _widest(*kinds)
    return wanted(*kinds), lambda c, b, s, values: emit(b, *_operands(c, b, kinds, values, wanted))


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    wanted = _widest(condition, chosen, otherwise)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, signature.args[1:], values[1:], wanted))

    return wanted(condition, chosen, otherwise), emit


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    """`right` if either is NaN."""
    return _lanewise(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), left, right)


@intrinsic
def minimum(typing: Any, left: Any, right: Any) -> Any:
    """`right` if either is NaN."""
    return _lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), left, right)


def _plus(builder: Any, left: Any, right: Any) -> Any:
    name, kind = "llvm.arithmetic.fence.f64", ir.FunctionType(DOUBLE, [DOUBLE])
    one = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [DOUBLE(1.0)])
    return _fused(builder, left, repeated(builder, one, left.type.count) if left.type != DOUBLE else one, right)


@intrinsic
def plus(typing: Any, left: Any, right: Any) -> Any:
    """left * 1 + right. Where adding and comparing share their units, this leaves those to the comparisons."""
    return _lanewise(_plus, left, right)


def joint(builder: Any, total: Any, weight: Any, value: Any, best: bool) -> Any:
    """total + weight * value or, with `best`, the larger of total and weight + value."""
    if not best:
        return _fused(builder, weight, value, total)
    candidate = _plus(builder, weight, value)
    return builder.select(builder.fcmp_ordered(">", candidate, total), candidate, total)


def _verdict(symbol: str, bits: int) -> Any:
    @intrinsic
    def verdict(typing: Any, condition: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if not isinstance(condition, Vector):
                return values[0]
            mask = builder.bitcast(values[0], ir.IntType(condition.width))
            return builder.icmp_signed(symbol, mask, mask.type(bits))

        return types.boolean(condition), emit

    return verdict


# Whether a condition holds in all lanes, or in any.
every, some = _verdict("==", -1), _verdict("!=", 0)


@intrinsic
def lane_of(typing: Any, vector: Any, lane: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values) if isinstance(vector, Vector) else values[0]

    return types.float64(vector, types.int64), emit


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = values[0]
        if not isinstance(vector, Vector):
            return total
        while (count := total.type.count) > 1:
            halves = (shuffled(builder, total, total, range(n, n + count // 2)) for n in (0, count // 2))
            total = builder.fadd(*halves)
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float64(vector), emit


def _constant(like: Any, number: float | int) -> Any:
    """A double or a 64-bit integer, as wide as `like`."""
    element = INTEGER if isinstance(number, int) else DOUBLE
    if isinstance(like.type, ir.VectorType):
        return ir.Constant(ir.VectorType(element, like.type.count), [number] * like.type.count)
    return element(number)


def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _constant(value, 0).type)


def as_integers(builder: Any, x: Any) -> Any:
    """Whole doubles under 2^51 as integers. AVX2 has no instruction for it."""
    return builder.sub(_bits(builder, builder.fadd(x, _constant(x, _ROUNDER))), _bits(builder, _constant(x, _ROUNDER)))


def as_doubles(builder: Any, whole: Any) -> Any:
    """The inverse of `as_integers`."""
    rounder = _constant(whole, _ROUNDER)
    return builder.fsub(builder.bitcast(builder.add(whole, _bits(builder, rounder)), rounder.type), rounder)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """The even and odd powers are summed side by side, which halves the chain of dependent operations."""
    square, halves = builder.fmul(x, x), []
    for half in (coefficients[::2], coefficients[1::2]):
        total = _constant(x, half[-1])
        for coefficient in half[-2::-1]:
            total = _add(builder, _multiply(builder, total, square), _constant(x, coefficient))
        halves.append(total)
    return _add(builder, _multiply(builder, halves[1], x), halves[0])


def _exp_series() -> list[float]:
    """Degree 10 on |r| <= ln(2) / 2. Chebyshev economisation folds the higher Taylor terms into it."""
    series, reach = np.array([1 / math.factorial(n) for n in range(17)]), math.log(2) / 2
    for degree in range(16, 10, -1):
        chebyshev = np.polynomial.chebyshev.cheb2poly([0] * degree + [1]) / reach ** np.arange(degree + 1)
        series = (series - series[-1] / chebyshev[-1] * chebyshev)[:-1]
    return series.tolist()


def _exp(builder: Any, x: Any) -> Any:
    shifted = _add(builder, _multiply(builder, x, _constant(x, 1 / math.log(2))), _constant(x, _ROUNDER))
    rest = _fused(builder, builder.fsub(shifted, _constant(x, _ROUNDER)), _constant(x, -math.log(2)), x)
    series = _bits(builder, _polynomial(builder, rest, _exp_series()))
    scaled = builder.bitcast(builder.add(series, builder.shl(_bits(builder, shifted), _constant(x, 52))), x.type)
    return builder.select(builder.fcmp_ordered(">", x, _constant(x, math.log(TINY))), scaled, _constant(x, 0.0))


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """For x up to 709, to about 3e-16 plus what the rounding of x itself could cause.

    Zero where the result would be under TINY, and for NaN.
    """
    return _lanewise(_exp, x)


def _exponent(builder: Any, bits: Any) -> Any:
    offset = _constant(bits, 2.0**52)
    field = builder.or_(builder.lshr(bits, _constant(bits, 52)), _bits(builder, offset))
    return builder.fsub(builder.bitcast(field, offset.type), _constant(bits, 2.0**52 + 1023))


def _split(builder: Any, x: Any) -> tuple[Any, Any]:
    """x = fraction * 2^twos with the fraction in [0.707, 1.414), for a positive, normal x."""
    low = int(np.float64(math.sqrt(0.5)).view(np.int64))
    moved = builder.add(_bits(builder, x), _constant(x, (1023 << 52) - low))
    fraction = builder.add(builder.and_(moved, _constant(x, 2**52 - 1)), _constant(x, low))
    return builder.bitcast(fraction, x.type), _exponent(builder, moved)


@intrinsic
def twos(typing: Any, x: Any) -> Any:
    """log2 x, rounded down, for a positive, normal x."""
    return _lanewise(lambda builder, value: _exponent(builder, _bits(builder, value)), x)


@intrinsic
def rescaler(typing: Any, x: Any) -> Any:
    """2^-twos(x)."""

    def emit(builder: Any, x: Any) -> Any:
        power = builder.and_(_bits(builder, x), _constant(x, 2047 << 52))
        return builder.bitcast(builder.sub(_constant(x, 2046 << 52), power), x.type)

    return _lanewise(emit, x)


def _log(builder: Any, x: Any) -> Any:
    near_one, power = _split(builder, x)
    ratio = builder.fdiv(builder.fsub(near_one, _constant(x, 1.0)), builder.fadd(near_one, _constant(x, 1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in range(1, 21, 2)])
    return _add(builder, _multiply(builder, ratio, series), _multiply(builder, power, _constant(x, math.log(2))))


@intrinsic
def log(typing: Any, x: Any) -> Any:
    """To about 3e-16, for x that is positive, finite and not subnormal. Anything else gives a finite, wrong number."""
    return _lanewise(_log, x)


def _fused(builder: Any, *values: Any) -> Any:
    kind = values[0].type
    name = f"llvm.fmuladd.{f'v{kind.count}' if isinstance(kind, ir.VectorType) else ''}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name), values)


@intrinsic
def fused(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, in one instruction where there is one, for plain numbers too."""
    return _lanewise(_fused, left, right, addend)


@intrinsic
def dot(typing: Any, left: Any, right: Any, total: Any) -> Any:
    """`fused` into a `total` that may have fewer lanes, each of which then takes several of the products."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair, result = _operands(context, builder, (left, right), values[:2], _widest(left)), values[2]
        if not isinstance(left, Vector):
            return _fused(builder, *pair, result)
        for first in range(0, left.width, total.width):
            parts = [shuffled(builder, value, value, range(first, first + total.width)) for value in pair]
            result = _fused(builder, *parts, result)
        return result

    return total(left, right, total), emit
