"""Users' own WGSL, as operations on tensors."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _native
from .device import default_device
from .dtype import DType, dtypes, to_dtype
from .tensor import Tensor
from .transforms.differentiation import vjp
from .uop.node import UOp

Form = tuple[DType, tuple[int, ...]]
Constants = tuple[tuple[str, str, Any], ...]

_ELEMENTS = {dtypes.float32: "f32", dtypes.int32: "i32", dtypes.uint32: "u32"}
_MAX_WORKGROUPS = 65_535


class wgsl_kernel:
    """An operation that runs a compute shader, whose entry point is `main`.

    Each input and output is declared for it, as a row-major `array` of its name, with the constants `name_size` and
    `name_shape`. Outputs start as zeros, and those named in `atomic` have atomic elements. Keywords of a call become
    constants too, and are passed to each function below.

    `outputs` gives, for each name, an input whose shape and dtype it has, or a function from the inputs to
    `(shape, dtype)`. `workgroups(*inputs)` gives the size of the grid, on up to three axes. `definition(*inputs)`
    computes the same with tensor operations, for other devices. `gradient(cotangent, output, *inputs)` gives a gradient
    or `None` for each input; with several outputs its first two arguments are tuples. Without it, the definition's
    gradient is used.

    >>> square = wgsl_kernel(
    ...     '''@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    ...         if id.x < x_size { y[id.x] = x[id.x] * x[id.x]; }
    ...     }''',
    ...     inputs=["x"],
    ...     outputs={"y": "x"},
    ...     workgroups=lambda x: (x.numel() + 63) // 64,
    ...     definition=lambda x: x * x,
    ... )
    >>> square(Tensor([2.0, 3.0])).tolist()
    [4.0, 9.0]
    """

    def __init__(
        self,
        source: str,
        inputs: Sequence[str],
        outputs: Mapping[str, str | Callable[..., tuple[Sequence[int], Any]]],
        workgroups: Callable[..., int | Sequence[int]],
        *,
        gradient: Callable[..., Any] | None = None,
        definition: Callable[..., Any] | None = None,
        atomic: Sequence[str] = (),
        name: str = "wgsl_kernel",
    ) -> None:
        if not isinstance(source, str) or isinstance(inputs, str) or not isinstance(outputs, Mapping):
            raise TypeError(f"{name}: expected the shader's text, a list of inputs' names, and a dict of outputs")
        self._source, self._inputs, self._outputs, self._name = source, list(inputs), dict(outputs), name
        self._workgroups, self._gradient, self._definition, self._atomic = workgroups, gradient, definition, set(atomic)
        names = [*inputs, *outputs]
        if not inputs or not outputs or len(set(names)) < len(names):
            raise ValueError(f"{name}: it needs an input and an output, each with a name of its own, and has {names}")
        self._check_names(names)
        like = {form for form in outputs.values() if not callable(form)}
        for kind, unknown in [("input", like - set(inputs)), ("output", self._atomic - set(outputs))]:
            if unknown:
                raise ValueError(f"{name}: {unknown.pop()!r} is not the name of an {kind}")
        # Nodes are shared only if their rules are the same object.
        self._rule = functools.lru_cache(maxsize=256)(lambda *key: functools.partial(self._gradients, *key))
        self._check = functools.lru_cache(maxsize=256)(self._compile)

    def __call__(self, *inputs: Tensor, **constants: float) -> Any:
        """The output, or a tuple of them."""
        if len(inputs) != len(self._inputs) or not all(isinstance(x, Tensor) for x in inputs):
            given = ", ".join(type(x).__name__ for x in inputs)
            raise TypeError(f"{self._name}: expected a tensor for each of {self._inputs}, and got ({given})")
        self._check_names(list(constants))
        key = tuple((name, self._literal(name, value), value) for name, value in constants.items())
        devices = {x.device for x in inputs} - {None}
        if len(devices) > 1:
            raise ValueError(f"{self._name}: its inputs are on {' and '.join(sorted(map(str, devices)))}; use to()")
        device = devices.pop() if devices else default_device()
        forms = [self._form(name, inputs, constants) for name in self._outputs]
        if isinstance(device, str) and device.startswith(("WEBGPU", "NULL")):
            values, has_gradient = self._run(device, inputs, forms, key), False
        else:
            values, has_gradient = self._defined(device, inputs, forms, constants), self._gradient is None
        if not has_gradient:
            values = [
                value._with_gradient(self._rule(at, key), *inputs) if value.is_floating_point() else value
                for at, value in enumerate(values)
            ]
        return values[0] if len(values) == 1 else tuple(values)

    def _check_names(self, names: Sequence[str]) -> None:
        for name in names:
            if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
                raise ValueError(f"{self._name}: {name!r} cannot be a name in a shader")

    def _literal(self, name: str, value: Any) -> str:
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, bool | int | float) or not math.isfinite(value):
            raise TypeError(f"{self._name}: the constant {name} must be a bool or a finite number, not {value!r}")
        return repr(value).lower()

    def _form(self, name: str, inputs: Sequence[Tensor], constants: dict[str, Any]) -> tuple[DType, tuple[Any, ...]]:
        if isinstance(form := self._outputs[name], str):
            like = inputs[self._inputs.index(form)]
            return like.dtype, like.shape
        shape, dtype = form(*inputs, **constants)
        return to_dtype(dtype), tuple(shape)

    def _defined(
        self, device: Any, inputs: Sequence[Tensor], forms: list[Form], constants: dict[str, Any]
    ) -> list[Tensor]:
        if self._definition is None:
            raise NotImplementedError(
                f"{self._name}: a shader cannot run on {device}; give it a definition, or use WEBGPU"
            )
        values = _listed(self._definition(*inputs, **constants))
        found = [(x.dtype, x.shape) if isinstance(x, Tensor) else x for x in values]
        if found != forms:
            raise ValueError(f"{self._name}: its outputs are declared as {forms}, and its definition gives {found}")
        return values

    def _run(self, device: str, inputs: Sequence[Tensor], forms: list[Form], constants: Constants) -> list[Tensor]:
        given: list[Any] = [(x.dtype, x.shape) for x in inputs]
        declarations = [self._declared(at, *form) for at, form in enumerate(given + forms)]
        declarations += [f"const {name} = {text};" for name, text, _ in constants]
        if not any(math.prod(shape) for _, shape in forms):
            return [Tensor.zeros(shape, dtype=dtype, device=device) for dtype, shape in forms]
        grid = self._grid(self._workgroups(*inputs, **{name: value for name, _, value in constants}))
        # The user's lines come first, so that they keep their numbers.
        shader = (self._name, "\n".join([self._source, *declarations]), tuple(forms), grid)
        self._check(shader, tuple(x.nbytes() for x in inputs), device)
        first, *others = (x.uop.detach().to(device) for x in inputs)
        node = first._apply("shader", shader, *others)
        return [Tensor(node._apply("result", at)) for at in range(len(forms))]

    def _declared(self, at: int, dtype: DType, shape: tuple[Any, ...]) -> str:
        name = [*self._inputs, *self._outputs][at]
        if dtype not in _ELEMENTS or (name in self._atomic and dtype is dtypes.float32):
            kinds = "int32 or uint32" if name in self._atomic else "float32, int32 or uint32"
            raise TypeError(f"{self._name}: {name} is {dtype.name}, and must be {kinds}; cast or bitcast it")
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
            raise ValueError(f"{self._name}: {name} has the shape {shape}, and a shader needs sizes that are known")
        element = f"atomic<{_ELEMENTS[dtype]}>" if name in self._atomic else _ELEMENTS[dtype]
        access = "read" if at < len(self._inputs) else "read_write"
        text = f"@group(0) @binding({at + 1}) var<storage, {access}> {name}: array<{element}>;"
        text += f" const {name}_size = {math.prod(shape)}u;"
        return text + (f" const {name}_shape = array({', '.join(f'{size}u' for size in shape)});" if shape else "")

    def _grid(self, sizes: int | Sequence[int]) -> tuple[int, ...]:
        grid = tuple(map(operator.index, _listed(sizes)))
        if not 1 <= len(grid) <= 3 or not all(0 <= size <= _MAX_WORKGROUPS for size in grid):
            raise ValueError(f"{self._name}: a grid has up to three axes of {_MAX_WORKGROUPS} workgroups, not {grid}")
        return (*grid, 1, 1)[:3]

    def _compile(self, shader: Any, input_bytes: tuple[int, ...], device: str) -> None:
        """So that a mistake is reported by the call, and not by whatever first reads the result."""
        try:
            _native.compile_shader(shader, input_bytes, device)
        except RuntimeError as error:
            if type(error.__cause__).__name__ != "GPUValidationError" or "device is lost" in str(error):
                raise
            lines = [int(line) for line in re.findall(r"wgsl:(\d+):", str(error))]
            lines += [int(line) for line in re.findall(r"^ *(\d+) │.*\n[ │]*\^", str(error), re.MULTILINE)]
            own = [line for line in lines if line <= self._source.count("\n") + 1]
            place = f"line {max(own)} of the shader" if own else "the shader"
            raise ValueError(f"{self._name}: {place} is wrong\n{error.__cause__}") from None

    def _gradients(self, output: int, key: Constants, cotangent: UOp, _: UOp, *nodes: UOp) -> list[UOp | None]:
        """What one output's cotangent gives to each input."""
        inputs, constants = [Tensor(node) for node in nodes], {name: value for name, _, value in key}
        values = _listed(self(*inputs, **constants))
        cotangents = [Tensor(cotangent if at == output else y.uop.const_like(0)) for at, y in enumerate(values)]
        if self._gradient is not None:
            pair = [each[0] if len(each) == 1 else tuple(each) for each in (cotangents, values)]
            found = _listed(self._gradient(*pair, *inputs, **constants))
        elif (definition := self._definition) is not None:
            found = vjp(lambda *xs: _listed(definition(*xs, **constants))[output], *inputs)[1](cotangents[output])
        else:
            raise NotImplementedError(f"{self._name}: it has neither a gradient nor a definition; detach its inputs")
        fits = [part is None or (isinstance(part, Tensor) and part.shape == x.shape) for part, x in zip(found, inputs)]
        if len(found) != len(inputs) or not all(fits):
            shapes = [x.shape for x in inputs]
            raise ValueError(f"{self._name}: its gradient must give None or a tensor for each of {shapes}, not {found}")
        return [None if part is None else part.uop for part in found]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]
