import doctest
import importlib
import inspect
import math
import pkgutil
import re

import make_reference
import numpy as np
import pytest
import rgtensor
from rgtensor import Tensor
from rgtensor.shape.view import View
from rgtensor.uop import ops

from tests import ROOT
from tests.checks import import_optional

MODULES = [module.name for module in pkgutil.walk_packages(rgtensor.__path__, "rgtensor.")]
PAGES = sorted(page for page in (ROOT / "docs").glob("*.md") if ">>>" in page.read_text())


@pytest.mark.parametrize("name", MODULES)
def test_examples_run(name):
    if name.startswith("rgtensor.torch._"):
        import_optional("torch")
    names = {**vars(ops), **vars(rgtensor), "View": View, "nan": math.nan, "inf": math.inf}
    with np.printoptions(precision=4):
        assert doctest.testmod(importlib.import_module(name), extraglobs=names).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_examples_run(page):
    examples = doctest.DocTestParser().get_doctest(page.read_text().replace("```", "\n"), {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(examples).failed == 0


def test_every_public_operation_has_an_example():
    members = {name: inspect.getattr_static(Tensor, name) for name in dir(Tensor) if not name.startswith("_")}
    operations = {name: member for name, member in members.items() if not inspect.isgetsetdescriptor(member)}
    assert [name for name, member in operations.items() if ">>>" not in member.__doc__] == ["is_param"]


def test_the_readmes_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(example, names := {})
    assert names["w"].grad.shape == (3, 2)


def test_the_reference_is_current():
    assert make_reference.PAGE.read_text("utf-8") == make_reference.text(), "run make reference"
