"""Rewriting graphs by rules. Matching and traversal run in Rust, and Python is called only on a match."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from .. import _native
from ..dtype import DType, Number
from ..primitives import Ops
from .node import UOp

_DTypes: TypeAlias = DType | Iterable[DType] | None
_COMMUTATIVE = (Ops.ADD, Ops.MUL, Ops.MAX, Ops.MIN, Ops.AND, Ops.OR, Ops.XOR, Ops.CMPEQ, Ops.CMPNE)
_ctx: contextvars.ContextVar[Any] = contextvars.ContextVar("ctx")


def _operator(op: Ops, reverse: bool = False) -> Callable[[UPat, UPat | Number], UPat]:
    def build(self: UPat, other: UPat | Number) -> UPat:
        other = other if isinstance(other, UPat) else UPat.const(other)
        return other.alu(op, self) if reverse else self.alu(op, other)

    return build


class UPat:
    """Matches the nodes that meet every condition given.

    `src` is a tuple of patterns for the sources in order, a list for them in any order, or one pattern for each of
    them. A `name` captures the node; used twice, it must match the same node both times.

    >>> x = UOp.arange(3)
    >>> (UPat.var("a") * 2).match(2 * x) == [{"a": x}]
    True
    """

    def __init__(
        self,
        op: Ops | Iterable[Ops] | None = None,
        dtype: _DTypes = None,
        src: UPat | tuple[UPat, ...] | list[UPat] | None = None,
        arg: Any = None,
        name: str | None = None,
        allow_any_len: bool = False,
    ) -> None:
        self.op = () if op is None else (op,) if isinstance(op, Ops) else tuple(op)
        self.match_dtype = () if dtype is None else (dtype,) if isinstance(dtype, DType) else tuple(dtype)
        self.src, self.arg, self.name, self.allow_any_len = src, arg, name, allow_any_len
        self.alternatives: tuple[UPat, ...] = ()

    @staticmethod
    def var(name: str | None = None, dtype: _DTypes = None) -> UPat:
        """Any node."""
        return UPat(dtype=dtype, name=name)

    @staticmethod
    def cvar(name: str | None = None, dtype: _DTypes = None) -> UPat:
        """Any constant."""
        return UPat(Ops.CONST, dtype, name=name)

    @staticmethod
    def const(b: Number, dtype: _DTypes = None) -> UPat:
        """A constant of this value. The two zeros differ."""
        return UPat(Ops.CONST, dtype, arg=b)

    @staticmethod
    def any(*alternatives: UPat) -> UPat:
        """Whatever one of these matches."""
        pattern = UPat()
        pattern.alternatives = alternatives
        return pattern

    def named(self, name: str) -> UPat:
        pattern = UPat.any(self)
        pattern.op, pattern.name = self.op, name
        return pattern

    def f(self, op: Ops, **kwargs: Any) -> UPat:
        """An operation whose only source matches this pattern."""
        return UPat(op, src=(self,), **kwargs)

    def alu(self, op: Ops, *others: UPat) -> UPat:
        """An operation on these sources, in either order if it commutes."""
        return UPat(op, src=[self, *others] if op in _COMMUTATIVE else (self, *others))

    def cast(self, dtype: _DTypes = None, **kwargs: Any) -> UPat:
        return self.f(Ops.CAST, dtype=dtype, **kwargs)

    def bitcast(self, dtype: _DTypes = None) -> UPat:
        return self.f(Ops.BITCAST, dtype=dtype)

    def or_casted(self, name: str | None = None) -> UPat:
        return UPat.any(self if name is None else self.named(name), self.cast(name=name))

    def where(self, x: UPat | Number, y: UPat | Number) -> UPat:
        return self.alu(Ops.WHERE, *(side if isinstance(side, UPat) else UPat.const(side) for side in (x, y)))

    def match(self, uop: UOp, store: dict[str, UOp] | None = None) -> list[dict[str, UOp]]:
        """The captures of every way in which the node matches, that agree with those in `store`."""
        known = store or {}
        found = _native.matches(self, uop)
        return [known | one for one in found if all(known.get(name, node) is node for name, node in one.items())]

    def __neg__(self) -> UPat:
        return self.f(Ops.NEG)

    def __invert__(self) -> UPat:
        return self.f(Ops.NOT)

    __add__, __radd__ = _operator(Ops.ADD), _operator(Ops.ADD, True)
    __sub__, __rsub__ = _operator(Ops.SUB), _operator(Ops.SUB, True)
    __mul__, __rmul__ = _operator(Ops.MUL), _operator(Ops.MUL, True)
    __truediv__, __rtruediv__ = _operator(Ops.FDIV), _operator(Ops.FDIV, True)
    __floordiv__, __rfloordiv__ = _operator(Ops.FLOORDIV), _operator(Ops.FLOORDIV, True)
    __mod__, __rmod__ = _operator(Ops.FLOORMOD), _operator(Ops.FLOORMOD, True)
    __and__, __or__, __xor__ = _operator(Ops.AND), _operator(Ops.OR), _operator(Ops.XOR)
    __lshift__, __rshift__ = _operator(Ops.SHL), _operator(Ops.SHR)
    __lt__, __gt__ = _operator(Ops.CMPLT), _operator(Ops.CMPLT, True)
    __le__, __ge__ = _operator(Ops.CMPLE), _operator(Ops.CMPLE, True)
    eq, ne, maximum, minimum = _operator(Ops.CMPEQ), _operator(Ops.CMPNE), _operator(Ops.MAX), _operator(Ops.MIN)


def _rule(pattern: UPat, callback: Callable[..., Any]) -> tuple[str, UPat, Callable[..., Any]]:
    name = getattr(callback, "__name__", repr(callback))
    if code := getattr(callback, "__code__", None):
        name += f" ({code.co_filename}:{code.co_firstlineno})"
    if "ctx" in inspect.signature(callback).parameters:
        return name, pattern, lambda **captures: callback(ctx=_ctx.get(), **captures)
    return name, pattern, callback


def _with_ctx(ctx: Any, run: Callable[..., Any], *arguments: Any) -> Any:
    token = _ctx.set(ctx)
    try:
        return run(*arguments)
    finally:
        _ctx.reset(token)


class PatternMatcher:
    """Rules in order of priority. A callback takes the captures by name, and `ctx` if it asks for that, and returns
    the replacement or `None`."""

    def __init__(self, patterns: Sequence[tuple[UPat, Callable[..., Any]]]) -> None:
        self.patterns = list(patterns)
        self._matcher = _native.Matcher([_rule(*pair) for pair in self.patterns])

    def __add__(self, more: PatternMatcher) -> PatternMatcher:
        return PatternMatcher(self.patterns + more.patterns)

    def rewrite(self, uop: UOp, ctx: Any = None) -> Any:
        """What the first rule that changes this one node gives, or `None`."""
        return _with_ctx(ctx, self._matcher.rewrite_node, uop)


def graph_rewrite(
    sink: UOp, pm: PatternMatcher, ctx: Any = None, bottom_up: bool = False, name: str | None = None
) -> UOp:
    """The graph once no rule applies anywhere in it. Rules that never settle end in an error that names them.

    Rules see a node once its sources are settled; with `bottom_up`, they see it before that as well.

    >>> x = UOp.arange(3)
    >>> doubling = PatternMatcher([(UPat.var("a") + UPat.var("a"), lambda a: a * 2)])
    >>> graph_rewrite((x + x).sum(), doubling) is (x * 2).sum()
    True
    """
    try:
        rewritten: UOp = _with_ctx(ctx, pm._matcher.rewrite_graph, sink, bottom_up)
    except Exception as error:
        if name is not None:
            error.add_note(f"in the rewrite {name!r}")
        raise
    return rewritten
