"""Every call that the last release took is still taken. `surface/released.txt` is its list of names."""

import ast
import inspect
import pkgutil
import re

import pytest

from tests.surface import listing

Parameter = inspect.Parameter


def by_full_name(lines):
    """The parameters of each name, as text. A member is indented under its owner."""
    found = {}
    for line in lines:
        name, _, parameters = line.strip().partition("(")
        if not line.startswith(" "):
            owner = name
        found[name if name == owner else f"{owner}.{name}"] = parameters.removesuffix(")")
    return found


def signature_of(parameters):
    """Its defaults stay text."""
    given = ast.parse(f"def f({re.sub(r'<[^>]*>', '...', parameters)}): pass").body[0].args
    for defaults in (given.defaults, given.kw_defaults):
        defaults[:] = [each and ast.Constant(ast.unparse(each)) for each in defaults]
    return inspect.signature(eval(f"lambda {ast.unparse(given)}: None"))


def required_count(signature):
    single = [
        each for each in signature.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return sum(each.default is each.empty for each in single)


def breaks(old, new):
    in_order = [each for each in new.parameters.values() if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    kinds = {each.kind for each in new.parameters.values()}
    for at, was in enumerate(old.parameters.values()):
        if was.name == "self":
            continue
        named, placed = new.parameters.get(was.name), next(iter(in_order[at:]), None)
        if was.kind <= Parameter.POSITIONAL_OR_KEYWORD and not placed and Parameter.VAR_POSITIONAL not in kinds:
            yield f"{was.name} cannot be given by position"
        if was.kind is Parameter.POSITIONAL_OR_KEYWORD and placed and placed.name != was.name:
            yield f"{was.name} has moved"
        if was.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
            is_named = named and named.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
            if not is_named and Parameter.VAR_KEYWORD not in kinds:
                yield f"{was.name} cannot be given by name"
        if was.default is not was.empty and named and named.default != was.default:
            yield f"{was.name} has another default"
    if required_count(new) > required_count(old) and not any(
        each.kind is each.VAR_POSITIONAL for each in old.parameters.values()
    ):
        yield "it needs more arguments"


def test_released_calls_are_still_taken():
    now = by_full_name(listing.python())
    for name, parameters in by_full_name((listing.HERE / "released.txt").read_text("utf-8").splitlines()).items():
        if name in now:
            assert list(breaks(signature_of(parameters), signature_of(now[name]))) == [], name
        else:
            # A class's members are listed under only the first of its names.
            pkgutil.resolve_name(name)


@pytest.mark.parametrize("changed", ["a", "b, a=1", "a, /, c=1", "a, *, b=1", "a, b=2", "a, b", "a, b=1, *, c"])
def test_a_change_that_breaks_a_call_is_found(changed):
    assert list(breaks(signature_of("a, b=1"), signature_of(changed)))
