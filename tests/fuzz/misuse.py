"""Calls the API with arguments that make no sense. Any ordinary exception will do, but a panic or a crash will not.

`python -m tests.fuzz.misuse CPU 0 10000` runs those seeds. It prints each call first, so the last line names
the cause of a crash. It caps its own memory, and gives up on a call after two seconds.
"""

import ast
import contextlib
import doctest
import inspect
import random
import resource
import signal
import sys
import warnings

import numpy as np
import rgtensor
import rgtensor.numpy as rnp
from rgtensor import Context, Tensor, explain
from rgtensor.shape import view
from rgtensor.uop import ops

NAMES = {**vars(rgtensor), **vars(ops), **vars(view), "np": np, "rnp": rnp, "nan": np.nan, "inf": np.inf}
INTEGERS = [
    *map(str, [0, 0, 1, 1, 2, 2, 3, 4, -1, -1, -2, 5, 64, 65]),
    "2**31 - 1",
    "2**31",
    "-2**31",
    "2**32",
    "2**55",
]
INTEGERS += ["2**62", "2**63 - 1", "-2**63", "2**64", "Variable('n', 0, 4).bind(2)", "Variable('m', -3, 2**40).bind(0)"]
OTHERS = ["None", "True", "False", "0.5", "nan", "-inf", "1j", "''", "'int8'", "'NULL'", "...", "[]", "()", "{}", "abs"]
SHAPES = ["()", "(0,)", "(1,)", "(2,)", "(3,)", "(2, 2)", "(2, 2)", "(2, 3)", "(0, 2)", "(2, 0)", "(1, 2, 4, 4)"]
DTYPES = ["float32"] * 4 + ["int32", "int32", "bool", "uint8", "int64", "uint64", "float16", "float64", "complex64"]
# The forms of a node's argument.
NODE_ARGUMENTS = {
    "RESHAPE EXPAND PERMUTE FLIP": "{sizes}",
    "PAD SHRINK": "{pairs}",
    "WINDOW": "[({small}, {int}, {int}, {int})]",
    "FOLD": "([({small}, {small}, {int}, {int})], {sizes})",
    "VIEW UPDATE": "{view}",
    "CONTRACT": "(v := {view}, v, {small})",
    "REDUCE": "({combiner}, {sizes})",
    "SCAN SCATTER": "{combiner}",
    "CONCAT RESULT ARANGE CONST SORT ARGSORT ATTENTION": "{int}",
    "CAST BITCAST": "dtypes.{dtype}",
    "BUFFER ALLOC PARAM": "ParamArg({small}, dtypes.{dtype}, {sizes})",
    "COPY": "(('CPU', 'CPU:1', 'CPU'), {small})",
    "LOOP": "([p := UOp(Ops.PARAM, arg=ParamArg(0, x.dtype, x.shape))], [p][:{small}], "
    "{small} % 2, True, None, {small})",
}


class Junk(random.Random):
    def __getitem__(self, form):
        return getattr(self, form)()

    def int(self):
        return self.choice(INTEGERS)

    def small(self):
        return str(self.randrange(3))

    def dtype(self):
        return self.choice(DTYPES)

    def combiner(self):
        return self.choice(["Ops.ADD", "Ops.MUL", "Ops.MAX", "Ops.MIN", "Ops.AND", "Ops.SUB", "None"])

    def several(self, item, count=None):
        return f"({''.join(f'{item()}, ' for _ in range(self.choice([0, 1, 1, 2, 2, 3]) if count is None else count))})"

    def sizes(self, count=None):
        return self.several(self.choice([self.int, self.small]), count)

    def pairs(self, count=None):
        return self.several(lambda: self.sizes(2), count)

    def view(self):
        rank = self.randrange(3)
        mask = self.choice(["None", self.pairs(rank)])
        return f"View.create({self.sizes(rank)}, {self.sizes(rank)}, {self.choice([0, self.int()])}, {mask})"

    def tensor(self):
        plain = f"Tensor(np.ones({self.choice(SHAPES)}, '{self.dtype()}'))"
        unusual = [
            f"Tensor.ones({self.sizes()}, dtype='{self.dtype()}')",
            f"Tensor([{self.int()}, {self.int()}])",
            f"{plain}.shard(('CPU', 'CPU:1'), 0)",
            f"{plain}[:Variable('n', 0, 2).bind({self.small()})]",
            f"{plain}.flip(0)",
        ]
        return self.choice([plain] * 6 + unusual)

    def array(self):
        return f"rnp.asarray({self.tensor()})"

    def anything(self):
        return self.choice([self.int, self.int, self.sizes, self.pairs, self.tensor, lambda: self.choice(OTHERS)])()

    def changed_example(self):
        """A docstring's example, with a part or two replaced."""
        tree = ast.parse(self.choice(EXAMPLES))
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        for _ in range(self.choice([1, 1, 2])):
            node = self.choice([node for node in ast.walk(tree) if isinstance(node, ast.Constant)] + calls)
            if isinstance(node, ast.Constant) or self.random() < 0.5:
                node.__class__, node.id = ast.Name, f"({self.choice([self.int, self.anything])()})"
            else:
                node.__class__, node.id = ast.Name, self.tensor()
        return ast.unparse(tree)

    def call(self):
        name, parameters = self.choice(FUNCTIONS)
        own, arguments = self.array if name.startswith("rnp") else self.view if "View" in name else self.tensor, []
        for parameter in parameters:
            text = str(parameter.annotation)
            is_value = parameter.name == "self" or any(kind in text for kind in ("Self", "ArrayLike", "Operand"))
            likely = own if is_value else self.int if text.startswith("int") else self.anything
            if parameter.default is parameter.empty and parameter.kind < parameter.KEYWORD_ONLY:
                arguments.append(self.choice([likely] * 9 + [self.anything])())
            elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and self.random() < 0.3:
                arguments.append(f"{parameter.name}={likely()}")
        return f"{name}({', '.join(arguments)})"

    def node(self):
        op = self.choice([*ops.Ops, *(name for names in NODE_ARGUMENTS for name in names.split())]).upper()
        form = next((form for names, form in NODE_ARGUMENTS.items() if op in names.split()), "None")
        others = [self.choice(["x", self.tensor()]) for _ in range(self.choice([0, 0, 0, 1, 1, 2]))]
        built = f"UOp(Ops.{op}, src=[{', '.join(['x', *others])}], arg={form.format_map(self)})"
        return f"x = {self.tensor()}\n" + (
            f"UOp(Ops.RESULT, src=[{built}], arg={self.small()})" if op == "LOOP" else built
        )


def public(prefix, owner, names):
    for name in names:
        if name[0] != "_" and callable(item := getattr(owner, name)) and not inspect.isclass(item):
            # These only call NumPy, which would write files and change settings.
            if (item.__doc__ or "").startswith("One call to") or any(item is own for own in vars(np).values()):
                continue
            yield f"{prefix}.{name}", inspect.signature(item).parameters.values(), item.__doc__ or ""


_FOUND = [
    *public("Tensor", Tensor, dir(Tensor)),
    *public("View", view.View, dir(view.View)),
    *public("rnp", rnp, rnp.__all__),
    *public("rnp.fft", rnp.fft, rnp.fft.__all__),
    *public("rnp.linalg", rnp.linalg, rnp.linalg.__all__),
]
FUNCTIONS = [(name, parameters) for name, parameters, _ in _FOUND]
_DOCS = [doc for _, _, doc in _FOUND] + [getattr(rgtensor, name).__doc__ or "" for name in rgtensor.__all__]
EXAMPLES = ["".join(each.source for each in doctest.DocTestParser().get_examples(doc)) for doc in _DOCS if ">>>" in doc]


def use(result):
    """Plans each value and its gradient, and computes those that are small."""
    if isinstance(result, tuple | list):
        return [use(item) for item in result[:4]]
    if isinstance(result, rnp.ndarray | ops.UOp | Tensor):
        value = Tensor(result.tensor if isinstance(result, rnp.ndarray) else result)
        nodes = value.uop.toposort()
        act = Tensor.numpy if all(int(node.numel()) < 100_000 for node in nodes) else explain
        leaves = [node for node in nodes if node.op is ops.Ops.BUFFER]
        act(value)
        for each in value.uop.gradient(*leaves):
            act(Tensor(each))
    return None


def attempt(source):
    *statements, last = ast.parse(source).body
    names = dict(NAMES)
    exec(compile(ast.Module([*statements, *[last] * (not isinstance(last, ast.Expr))], []), "", "exec"), names)
    use(eval(ast.unparse(last), names) if isinstance(last, ast.Expr) else None)


def give_up(*_):
    raise TimeoutError


def main(device, first, count):
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    signal.signal(signal.SIGALRM, give_up)
    warnings.simplefilter("ignore")
    panics = 0
    for seed in range(int(first), int(first) + int(count)):
        junk = Junk(seed)
        print(seed, repr(source := junk.choice([junk.changed_example, junk.call, junk.node])()), flush=True)
        signal.alarm(2)
        try:
            with Context(DEV=device), contextlib.redirect_stdout(None):
                attempt(source)
            print("accepted")
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                raise
            has_panicked = not isinstance(error, Exception) or "internal error" in str(error)
            panics += has_panicked
            print("PANIC" if has_panicked else "refused", type(error).__name__, str(error)[:200])
        signal.alarm(0)
    return panics > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
