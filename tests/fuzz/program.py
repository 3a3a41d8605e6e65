"""A program, as lines of text in both vocabularies, and how we run it."""

import enum
import functools
from dataclasses import dataclass, field

import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)
import numpy as np
from rgtensor import Tensor, Variable, checkpoint, cond, fori_loop, jit, nn, scan, vjp, vmap, while_loop
from rgtensor.objects import Sealed

BATCHING = {"vmap", "scan", "variable"}
TRACING = {"checkpoint", "cond", "jit", *BATCHING}


class Kind(enum.Enum):
    """What a step does, and so how far a right answer may be from NumPy's."""

    EXACT = enum.auto()
    EITHER_ZERO = enum.auto()
    ROUNDED = enum.auto()
    # In any order, so each term may be off by a rounding.
    SUMMED = enum.auto()
    # Each element may be off by a rounding of the largest.
    NORMWISE = enum.auto()
    VIEW = enum.auto()
    # A statement, whose first operand changes.
    WRITE = enum.auto()
    # A statement that computes a value early, and changes nothing.
    HINT = enum.auto()


@dataclass(frozen=True)
class Step:
    name: str
    ours: str
    numpy: str
    operands: tuple[str, ...]
    kind: Kind
    dtype: str

    @property
    def line(self):
        return self.ours if self.kind in (Kind.WRITE, Kind.HINT) else f"{self.name} = {self.ours}"


@dataclass(frozen=True)
class Program(Sealed):
    seed: int
    inputs: dict[str, np.ndarray]
    steps: list[Step]
    outputs: list[str]
    # Of "checkpoint", "cond", "grad", "vmap", "scan", "variable", "jit" and "shard", from the innermost outwards.
    transforms: list[str] = field(default_factory=list)

    def __str__(self):
        inputs = [
            f"{name} = Tensor(np.array({array.tolist()}, '{array.dtype}').reshape({array.shape}))"
            for name, array in self.inputs.items()
        ]
        ending = f"return {', '.join(self.outputs)}"
        return "\n".join(
            [f"# seed {self.seed} {self.transforms}", *inputs, *(step.line for step in self.steps), ending]
        )

    def cases(self):
        """Two sets of inputs where one would not show a mix-up: a jit's replay, or a batch."""
        first = list(self.inputs.values())
        return [first, [np.flip(array).copy() for array in first]][: 1 + bool(TRACING & {*self.transforms})]

    def weights(self, results):
        """The cotangents for a gradient."""
        rng = np.random.default_rng(self.seed)
        return [rng.integers(-3, 4, result.shape).astype(np.float32) for result in results]


@functools.lru_cache(maxsize=4096)
def compiled(text, mode):
    return compile(text, text, mode)


def levels(format, shape):
    """A matrix that the format holds exactly, since each group of 32 has the ends of its range."""
    least, greatest = {"int8": (-127, 127), "int4": (0, 15)}[format]
    values = np.random.default_rng(shape).integers(least, greatest, shape)
    values[:, ::32], values[:, 1::32] = greatest, least
    return (values / 128).astype(np.float32)


def packed(format, shape, device):
    layer = nn.Embedding(*shape)
    layer.weight = Tensor(levels(format, shape))
    return nn.quantize(layer, format, 32)[0].to(device)


NAMES = {each.__name__: each for each in (Tensor, checkpoint, cond, fori_loop, packed, while_loop)}
NAMES |= {"np": np, "inf": np.inf, "nan": np.nan}


def apply(program, tensors, is_traced=False):
    values = NAMES | dict(zip(program.inputs, tensors))
    for step in program.steps:
        if not (is_traced and ".numpy()" in step.ours):
            exec(compiled(step.line, "exec"), values)
    results = [values[name] for name in program.outputs]
    # What nothing holds may be overwritten in place.
    values.clear()
    return results


def row_by_row(function):
    return lambda *batches: scan(lambda carry, rows: (carry, function(*rows)), Tensor(0), batches)[1]


def recomputed(function):
    # A program may write its inputs, which a checkpoint must leave alone.
    return checkpoint(lambda *tensors: function(*(x.clone() for x in tensors)))


def in_a_branch(function):
    def other(*tensors):
        return [result.zeros_like() for result in function(*tensors)]

    return lambda *tensors: cond(Tensor(False, tensors[0].device), other, function, *tensors)


def with_a_variable_batch(function):
    """Traces it on one row, and replays it on two of a possible four."""
    traced = jit(lambda count, *batches: function(*(batch[:count] for batch in batches)))

    def replayed(*batches):
        return [traced(Variable("n", 1, 4).bind(count), *(x.cat(x).clone() for x in batches)) for count in (1, 2)][1]

    return replayed


def with_gradients(program, function):
    def both(*tensors):
        results, pull = vjp(function, *tensors)
        return [*results, *pull([Tensor(weight) for weight in program.weights(results)])]

    return both


def run(program, device):
    """For each case, the outputs, and then the inputs' gradients if those are asked for."""
    transforms, cases = program.transforms, program.cases()

    def function(*tensors):
        return apply(program, tensors, bool(TRACING & {*transforms}))

    function = recomputed(function) if "checkpoint" in transforms else function
    function = in_a_branch(function) if "cond" in transforms else function

    def placed(array):
        if "shard" not in transforms:
            return Tensor(array)
        axis = (program.seed + array.size) % (array.ndim + 1)
        return Tensor(array).shard((device, "CPU:1"), axis if axis < array.ndim else None).clone()

    def read(results):
        if program.seed % 3 == 0:
            Tensor.realize(*results)
        return [result.numpy() for result in results]

    function = with_gradients(program, function) if "grad" in transforms else function
    if "scan" in transforms:
        function = row_by_row(function)
    elif BATCHING & {*transforms}:
        function = vmap(function)
    function = with_a_variable_batch(function) if "variable" in transforms else function
    function = jit(function) if "jit" in transforms and "variable" not in transforms else function
    if not BATCHING & {*transforms}:
        return [read(function(*map(placed, case))) for case in cases]
    stacked = read(function(*(placed(np.stack(arrays)) for arrays in zip(*cases))))
    return [[array[at, ...] for array in stacked] for at in range(len(cases))]
