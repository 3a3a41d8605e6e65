"""Everything needed to inspect and rewrite graphs."""

from ..primitives import Ops, ParamArg
from .node import UOp
from .patterns import PatternMatcher, UPat, graph_rewrite

__all__ = ["Ops", "ParamArg", "PatternMatcher", "UOp", "UPat", "graph_rewrite"]
