"""The graph's nodes."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _native
from ..dtype import AddrSpace, DType, dtypes, upper_bound
from ..operations import Operations
from ..primitives import Ops

_STORAGE = (Ops.BUFFER, Ops.ALLOC, Ops.PARAM)
_MAX_REPR_LINES = 40


class UOp(Operations):
    """An immutable node, with all of a tensor's operations. Equal nodes are one object, so `==` is identity.

    >>> x = UOp.arange(3)
    >>> UOp(Ops.ADD, src=(x, x)) is x + x
    True
    >>> x * 2
    %0 = UOp(Ops.ARANGE, dtypes.int32, arg=3)  # (3,)
    %1 = UOp(Ops.CONST, dtypes.int32, arg=2)  # ()
    UOp(Ops.MUL, dtypes.int32, src=(%0, %1))  # (3,)
    """

    def __new__(cls, op: Ops, dtype: DType | None = None, src: Sequence[UOp] = (), arg: Any = None) -> UOp:
        node = UOp._build(Ops(op), arg, dtype, src)
        if dtype is not None and node.dtype is not dtype:
            raise TypeError(f"{op.value}: these sources and argument give {node.dtype}, not {dtype}")
        return node

    @property
    def op(self) -> Ops:
        return Ops(self._op)

    @property
    def src(self) -> tuple[UOp, ...]:
        return self._src

    @property
    def arg(self) -> Any:
        return self._arg

    @property
    def addrspace(self) -> AddrSpace | None:
        return AddrSpace.GLOBAL if self._op in _STORAGE else None

    def has_buffer_identity(self) -> builtins.bool:
        """Whether it stands for storage of its own, and not for an expression."""
        return self._op in (Ops.BUFFER, Ops.ALLOC, Ops.STORE)

    def replace(self, **changes: Any) -> UOp:
        """The node with another `op`, `dtype`, `src` or `arg`."""
        if unknown := changes.keys() - {"op", "dtype", "src", "arg"}:
            raise TypeError(f"replace: a UOp has no {min(unknown)}")
        op = changes.get("op", self.op)
        # Other nodes take their dtype from their sources and argument.
        dtype = self.dtype if op in (Ops.CONST, Ops.ARANGE) else None
        arg = changes["dtype"] if op in (Ops.CAST, Ops.BITCAST) and "dtype" in changes else self.arg
        return UOp(op, changes.get("dtype", dtype), changes.get("src", self.src), changes.get("arg", arg))

    def toposort(self, gate: Callable[[UOp], object] | None = None) -> dict[UOp, None]:
        """Every node beneath this one, each after its sources. The walk does not enter one that `gate` refuses."""
        return dict.fromkeys(_native.toposort(self, gate))

    def substitute(self, dvars: Mapping[UOp, UOp]) -> UOp:
        """The graph with each key replaced by its value. Replacements are not searched again."""
        return _native.substitute(self, list(dvars.items()))

    def sink(*nodes: UOp) -> UOp:
        """One root that holds all of these nodes."""
        return UOp(Ops.SINK, src=nodes)

    @staticmethod
    def variable(name: str, min_val: builtins.int, max_val: builtins.int) -> UOp:
        """An integer within inclusive bounds, which can be a size, an offset or a value."""
        return UOp(Ops.VARIABLE, arg=(name, min_val, max_val, None))

    def bind(self, val: builtins.int) -> UOp:
        """The variable with a value."""
        if self._op != Ops.VARIABLE:
            raise TypeError(f"bind: {self.op} is not a variable")
        return UOp(Ops.VARIABLE, arg=(*self.arg[:3], val))

    @property
    def val(self) -> Any:
        """The number that a constant is, or that a variable is bound to."""
        return self.arg if self._op == Ops.CONST else self.unbind()[1]

    @property
    def expr(self) -> str:
        """A variable's name."""
        if self._op != Ops.VARIABLE:
            raise TypeError(f"expr: {self.op} is not a variable")
        return str(self.arg[0])

    def unbind(self) -> tuple[UOp, builtins.int]:
        """A bound variable without its value, and the value."""
        if self._op != Ops.VARIABLE or self.arg[3] is None:
            raise TypeError(f"unbind: {self.op} is not a bound variable")
        return UOp.variable(*self.arg[:3]), self.arg[3]

    @property
    def vmin(self) -> builtins.int:
        """The least that a size can be."""
        return -upper_bound(-self)

    @property
    def vmax(self) -> builtins.int:
        """The most that a size can be."""
        return upper_bound(self)

    @property
    def is_realized(self) -> builtins.bool:
        """Whether it is data, which needs no computing."""
        return self._op == Ops.BUFFER

    def __index__(self) -> builtins.int:
        """Where only a plain number will do, a bound variable gives its value, and jit traces again for each."""
        if self.ndim or not dtypes.is_int(self.dtype):
            raise TypeError(f"only an integer with no axes can be an index, not {self.dtype.name} {self.shape}")
        return int(self)

    def __copy__(self) -> UOp:
        return self

    def __deepcopy__(self, _: object) -> UOp:
        return self

    def __repr__(self) -> str:
        numbers = {node: number for number, node in enumerate(self.toposort())}
        shown = list(numbers)[-_MAX_REPR_LINES:]
        lines = [f"... {len(numbers) - len(shown)} earlier nodes"] if len(shown) < len(numbers) else []
        for node in shown:
            sources = ", ".join(f"%{numbers[source]}" for source in node.src)
            arg = f"<{len(node.arg[0])} carried values>" if node.op is Ops.LOOP else repr(node.arg)
            fields = [repr(node.op), repr(node.dtype)]
            fields += [f"src=({sources})"] * bool(sources) + [f"arg={arg}"] * (node.arg is not None)
            name = "" if node is self else f"%{numbers[node]} = "
            lines.append(f"{name}UOp({', '.join(fields)})" + (f"  # {node.shape}" if len(shown) > 1 else ""))
        return "\n".join(lines)
