"""What a node can do, and the argument of those that stand for storage."""

import enum
from dataclasses import dataclass

from ._native import Buffer
from .dtype import AddrSpace, DType


class Ops(enum.StrEnum):
    """The primitives. docs/rewriting.md gives each one's sources and argument."""

    BUFFER = enum.auto()
    ALLOC = enum.auto()
    PARAM = enum.auto()
    CONST = enum.auto()
    VARIABLE = enum.auto()
    ARANGE = enum.auto()

    WHERE = enum.auto()
    CAST = enum.auto()
    BITCAST = enum.auto()

    NEG = enum.auto()
    ABS = enum.auto()
    NOT = enum.auto()
    RELU = enum.auto()
    FLOOR = enum.auto()
    CEIL = enum.auto()
    TRUNC = enum.auto()
    ROUND = enum.auto()
    SQRT = enum.auto()
    EXP = enum.auto()
    EXP2 = enum.auto()
    EXPM1 = enum.auto()
    LOG = enum.auto()
    LOG2 = enum.auto()
    LOG1P = enum.auto()
    SIN = enum.auto()
    COS = enum.auto()
    ATAN = enum.auto()
    TANH = enum.auto()
    SIGMOID = enum.auto()
    ERF = enum.auto()
    REAL = enum.auto()
    IMAG = enum.auto()

    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    FDIV = enum.auto()
    FLOORDIV = enum.auto()
    FLOORMOD = enum.auto()
    CDIV = enum.auto()
    CMOD = enum.auto()
    POW = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()
    CMPLT = enum.auto()
    CMPLE = enum.auto()
    CMPEQ = enum.auto()
    CMPNE = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    SHL = enum.auto()
    SHR = enum.auto()
    THREEFRY = enum.auto()
    COMPLEX = enum.auto()

    RESHAPE = enum.auto()
    PERMUTE = enum.auto()
    EXPAND = enum.auto()
    PAD = enum.auto()
    SHRINK = enum.auto()
    FLIP = enum.auto()
    WINDOW = enum.auto()
    VIEW = enum.auto()

    FOLD = enum.auto()
    CONCAT = enum.auto()
    REDUCE = enum.auto()
    CONTRACT = enum.auto()
    DEQUANTIZE = enum.auto()
    PACKED_PRODUCT = enum.auto()
    GATHER = enum.auto()
    SCATTER = enum.auto()
    UPDATE = enum.auto()
    SCAN = enum.auto()
    ARGSORT = enum.auto()
    SORT = enum.auto()
    ATTENTION = enum.auto()
    ATTENTION_PART = enum.auto()

    STORE = enum.auto()
    CONTIGUOUS = enum.auto()
    DETACH = enum.auto()
    COPY = enum.auto()
    HOST_CALL = enum.auto()
    CUSTOM_GRADIENT = enum.auto()
    LOOP = enum.auto()
    RESULT = enum.auto()
    SINK = enum.auto()
    SHADER = enum.auto()
    LIBRARY = enum.auto()

    def __repr__(self) -> str:
        return f"Ops.{self.name}"

    __str__ = __repr__


@dataclass(frozen=True)
class ParamArg:
    """The argument of `BUFFER`, `ALLOC` and `PARAM`. The slot tells apart leaves that are otherwise alike."""

    slot: int
    dtype: DType
    shape: tuple[int, ...] = ()
    device: str | tuple[str, ...] | None = None
    axis: int | None = None
    buffer: Buffer | None = None

    @property
    def addrspace(self) -> AddrSpace:
        return AddrSpace.GLOBAL
