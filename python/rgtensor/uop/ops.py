"""Everything needed to inspect and rewrite graphs."""

from .. import _native
from ..primitives import Ops, ParamArg
from .node import UOp
from .patterns import PatternMatcher, UPat, graph_rewrite

__all__ = ["Ops", "ParamArg", "PatternMatcher", "UOp", "UPat", "Variable", "graph_rewrite", "resolve", "sint"]

# A size, which may vary.
sint = int | UOp
Variable = UOp


def _is_size(x: UOp) -> bool:
    return _native.is_size(x) or (x.op is Ops.CONST and type(x.arg) is int)


def resolve(x: UOp | bool, default: bool = True) -> bool:
    """A comparison of sizes, if their bounds decide it, and otherwise `default`.

    >>> n = UOp.variable("n", 1, 8)
    >>> resolve(n < 1), resolve(n < 9, False), resolve(n < 4, False)
    (False, True, False)
    """
    if not isinstance(x, UOp):
        return bool(x)
    if x.op not in (Ops.CMPLT, Ops.CMPLE) or not all(map(_is_size, x.src)):
        return default
    room = x.src[1] - x.src[0] - int(x.op is Ops.CMPLT)
    return room.vmin >= 0 or (room.vmax >= 0 and default)
