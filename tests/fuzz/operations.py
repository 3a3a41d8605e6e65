"""The steps that a program may take. Each is given the builder, and a value's name and array, and may decline."""

import math

import numpy as np

from tests.checks import kind_of

from .program import Kind

EXACT, EITHER_ZERO, ROUNDED, SUMMED, NORMWISE, VIEW, WRITE, HINT = Kind
OPERATIONS = []


def operation(weight, kinds="biufc", min_rank=0):
    def register(function):
        def guarded(b, x, array):
            if kind_of(array.dtype) in kinds and array.ndim >= min_rank:
                function(b, x, array)

        OPERATIONS.extend([guarded] * weight)

    return register


def inexact(array):
    return array.dtype.name if kind_of(array.dtype) in "fc" else "float32"


def real(array):
    return {"complex64": "float32", "complex128": "float64"}.get(array.dtype.name, array.dtype.name)


def summed(array):
    is_narrow = array.dtype.kind in "biu" and array.itemsize < 4
    return ("uint32" if array.dtype.kind == "u" else "int32") if is_narrow else array.dtype.name


def number(b, array):
    if kind_of(array.dtype) in "fc":
        return b.choice(["0.5", "2", "-1", "1", "3", "-1.5"] + ["0.0", "-0.0", "inf", "nan"] * (not b.is_smooth))
    return b.choice({"b": ["True", "False"], "u": ["0", "1", "2", "7"], "i": ["0", "1", "-1", "3"]}[array.dtype.kind])


def axis_of(b, array):
    return b.between(0, array.ndim - 1)


def axes_of(b, array):
    return tuple(axis for axis in range(array.ndim) if b.chance(0.5))


def divisible(b, x, array):
    """The value, or for a smooth program one that keeps away from zero."""
    return b.add("({0}.abs() ** 2 + 1).cast({0}.dtype)", "abs({0}) ** 2 + 1", SUMMED, x) if b.is_smooth else x


@operation(4, "iufc")
def exact_function(b, x, array):
    choices = [("-{0}", None)] * 2 + [("{0}.clone()", "{0}"), ("+{0}", "{0}")]
    if kind_of(array.dtype) == "c":
        name = b.choice(["real", "imag", "conj"])
        if name == "conj":
            return b.add("{0}.conj()", None, EXACT, x)
        return b.add("{0}." + name, None, EXACT, x, dtype=real(array))
    choices += [("abs({0})", None), ("{0}.relu()", "np.where({0} <= 0, 0, {0})")]
    if kind_of(array.dtype) == "f":
        choices += [(f"{{0}}.{name}()", f"np.{name}({{0}})") for name in ("floor", "ceil", "trunc", "round", "sign")]
    else:
        choices += [("~{0}", None)]
    b.add(*b.choice(choices), EXACT, x)


@operation(5, "iufc")
def analytic_function(b, x, array):
    smooth = {"exp": "np.exp", "sin": "np.sin", "cos": "np.cos", "tanh": "np.tanh", "expm1": "np.expm1"}
    singular = {"sqrt": "np.sqrt", "log": "np.log", "reciprocal": "1 / "}
    if kind_of(array.dtype) != "c":
        smooth |= {"exp2": "np.exp2", "atan": "np.arctan", "erf": "erf", "asinh": "np.arcsinh", "sinh": "np.sinh"}
        singular |= {"log2": "np.log2", "log1p": "np.log1p", "rsqrt": "1 / np.sqrt"}
    if kind_of(array.dtype) in "iu":
        x = b.add("{0}.float()", "{0}", EXACT, x, dtype="float32")
    name, numpy = b.choice([*smooth.items(), *singular.items()])
    x = divisible(b, x, array) if name in singular else x
    kind = SUMMED if kind_of(array.dtype) == "c" else ROUNDED
    b.add(f"{{0}}.{name}()", numpy + "({0})", kind, x)


@operation(1, "c")
def magnitude(b, x, array):
    b.add("abs({0})", None, ROUNDED, x, dtype=real(array))


@operation(12)
def binary(b, x, array):
    kind = kind_of(array.dtype)
    choices = [("{0} == {1}", None, EXACT), ("{0} != {1}", None, EXACT)] * (not b.is_smooth)
    choices += [("{0} + {1}", None, ROUNDED), ("{0} * {1}", None, ROUNDED)] * 3
    if kind != "b":
        choices += [("{0} - {1}", None, ROUNDED)] * 2
    if kind != "c":
        choices += [(f"{{0}} {sign} {{1}}", None, EXACT) for sign in ("<", "<=", ">")]
        choices += [
            (f"{{0}}.{name}({{1}})", f"np.{name}({{0}}, {{1}})", EITHER_ZERO) for name in ("maximum", "minimum")
        ]
    if kind in "iuf" and not b.is_smooth:
        choices += [("{0} // {1}", None, ROUNDED), ("{0} % {1}", None, ROUNDED)]
        choices += [("{0}.fmod({1})", "np.fmod({0}, {1})", EXACT)]
    if kind in "biu":
        choices += [(f"{{0}} {sign} {{1}}", None, EXACT) for sign in ["&", "|", "^"] + ["<<", ">>"] * (kind != "b")]
    ours, numpy, rounding = b.choice(choices)
    dtype = "bool" if ours.split()[1:2] in (["=="], ["!="], ["<"], ["<="], [">"]) else None
    if b.chance(0.3):
        constant = f"({number(b, array)})"
        pair = (constant, "{0}") if " " in ours and b.chance(0.3) else ("{0}", constant)
        return b.add(ours.format(*pair), (numpy or ours).format(*pair), rounding, x, dtype=dtype)
    operands = [x, b.beside(array.shape, array.dtype.name)]
    b.add(ours, numpy, rounding, *(operands if b.chance(0.5) else operands[::-1]), dtype=dtype)


@operation(2, "fc")
def quotient_or_power(b, x, array):
    y = b.beside(array.shape, array.dtype.name)
    if b.chance(0.5):
        b.add("{0} / {1}", None, ROUNDED, x, divisible(b, y, array))
    elif b.chance(0.5) and kind_of(array.dtype) == "f":
        b.add(
            "{0} ** {1}",
            "np.power({0}, {1} + np.zeros_like({0}, shape=(2, *({0} + {1}).shape)))[0]",
            SUMMED if b.is_smooth else ROUNDED,
            divisible(b, x, array),
            y,
        )
    else:
        b.add(f"{{0}} ** {b.choice([1, 2, 3])}", None, ROUNDED, x)


@operation(4)
def cast(b, x, array):
    dtype, source = b.choice(b.dtypes), kind_of(array.dtype)
    if source == "f" and kind_of(dtype) in "iu":
        # NumPy leaves the rest undefined.
        low = -100 * (kind_of(dtype) == "i")
        x = b.add(
            f"{{0}}.isnan().where(0, {{0}}).clamp({low}, 100)", f"np.nan_to_num({{0}}).clip({low}, 100)", EITHER_ZERO, x
        )
    if dtype != array.dtype.name and not (source == "c" and kind_of(dtype) in "iu"):
        b.add(f"{{0}}.cast('{dtype}')", "{0}", EXACT, x, dtype=dtype)


@operation(1, "iu")
def bitcast(b, x, array):
    dtype = b.choice([dtype for dtype in b.dtypes if np.dtype(dtype).kind in "iu"] or ["int32"])
    size = np.dtype(dtype).itemsize
    if dtype != array.dtype.name and (
        size == array.itemsize or (array.ndim and array.size and array.shape[-1] * array.itemsize % size == 0)
    ):
        b.add(f"{{0}}.bitcast('{dtype}')", f"{{0}}.copy().view('{dtype}')", EXACT, x, dtype=dtype)


@operation(3)
def select(b, x, array):
    condition, other = b.beside(array.shape, "bool"), b.beside(array.shape, array.dtype.name)
    negation = b.choice(["", "~"])
    b.add(
        f"({negation}{{2}}).where({{0}}, {{1}})", f"np.where({negation}{{2}}, {{0}}, {{1}})", EXACT, x, other, condition
    )


@operation(2, "iuf", 1)
def with_positions(b, x, array):
    size, scale, divisor = array.shape[-1], b.choice([1, 2, 3, 5]), b.choice([1, 2, 3, 5, 64])
    inner = b.choice(["", f" + {b.between(-1, 4)}", f" + {{0}}.arange({size}) % {scale}"])
    positions = f"({{0}}.arange({size}) * {scale}{inner}) {b.choice(['//', '%', '<'])} {divisor}"
    ours, numpy = positions.format("Tensor"), positions.format("np")
    b.add(
        f"{{0}} + ({ours}).cast({{0}}.dtype)",
        f"{{0}} + ({numpy}).astype('{array.dtype}').astype({{0}}.dtype)",
        ROUNDED,
        x,
    )


@operation(7)
def reduction(b, x, array):
    axes, keepdim, kind = axes_of(b, array), b.chance(0.5), kind_of(array.dtype)
    is_filled, arguments = all(array.shape[axis] for axis in axes), f"{axes}, keepdims={keepdim}"
    choices = [("sum", f"{{0}}.sum({arguments})", SUMMED, summed(array))] * 3
    choices += [("prod", f"{{0}}.prod({arguments})", SUMMED, None)]
    choices += [(name, f"{{0}}.{name}({arguments})", EXACT, "bool") for name in ("any", "all")] * (not b.is_smooth)
    if is_filled and kind in "fc":
        choices += [("mean", f"{{0}}.mean({arguments})", SUMMED, None)]
    if is_filled and kind != "c":
        choices += [(name, f"{{0}}.{name}({arguments})", EITHER_ZERO, None) for name in ("max", "min")]
    name, numpy, rounding, dtype = b.choice(choices)
    total = b.add(f"{{0}}.{name}({axes}, {keepdim})", numpy, rounding, x, dtype=dtype)
    if keepdim and b.values[total].dtype == array.dtype and b.chance(0.5):
        b.add("{0} * {1}", None, ROUNDED, x, total)


@operation(5, min_rank=1)
def along_axis(b, x, array):
    axis, kind, down = axis_of(b, array), kind_of(array.dtype), b.chance(0.5)
    choices = [(f"{{0}}.cumsum({axis})", None, SUMMED, summed(array)), (f"{{0}}.cumprod({axis})", None, SUMMED, None)]
    if kind != "c":
        order = f"order({{0}}, {axis}, {down})"
        choices += [
            (f"{{0}}.argsort({axis}, {down})", order, EXACT, "int32"),
            (f"{{0}}.sort({axis}, {down})[0]", f"np.take_along_axis({{0}}, {order}, {axis})", EXACT, None),
            (f"{{0}}.cummax({axis})[0]", f"np.maximum.accumulate({{0}}, {axis})", EITHER_ZERO, None),
        ]
    if kind != "c" and array.shape[axis]:
        choices += [(f"{{0}}.{name}({axis})", None, EXACT, "int32") for name in ("argmax", "argmin")]
    if kind == "f" and array.shape[axis]:
        choices += [(f"{{0}}.softmax({axis})", f"softmax({{0}}, {axis})", SUMMED, None)]
    ours, numpy, rounding, dtype = b.choice(choices)
    b.add(ours, numpy, rounding, x, dtype=dtype)


@operation(3, min_rank=1)
def product(b, x, array):
    if array.size * (width := b.choice(b.sizes)) < 200_000:
        b.add("{0} @ {1}", "matmul({0}, {1})", SUMMED, x, b.new([array.shape[-1], width], array.dtype.name))


@operation(2, "f", 1)
def packed_product(b, x, array):
    """With a quantised weight, along its rows or its columns."""
    width, other = array.shape[-1], b.choice([*b.sizes, 40, 70])
    if array.dtype == np.float32 and width and other and array.size * other < 200_000:
        shape, turn = b.choice([((other, width), ".T"), ((width, other), "")])
        weight = f"'{b.choice(['int8', 'int4'])}', {shape}"
        b.add(
            f"{{0}} @ packed({weight}, {{0}}.device){turn}",
            f"matmul({{0}}, levels({weight}){turn})",
            SUMMED,
            finite(b, x),
        )


@operation(3, "iufc")
def control_flow(b, x, array):
    y, trips = b.beside(array.shape, array.dtype.name), b.between(1, 3)
    repeated = "{0}" + " + {1}" * trips
    choices = [
        ("cond({2}, lambda v: -v, lambda v: v * {1}, {0})", "np.where({2}, -{0}, {0} * {1})"),
        (f"fori_loop(0, {trips}, lambda _, v: v + {{1}}, {{0}})", repeated),
        ("checkpoint(lambda v, w: v * w + v)({0}, {1})", "{0} * {1} + {0}"),
    ]
    if not b.is_smooth:
        loop = f"while_loop(lambda c: c[0] < {trips}, lambda c: (c[0] + 1, c[1] + {{1}}), (Tensor(0), {{0}}))[1]"
        choices += [(loop, repeated)]
    # Each trip of a half type rounds, and the reference rounds once.
    if array.itemsize > 2 or kind_of(array.dtype) != "f":
        b.add(*b.choice(choices), SUMMED, x, y, b.beside((), "bool"))


@operation(2, "f", 3)
def windowed(b, x, array):
    kernel, stride = [b.between(1, 3) for _ in array.shape[2:]], b.between(1, 3)
    if array.ndim > 4 or not array.size or any(size > own for size, own in zip(kernel, array.shape[2:])):
        return
    if array.ndim == 4 and b.chance(0.5):
        return b.add(
            f"{{0}}.max_pool2d({tuple(kernel)}, {stride})", f"windows({{0}}, {kernel}, {stride}).max(0)", EITHER_ZERO, x
        )
    channels, options = b.choice([1, 2, 9]), f"stride={stride}, padding={b.between(0, 1)}"
    weight, bias = (b.new(shape, array.dtype.name) for shape in ([channels, array.shape[1], *kernel], [channels]))
    if array.itemsize > 2:
        b.add(
            f"{{0}}.conv2d({{1}}, {{2}}, {options})",
            f"convolution({{0}}, {{1}}, {{2}}, {options})",
            SUMMED,
            x,
            weight,
            bias,
        )


def finite(b, x):
    """For an algorithm that may spread a NaN further than NumPy's does."""
    return b.add("{0}.isfinite().where({0}, 0)", "np.where(np.isfinite({0}), {0}, 0)", EXACT, x)


@operation(1, "f", 2)
def attention(b, x, array):
    *batch, queries, width = array.shape
    if array.itemsize < 4 or not width or not (count := b.choice(b.sizes)):
        return
    shapes = [(*(b.choice([1, own, own]) for own in batch), count, last) for last in (width, b.choice(b.sizes))]
    operands = [finite(b, name) for name in (x, *(b.new(shape, array.dtype.name) for shape in shapes))]
    option = b.choice(["", "is_causal=True", "{3}"])
    operands += [b.beside((*batch, queries, count), "bool")] * (option == "{3}")
    arguments = f"{{1}}, {{2}}, {option}"
    b.add(f"{{0}}.scaled_dot_product_attention({arguments})", f"attended({{0}}, {arguments})", SUMMED, *operands)


@operation(1, "fc", 1)
def fourier(b, x, array):
    if array.size:
        axis, inverse = axis_of(b, array), b.chance(0.5)
        numpy = f"np.fft.ifft({{0}}, None, {axis}, 'forward')" if inverse else f"np.fft.fft({{0}}, None, {axis})"
        dtype = "complex128" if real(array) == "float64" else "complex64"
        b.add(f"{{0}}.fft({axis}, {inverse})", numpy, NORMWISE, finite(b, x), dtype=dtype)


@operation(1, "fc", 2)
def factorisation(b, x, array):
    size = min(*array.shape[-2:], 12)
    if array.itemsize < 4 or not size:
        return
    x = b.add(f"{{0}}[..., :{size}, :{size}]", None, VIEW, finite(b, x))
    # A dominant diagonal keeps the condition number under 3, and turning it over makes LU pivot.
    small = "{0} / (abs({0}) ** 2 + 1)"
    ours, numpy = f"({small} + Tensor.eye({size}).cast({{0}}.dtype) * {size})", f"({small} + np.eye({size}) * {size})"
    own, peer, dtype = b.choice(
        [
            ("{A}.flip(-2).inverse()", "np.linalg.inv(np.flip({A}, -2))", None),
            ("{A}.flip(-2).solve({{0}})", "np.linalg.solve(np.flip({A}, -2), {{0}})", None),
            # NumPy goes through the logarithm, and so is off by 30 ULPs unless the pivots are near 1.
            ("{A}.flip(-2).det()", f"np.linalg.det(np.flip({{A}}, -2) / {size}) * {size**size}", None),
            ("{A}.qr()[1].abs()", "abs(np.linalg.qr({A})[1])", real(array)),
            ("{A}.svd()[1]", "np.linalg.svd({A})[1]", real(array)),
            ("({A} + {A}.transpose(-2, -1).conj()).cholesky()", "np.linalg.cholesky({A} + {A}.mT.conj())", None),
            ("({A} + {A}.transpose(-2, -1).conj()).eigh()[0]", "np.linalg.eigvalsh({A} + {A}.mT.conj())", real(array)),
        ]
    )
    b.add(own.format(A=ours), peer.format(A=numpy), NORMWISE, x, dtype=dtype)


def basic_index(b, array):
    items = []
    for size in array.shape[: b.between(0, array.ndim)]:
        ends = [b.choice(["", "", b.between(-size - 1, size + 1)]) for _ in range(2)]
        picks_one = size and b.chance(0.25)
        items += ["None"] * b.chance(0.1)
        items.append(
            b.between(-size, size - 1) if picks_one else f"{ends[0]}:{ends[1]}:{b.choice([1, 1, 1, 2, 3, -1, -2])}"
        )
    # With an ellipsis, NumPy gives a view even of one element.
    return "".join(f"{item}, " for item in items) + "..."


def advanced_index(b, array):
    """With the operands in it, as `{1}` onwards. `None` if there is nothing to pick."""
    chosen = axes_of(b, array) or (axis_of(b, array),)
    if not all(array.shape[axis] for axis in chosen):
        return None
    shape, items, operands = [b.choice(b.sizes[:5]) for _ in range(b.between(1, 2))], [], []
    for axis, size in enumerate(array.shape):
        indices = b.rng.integers(-size, max(size, 1), [b.choice([1, own, own]) for own in shape])
        if axis not in chosen:
            items.append(b.choice([":", ":", "::-1", "1:"]))
        elif indices.size and b.chance(0.4):
            items.append(str(indices.tolist()))
        else:
            operands.append(b.given(indices.astype(b.choice(["int32", "int64"]))))
            # A later step may write the indices, and they must stay in range.
            items.append(f"{{{len(operands)}}} % {size} - {b.choice([0, size])}")
    return ", ".join(items), operands


@operation(12)
def view(b, x, array):
    shape, order, size = array.shape, tuple(b.random.sample(range(array.ndim), array.ndim)), array.size
    factors = []
    for _ in range(b.between(0, 3)):
        factors.append(b.choice([factor for factor in range(1, 65) if size % factor == 0][: 64 if size else 3]))
        size //= factors[-1]
    factors.insert(b.between(0, len(factors)), size)
    grown = (*[b.choice(b.sizes[:5])] * b.chance(0.5), *(b.choice([1, 3]) if own == 1 else own for own in shape))
    flipped = axes_of(b, array)
    choices = [(f"{{0}}[{basic_index(b, array)}]", None)] * 4 + [(f"{{0}}.reshape({tuple(factors)})", None)] * 3
    choices += [(f"{{0}}.permute({order})", f"{{0}}.transpose({order})")] * 3
    choices += [(f"{{0}}.flip({flipped})", f"np.flip({{0}}[None], {[axis + 1 for axis in flipped]})[0, ...]")]
    choices += [(f"{{0}}.expand({grown})", f"np.broadcast_to({{0}}, {grown})")]
    choices += [("{0}.contiguous()", "np.asarray({0}, order='C')")] * bool(array.size)
    if array.ndim and shape[axis := axis_of(b, array)]:
        length, step = b.between(1, min(shape[axis], 4)), b.between(1, 3)
        numpy = f"sliding_window_view({{0}}, {length}, {axis})[{':, ' * axis}::{step}]"
        choices += [(f"{{0}}.unfold({axis}, {length}, {step})", numpy)]
    b.add(*b.choice(choices), VIEW, x)


@operation(5, min_rank=1)
def joining(b, x, array):
    axis, widths = axis_of(b, array), [(b.choice([0, 0, 1, 2]), b.choice([0, 0, 1, 3])) for _ in array.shape]
    twin = b.choice(
        [name for name, other in b.values.items() if (other.shape, other.dtype) == (array.shape, array.dtype)]
    )
    fill, shift, counts = number(b, array), b.between(-3, 3), tuple(b.between(1, 2) for _ in array.shape)
    choices = [
        *[(f"{{0}}.pad({widths})", f"np.pad({{0}}, {widths})")] * 3,
        (f"{{0}}.pad({widths}, value={fill})", f"np.pad({{0}}, {widths}, constant_values={fill})"),
        (f"{{0}}.cat({{1}}, {{0}}, dim={axis})", f"np.concatenate([{{0}}, {{1}}, {{0}}], {axis})"),
        (f"{{0}}.stack({{1}}, dim={axis})", f"np.stack([{{0}}, {{1}}], {axis})"),
        (f"{{0}}.roll({shift}, {axis})", f"np.roll({{0}}, {shift}, {axis})"),
        (f"{{0}}.repeat({counts})", f"np.tile({{0}}, {counts})"),
    ]
    if array.ndim > 1:
        choices += [(f"{{0}}.triu({shift})", f"np.triu({{0}}, {shift})")]
    if array.size:
        choices += [(f"{{0}}.pad({widths}, 'replicate')", f"np.pad({{0}}, {widths}, 'edge')")]
    b.add(*b.choice(choices), EXACT, x, twin)


def picked(b, x, index, operands):
    return eval(f"{{0}}[{index}]".format(x, *operands), {}, b.values)


@operation(6, min_rank=1)
def gather_or_scatter(b, x, array):
    if not (found := advanced_index(b, array)):
        return
    index, operands = found
    if b.chance(0.5):
        return b.add(f"{{0}}[{index}]", None, EXACT, x, *operands)
    choices = [("add", "add", SUMMED), ("multiply", "multiply", SUMMED)]
    choices += [("max", "maximum", EITHER_ZERO), ("min", "minimum", EITHER_ZERO)] * (kind_of(array.dtype) != "c")
    name, ufunc, rounding = b.choice(choices)
    values, slot = b.beside(picked(b, x, index, operands).shape, array.dtype.name), f"{{{1 + len(operands)}}}"
    numpy = f"updated(np.{ufunc}, {{0}}, np.s_[{index}], {slot})"
    b.add(f"{{0}}.at[{index}].{name}({slot})", numpy, rounding, x, *operands, values)


@operation(8)
def write(b, x, array):
    if not array.flags.writeable:
        return
    if array.ndim and b.chance(0.15):
        mask = b.new(array.shape[: b.between(1, array.ndim)], "bool")
        return b.add(f"{{0}}[~{{1}}] = {number(b, array)}", None, WRITE, x, mask)
    index, operands = (array.ndim and b.chance(0.3) and advanced_index(b, array)) or (basic_index(b, array), [])
    shape, slot = picked(b, x, index, operands).shape, f"{{{1 + len(operands)}}}"
    if b.chance(0.2):
        return b.add(f"{{0}}[{index}] = {number(b, array)}", None, WRITE, x, *operands)
    values = b.beside(shape, array.dtype.name)
    if b.chance(0.4) and math.prod(shape):
        values = b.add(f"{{0}}[{index}] + {slot}", None, ROUNDED, x, *operands, values)
    b.add(f"{{0}}[{index}] = {slot}", f"{{0}}[{index}] = {slot}.copy()", WRITE, x, *operands, values)


@operation(3)
def compute_early(b, x, array):
    b.add(b.choice(["{0}.realize()", "{0}.numpy()"]), None, HINT, x)
