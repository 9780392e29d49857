"""What a formula may say. Its text is parsed into a tree and checked here; no part of it is ever executed."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.errors import ModelError

MAX_LENGTH = 4000
MAX_NESTING = 20
MAX_TERMS = 4096
MAX_LAG = 10_000
MAX_BASIS = 200

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tanh", "sign", "floor")},
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
# The options of each function, in the order in which they may follow its first argument.
BASES = {
    "C": ("levels",),
    "poly": ("degree",),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound"),
    "cc": ("df", "knots", "lower_bound", "upper_bound"),
}
OPTIONS = {"lag": ("offset",), "center": (), "scale": (), **dict.fromkeys(ELEMENTWISE, ()), **BASES}
LIMITS = {"offset": MAX_LAG, "df": MAX_BASIS, "degree": 12}

_TOKEN = re.compile(
    r"""(?P<kept>"[^"\\]*"|'[^'\\]*'|\d[\w.]*|[^\W\d][\w.]*(?=\s*(?:\(|=(?!=))))"""
    r"""|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.]*)|(?P<sign>[:^\s])|(?P<stray>[#;@\\`"'])"""
)


class Node(NamedTuple):
    """One step of a factor's expression. `kind` is "column", "number", "operator" or a function's name."""

    kind: str
    label: str
    value: Any = None  # the column's name, the number, the NumPy function, or a function's options
    arguments: tuple["Node", ...] = ()

    def uses(self, lag: int = 0) -> Iterator[tuple[str, int]]:
        """The columns that it reads, each with the number of rows back."""
        if self.kind == "column":
            yield self.value, lag
        for argument in self.arguments:
            yield from argument.uses(lag + (self.value.get("offset", 1) if self.kind == "lag" else 0))


class Syntax(NamedTuple):
    response: str | None
    factors: tuple[Node, ...]
    algebra: str  # the right-hand side with factor i written as fi: all that formulaic sees


@lru_cache(256)
def parse(text: str) -> Syntax:
    if len(text) > MAX_LENGTH:
        raise ModelError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    try:
        return _Parser().syntax(text)
    except ModelError as error:
        raise ModelError(f"formula {text!r:.120}: {error}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        raise ModelError(f"formula {text!r:.120} cannot be read; write it like '~ x + C(group) + lag(y)'") from None


class _Parser:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.factors: dict[str, Node] = {}
        self.spans: list[tuple[Any, Any, int]] = []

    def syntax(self, text: str) -> Syntax:
        left, _, right = (side.strip() for side in _TOKEN.sub(self._as_python, text).rpartition("~"))
        if left and left not in self.names:
            raise ModelError("only a column's name may stand before the ~")
        if self._size(ast.parse(right, mode="eval").body) > MAX_TERMS:
            raise ModelError(f"it expands to more than {MAX_TERMS:,} terms")
        source = right.encode()
        for begin, end, factor in sorted(self.spans, reverse=True):
            source = source[:begin] + b"f%d" % factor + source[end:]
        factors = tuple(self.factors.values())
        if any(lag > MAX_LAG for factor in factors for _, lag in factor.uses()):
            raise ModelError(f"it looks more than {MAX_LAG:,} rows back")
        return Syntax(self.names.get(left), factors, source.decode().replace("@", ":"))

    def _as_python(self, token: re.Match[str]) -> str:
        """Python's parser can read a formula once its operators and its columns' names are respelled."""
        if token["stray"]:
            raise ModelError(f"{token[0]!r} is not allowed here")
        if token["kept"] or token["name"] in ("True", "False"):
            return token[0]
        if token["sign"]:
            return {":": "@", "^": "**"}.get(token[0], " ")
        alias = f"v{len(self.names)}"
        self.names[alias] = token["quoted"] or token["name"]
        return alias

    def _size(self, tree: ast.expr) -> int:
        """Collect the factors, and bound the work of expanding them into terms."""
        match tree:
            case ast.Constant(0 | 1) if type(tree.value) is int:
                return 1
            case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
                return self._size(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self._size(left) + self._size(right)
            case ast.BinOp(left, ast.Mult() | ast.MatMult() | ast.Div(), right):
                return (self._size(left) + 1) * (self._size(right) + 1) - 1
            case ast.BinOp(ast.BinOp() as left, ast.Pow(), ast.Constant(int(power))) if 1 <= power <= 12:
                return int(min(self._size(left), MAX_TERMS + 1) ** power)
            case ast.Name() | ast.Call():
                node = self._node(tree, 0)
                self.factors.setdefault(node.label, node)
                self.spans.append((tree.col_offset, tree.end_col_offset, list(self.factors).index(node.label)))
                return 1
        raise ModelError(f"{self._label(tree)} is not a term; put arithmetic inside I(...)")

    def _label(self, tree: ast.expr) -> str:
        def spelled(token: re.Match[str]) -> str:
            if token[0] not in self.names:
                return token[0]
            name = self.names[token[0]]
            return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"

        return re.sub(r""""[^"]*"|'[^']*'|\w+""", spelled, ast.unparse(tree))

    def _node(self, tree: ast.expr, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise ModelError(f"it is nested more than {MAX_NESTING} deep")
        label, operands = self._label(tree), []
        match tree:
            case ast.Name(alias) if alias in self.names:
                name = self.names[alias]
                return Node("number", label, np.pi) if name == "np.pi" else Node("column", label, name)
            case ast.Constant(int() | float() as number):
                return Node("number", label, float(number))
            case ast.Call(function, [first, *rest], keywords) if (
                name := ast.unparse(function).removeprefix("np.")
            ) in OPTIONS:
                if name in BASES and depth:
                    raise ModelError(f"{label} gives several columns, so it cannot stand inside another function")
                argument = self._node(first, depth + 1)
                if not any(argument.uses()):
                    raise ModelError(f"{label} reads no column")
                return Node(name, label, _options(name, rest, keywords), (argument,))
            case ast.Call():
                hint = "; C(...) marks categories" * label.startswith(("factor(", "as.factor("))
                raise ModelError(f"{label} is not allowed; the functions are {', '.join(OPTIONS)}{hint}")
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                operands = [left, right]
            case ast.UnaryOp(operator, operand):
                operands = [operand]
        if not operands or type(operator) not in OPERATORS:
            raise ModelError(f"{label} is not allowed; use columns, numbers, arithmetic and comparisons")
        return Node("operator", label, OPERATORS[type(operator)], tuple(self._node(o, depth + 1) for o in operands))


def _options(function: str, positional: list[ast.expr], keywords: list[ast.keyword]) -> dict[str, Any]:
    allowed = OPTIONS[function]
    given = [*zip(allowed, positional, strict=False), *((str(k.arg), k.value) for k in keywords)]
    if len(positional) > len(allowed) or any(name not in allowed for name, _ in given):
        raise ModelError(f"{function}() takes {', '.join(('one argument', *allowed))}")
    options = {name: ast.literal_eval(tree) for name, tree in given}
    for name, value in options.items():
        if name in LIMITS and not (type(value) is int and 1 <= value <= LIMITS[name]):
            raise ModelError(f"the {name} of {function}() must be a whole number from 1 to {LIMITS[name]:,}")
        if name.endswith("bound") and type(value) not in (int, float):
            raise ModelError(f"the {name} of {function}() must be a number")
        kinds = {int, float} if name == "knots" else {int, float, bool, str}
        if name in ("knots", "levels") and not (isinstance(value, list | tuple) and set(map(type, value)) <= kinds):
            raise ModelError(f"the {name} of {function}() must be a list of plain values")
    if "df" in allowed and ("df" in options) == ("knots" in options):
        raise ModelError(f"{function}() needs either df or knots")
    return options
