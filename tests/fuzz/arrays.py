"""Random NumPy programs with views and writes. Each runs on NumPy, at once, and as graph, and all three must agree.

Arrays on a second CPU device never run at once. Some programs have arrays on both sides of each size at which the way
changes. Run it as `python -m tests.fuzz.arrays FIRST COUNT`.
"""

import random
import re
import sys
import warnings

import numpy as np
import rgtensor.numpy as rnp

DTYPES = ["float64"] * 4 + ["int64"] * 2 + ["bool", "uint8", "int8", "int32", "uint32", "float32", "complex128"]
# Each gives whole numbers from whole numbers, so that no later step can turn a rounding into a large difference.
UNARY = """
    -{a} | abs({a}) | ~{a} | +{a} | np.sign({a}.real) | ({a} * 1)**2 | np.square({a}) | np.isfinite({a}) | {a}.conj()
    np.floor({a}.real / 2)
"""
BINARY = "+ - * + - * // % & | ^ < <= == != > >="
IN_PLACE = "+= -= *= //= &= |= ^="
CALLS = """
    np.where({a} > 0, {a}, {b}) | np.maximum({a}, {b}) | np.clip({a}, -1, 2) | np.logical_and({a}, {b})
    {a}.sum({axis}) | {a}.max({axis}, keepdims=True) | {a}.min({axis}) | {a}.any({axis}) | {a}.all({axis})
    {a}.argmax({axis}) | {a}.argmin({axis}) | {a}.cumsum({axis}) | np.sort({a}, {axis}) | {a}.sum({axes})
    np.argsort({a}, {axis}, stable=True) | np.concatenate([{a}, {b}], {axis}) | np.stack([{a}, {b}], {axis})
    {a} @ {b}.T | {a}.T @ {b} | np.dot({a}.ravel(), {b}.ravel()) | np.roll({a}, 2, {axis}) | {a}.astype("{dtype}")
    {a}.copy() | {a}.reshape(-1).copy() | np.flatnonzero({a}) | np.diff({a}) | np.repeat({a}, 2, {axis}) | np.tril({a})
    np.searchsorted(np.sort({a}.real, None), {b}.real) | np.unique({a}.real) | np.pad({a}, 1) | np.array([{a}, {b}])
    {a}.T | np.flip({a}, {axis}) | np.moveaxis({a}, 0, -1) | np.expand_dims({a}, 0).squeeze(0) | {a}.diagonal().copy()
    np.count_nonzero({a}, {axes}) | np.tile({a}, 2) | np.einsum("...i,...i", {a}, {b}) | np.delete({a}, 0, {axis})
"""
# These round, so they are only ever a program's last step.
ENDINGS = """
    np.exp({a} / 9.0) | np.sin({a} * 1.0) | np.tanh({a} / 7.0) | np.sqrt(abs({a}) * 1.0) | {a} / (abs({b}) + 1.0)
    {a}.mean({axis}) | {a}.std({axis}) | np.arctan2({a}.real * 1.0, {b}.real) | (abs({a}) + 1.0) ** 1.5
    np.median({a}.real * 1.0, {axis}) | np.linalg.norm({a} * 1.0, axis={axis}) | np.log1p(abs({a}) * 1.0)
    np.fft.fft({a} * 1.0) | np.fft.rfft({a}.real * 1.0)
"""
ORDERED = re.compile("[<>]|max|min|sort|clip")
# The sums of a program's values stay exact in float32.
GREATEST = 200
MAX_ELEMENTS = 800_000


def forms(table):
    return [form.strip() for line in table.strip().splitlines() for form in line.split(" | ")]


class Writer(random.Random):
    """Writes each statement for the variables as NumPy has them."""

    def __init__(self, seed):
        super().__init__(seed)
        self.sizes = self.choice([[1, 2, 3, 3, 4, 4, 9, 17]] * 12 + [[0, 1, 3], [40, 70, 3], [250, 270], [520, 530]])
        self.variables, self.rank = {}, 3 if max(self.sizes) < 100 else 2

    def name(self):
        return self.choice([name for name in self.variables if name[0] == "v"])

    def positions(self, size, count):
        return f"make(numbers({self.randrange(99)}, {count}, {-size}, {size}))"

    def index(self, shape):
        if shape and self.random() < 0.15:
            return f"make(numbers({self.randrange(99)}, {shape[: self.randint(1, len(shape))]}, 0, 3) > 0)"
        ends = ["", "", "1", "2", "-1", "-2"]

        def item(size):
            step = self.choice(["", "", "", "2", "-1", "-2"])
            sliced = f"{self.choice(ends)}:{self.choice(ends)}:{step}"
            others = (
                [str(self.randrange(-size, size)), self.positions(size, self.choice([(3,), (2, 1), (9,)]))]
                if size
                else []
            )
            return self.choice([sliced, sliced, ":", "1:", ":-1", *others])

        items = [item(size) for size in shape[: self.randint(0, len(shape))]]
        items.insert(
            self.randint(0, len(items)),
            self.choice(["None"] * bool(items) + ["..."] if self.random() < 0.2 or not items else [""]),
        )
        return ", ".join(filter(None, items))

    def operand(self):
        name = self.name()
        part = f"{name}[{self.index(np.shape(self.variables[name]))}]"
        return self.choice([name, name, part]) if np.ndim(self.variables[name]) else name

    def expression(self, table):
        first, axis = self.operand(), self.choice([0, -1, -1, 1])
        second = self.choice([first, f"{first}[::-1]", self.operand(), self.operand()])
        return self.choice(forms(table)).format(
            a=first, b=second, axis=axis, axes=self.choice([None, None, (0, -1), (0, 1)]), dtype=self.choice(DTYPES)
        )

    def value(self):
        return self.choice([self.operand(), self.operand(), self.choice(["2", "1", "0", "3.0", "True"])])

    def statement(self):
        new, chance = f"v{len(self.variables)}", self.random()
        if chance < 0.1 or not any(name[0] == "v" for name in self.variables):
            shape, dtype = tuple(self.choices(self.sizes, k=self.randint(1, self.rank))), self.choice(DTYPES)
            made = f"make(numbers({self.randrange(99)}, {shape}, -3, 4).astype({dtype!r}))"
            return f"{new} = " + self.choice([made, made, f"np.zeros({shape}, {dtype!r}, device=device)"])
        if chance < 0.55:
            binary = f"{self.operand()} {self.choice(BINARY.split())} {self.value()}"
            made = self.choice(
                [binary, binary, self.operand(), self.expression(UNARY), *(self.expression(CALLS) for _ in range(3))]
            )
            return f"{new} = {made}"
        name = self.name()
        target = f"{name}[{self.index(np.shape(self.variables[name]))}]"
        value = self.choice([self.value(), self.value(), f"{target}[::-1]", f"{target} * 2 - {self.value()}"])
        shared = [other for other in self.variables if other[0] == "s"]
        return self.choice(
            [
                *[f"{target} = {value}"] * 4,
                *[f"{self.choice([target, name])} {self.choice(IN_PLACE.split())} {value}"] * 3,
                f"np.add.at({name}, {self.positions(max((*np.shape(self.variables[name]), 1)[0], 1), (5,))}, 1)",
                f"np.negative({self.operand()}, out={name})",
                *[f"s{len(self.variables)} = share({name})"] * isinstance(self.variables[name], np.ndarray),
                *(f"{other}[...] = {self.randrange(3)}" for other in shared[-1:]),
                f"read({name})",
            ]
        )


def numbers(seed, shape, low, high):
    return np.random.default_rng(seed).integers(low, high, shape)


def scope(library, device, share):
    make = lambda data: library.array(data, device=device)  # noqa: E731
    return {"np": library, "device": device, "make": make, "numbers": numbers, "share": share, "read": np.array}


def variables_of(names):
    return {name: value for name, value in names.items() if name[0] in "vs" and name[1].isdigit()}


def is_tame(value):
    return np.size(value) <= MAX_ELEMENTS and bool(np.all(abs(np.asarray(value, complex)) <= GREATEST))


def orders_complex(line, names):
    """NumPy orders complex numbers by their parts in turn. Here that is an error."""
    return ORDERED.search(line) and any(np.iscomplexobj(names[name]) for name in re.findall(r"v\d+", line))


def replayed(lines):
    names = scope(np, "cpu", np.asarray)
    for line in lines:
        exec(line, names)
    return names


def program(seed):
    """Statements that NumPy accepts, and whose values stay small."""
    writer, lines, names = Writer(seed), [], replayed([])
    for _ in range(writer.randint(6, 40)):
        line = writer.statement()
        try:
            with warnings.catch_warnings(action="error"):
                exec(line, names)
            writer.variables = variables_of(names)
            is_kept = all(map(is_tame, writer.variables.values())) and not orders_complex(line, names)
        except (TypeError, ValueError, IndexError, ArithmeticError, MemoryError, Warning):
            is_kept = False
        if is_kept:
            lines.append(line)
        else:
            writer.variables = variables_of(names := replayed(lines))
    if writer.variables:
        ending = f"v{len(writer.variables)} = {writer.expression(ENDINGS)}"
        try:
            with warnings.catch_warnings(action="error"):
                exec(ending, names)
            lines.append(ending)
        except (TypeError, ValueError, IndexError, ArithmeticError, Warning):
            pass
    return lines


def check(seed):
    """Gives the number of statements."""
    with np.errstate(all="raise"):
        lines = program(seed)
    expected = variables_of(replayed(lines))
    for way, names in [("at once", scope(rnp, "CPU", np.asarray)), ("as graph", scope(rnp, "CPU:1", lambda x: x))]:
        text = "\n".join([f"seed {seed}, {way}:", *lines])
        for line in lines:
            try:
                exec(line, names)
            except Exception as error:
                raise AssertionError(f"{text}\nraised at {line}") from error
        for name, right in expected.items():
            own, right = np.array(names[name]), np.asarray(right)
            assert (own.dtype, own.shape) == (right.dtype, right.shape), f"{text}\n{name}: {own!r}, not {right!r}"
            step = 300 * np.finfo(right.dtype).eps if right.dtype.kind in "fc" else 0
            assert np.allclose(own, right, step, step * np.max(abs(right * 1.0), initial=0)), (
                f"{text}\n{name}: {own!r}, not {right!r}"
            )
    return len(lines)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(sum(map(check, range(first, first + count))), "statements agree")
