"""Finding a model's tensors, and loading values into them."""

import dataclasses
from collections import namedtuple

import pytest
from rgtensor import Tensor, nn
from rgtensor.nn.state import get_parameters, get_state_dict, load_state_dict


def test_state_dicts(device):
    def make():
        model = {"blocks": [nn.Linear(2, 2), namedtuple("Pair", "left right")(nn.RMSNorm(2), 5)]}
        model["cycle"] = model
        return model

    source, target = make(), make()
    state, before = get_state_dict(source), get_parameters(target)[0].tolist()
    assert list(state) == ["blocks.0.weight", "blocks.0.bias", "blocks.1.left.weight"]
    with pytest.raises(ValueError, match=r"blocks.0.bias has shape \(3,\)"):
        load_state_dict(target, {**state, "blocks.0.bias": Tensor.ones(3)})
    with pytest.raises(KeyError, match=r"blocks.0.bias"):
        load_state_dict(target, {"blocks.0.weight": state["blocks.0.weight"]})
    assert get_parameters(target)[0].tolist() == before
    load_state_dict(target, state, consume=True)
    assert [x.tolist() for x in get_parameters(target)] == [x.tolist() for x in get_parameters(source)]
    assert not state


@pytest.mark.parametrize("stored_as", ["embed.weight", "head.weight"])
def test_a_tied_weight_needs_a_value_under_one_of_its_names(stored_as):
    model = {"embed": nn.Embedding(5, 3), "head": nn.Linear(3, 5, bias=False)}
    model["head"].weight = model["embed"].weight
    load_state_dict(model, {stored_as: Tensor.ones(5, 3)})
    assert model["head"].weight is model["embed"].weight
    assert model["head"].weight.sum().item() == 15
    with pytest.raises(KeyError, match=r"embed\.weight, head\.weight"):
        load_state_dict(model, {})


def test_a_view_follows_the_weight_that_it_is_tied_to():
    model = {"weight": Tensor.zeros(2, 3)}
    model["transposed"] = model["weight"].T
    load_state_dict(model, {"weight": Tensor([[1.0, 2, 3], [4, 5, 6]])})
    assert model["transposed"].tolist() == [[1, 4], [2, 5], [3, 6]]


def test_one_stored_tensor_gives_two_weights_that_train_apart():
    model, stored = {"a": Tensor.zeros(2), "b": Tensor.zeros(2)}, Tensor([1.0, 2.0])
    load_state_dict(model, {"a": stored, "b": stored})
    (model["a"] * 2 + model["b"]).sum().backward()
    model["a"][0] = 9
    assert [model["a"].grad.tolist(), model["b"].grad.tolist(), model["b"].tolist()] == [[2, 2], [1, 1], [1, 2]]


def test_layers_in_slots_are_saved():
    @dataclasses.dataclass(slots=True)
    class Inner:
        layer: nn.Linear

    class Outer:
        __slots__ = ("__hidden", "inner", "unset")

        def __init__(self):
            self.inner, self.__hidden = Inner(nn.Linear(1, 1, False)), Tensor([1.0])

    class Mixed(Outer):
        def __init__(self):
            super().__init__()
            self.extra = Tensor([2.0])

    assert set(get_state_dict(Mixed())) == {"inner.layer.weight", "_Outer__hidden", "extra"}
