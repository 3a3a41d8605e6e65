import math

import numpy as np

from .case import ANY, N, bools, case, complexes, floats, functional, ints, method, named, positive

x, p, z, i, b = floats(ANY), positive(ANY), complexes(ANY), ints(ANY), bools(ANY)
unit = floats(ANY, low=-0.9, high=0.9)
erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


for name in [
    "abs",
    "ceil",
    "floor",
    "trunc",
    "round",
    "sign",
    "square",
    "exp",
    "exp2",
    "expm1",
    "sin",
    "cos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
]:
    method(name, getattr(np, name), x)
for name in ["sqrt", "log", "log2", "log10", "log1p", "reciprocal"]:
    method(name, getattr(np, name), p)
for name in ["tan", "asin", "acos", "atanh"]:
    method(name, getattr(np, name), unit)
for name in ["isnan", "isinf", "isfinite", "logical_not"]:
    method(name, getattr(np, name), x)
method("acosh", np.acosh, floats(ANY, low=1.1, high=4))
method("neg", np.negative, x)
method("rsqrt", lambda x: x**-0.5, p)
method("erf", erf, x)
method("sigmoid", sigmoid, x)
method("bitwise_not", np.invert, i)

wide = floats(ANY, low=-8, high=8)
for name, reference in {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "logsigmoid": lambda x: np.log(sigmoid(x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "softsign": lambda x: x / (1 + abs(x)),
}.items():
    method(name, reference, wide, torch=functional(name))
method(
    "selu",
    lambda x: 1.0507 * np.where(x > 0, x, 1.67326 * np.expm1(x)),
    wide,
    # PyTorch's constants have more digits than tinygrad's.
    torch=lambda t, x: 1.0507 * t.nn.functional.elu(x, 1.67326),
)
method("swish", lambda x: x * sigmoid(x), x, torch=functional("silu"))
method("quick_gelu", lambda x: x * sigmoid(1.702 * x), x, torch=lambda _, x: x * (1.702 * x).sigmoid())
case("celu", lambda x: x.celu(2), lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2)), x, torch=functional("celu", 2))
case("gelu exact", lambda x: x.gelu("none"), lambda x: x * (1 + erf(x / 2**0.5)) / 2, wide, torch=functional("gelu"))
method(
    "gelu",
    lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    wide,
    torch=functional("gelu", approximate="tanh"),
)

for name, reference in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}.items():
    method(name, reference, x, p)
    case(f"{name} broadcast", lambda a, b, name=name: getattr(a, name)(b), reference, floats(N, 1), positive(5))
    case(f"{name} complex", lambda a, b, name=name: getattr(a, name)(b), reference, z, z)
for name in ["maximum", "minimum", "logaddexp", "copysign", "fmod"]:
    method(name, getattr(np, name), x, x)
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    method(name, getattr(np, name), i, i)
nonzero, count = ints(ANY, low=1, high=5), ints(ANY, low=0, high=8)
method("mod", np.mod, x, x, torch=named("remainder"))
method("pow", np.power, p, x)
method("eq", np.equal, count, count)
method("ne", np.not_equal, count, count)
method("lshift", np.left_shift, i, count, torch=named("bitwise_left_shift"))
method("rshift", np.right_shift, i, count, torch=named("bitwise_right_shift"))
method("lerp", lambda a, b, w: a + (b - a) * w, x, x, unit)
method("usum", lambda a, b, c: a + b + c, x, x, x, torch=lambda _, a, b, c: a + b + c)
method("uprod", lambda a, b, c: a * b * c, x, x, x, torch=lambda _, a, b, c: a * b * c)
method("where", np.where, b, x, x, torch=named("where"))
case("masked_fill", lambda x, m: x.masked_fill(m, 7), lambda x, m: np.where(m, 7, x), x, b)
case("clamp", lambda x: x.clamp(-1, 0.5), lambda x: np.clip(x, -1, 0.5), x)
case("clip tensors", lambda x, a, b: x.clip(a, b), np.clip, x, unit, p)
case("isclose", lambda a, b: a.isclose(b, 0.5, 0.1), lambda a, b: np.isclose(a, b, 0.5, 0.1), x, x)
case("div trunc", lambda a, b: a.div(b, rounding_mode="trunc"), lambda a, b: np.trunc(a / b), i, nonzero)
case("div floor", lambda a, b: a.div(b, rounding_mode="floor"), np.floor_divide, x, p)
for name, formula, *inputs in [
    ("operators", lambda a, b: (1 - a) * -b / 3 + 2 / b - abs(a) ** 3 + 2**a + b**-1 + b**0.5 + b**1.7, x, p),
    ("operators on integers", lambda a, b: (a // b, a % b, 7 // b, 7 % -b, a**2, a / b, a & 3 | ~b ^ 1), i, nonzero),
    ("operators that compare", lambda a, b: (a < b, a <= b, a > b, a >= b, a > 3), count, count),
    ("real", lambda a: a.real * 2, z),
    ("imag", lambda a: a.imag * 2, z),
    ("conj", lambda a, b: a.conj() * b, z, z),
    ("abs complex", abs, z),
    ("pow complex", lambda a, b: a**b, z, z),
    ("mul real by complex", lambda a, b: a * b * 2j, x, z),
]:
    case(name, formula, formula, *inputs)
for name in ["exp", "log", "sqrt", "sin", "cos"]:
    case(f"{name} complex", lambda a, name=name: getattr(a, name)(), getattr(np, name), z)
case("cast", lambda x: (x * 3).cast("int16"), lambda x: (x * 3).astype(np.int16), x, torch=lambda _, x: (x * 3).short())
for name, dtype in {"int": np.int32, "short": np.int16, "long": np.int64, "bool": bool}.items():
    method(name, lambda x, dtype=dtype: x.astype(dtype), wide)
for name in ["half", "bfloat16", "float", "double"]:
    method(name, np.float64, i)
for name in ["contiguous", "clone"]:
    method(name, np.copy, x)
method("contiguous_backward", np.copy, x, torch=named("clone"))
case("detach", lambda x: x.detach() > 0, lambda x: x > 0, x)
case(
    "sequential", lambda x: x.sequential([abs, lambda y: y + 1]), lambda x: abs(x) + 1, x, torch=lambda _, x: abs(x) + 1
)
