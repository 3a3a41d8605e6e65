"""The sweep: every public operation, loss, layer and optimiser, by dtype, over edge inputs."""

import os

import pytest
from rgtensor import Tensor, nn

from tests.catalogue import CASES
from tests.checks import import_optional
from tests.sweep import arrays
from tests.sweep.inputs import FLOATS, INTEGERS
from tests.sweep.judging import by_numpy, by_pytorch
from tests.sweep.running import sweep, words
from tests.sweep.subjects import LAYERS, OPTIMISERS, UPDATES

pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDS = int(os.environ.get("SWEEP_ROUNDS", "1"))

# These compute nothing from a tensor's elements, so no edge input reaches them.
WITHOUT_INPUTS = {
    "describe, read or place a tensor": """
        axis data device dtype element_size is_floating_point item nbytes ndim numel numpy shape size tolist uop
        realize replace shard shard_ shard_like to to_ const empty empty_like invalids from_url max_numel max_shape
    """,
    "take gradients, as the sweep itself does": """
        backward grad gradient is_param is_param_ requires_grad requires_grad_
    """,
    "work on bits": "hash keccak threefry random_bits",
    "are random, and have their edges in test_precision.py": """
        manual_seed rand rand_like randint randn randn_like randperm uniform normal scaled_uniform glorot_uniform
        kaiming_normal kaiming_uniform multinomial
    """,
    "hold other layers or optimisers": """
        optim state Optimizer OptimizerGroup MultiheadAttention LoRA add_lora merge_lora quantize
    """,
    "steer an optimiser, and are in nn/test_training_parts.py": "GradScaler lr_scheduler utils",
    "run whole models, and are in onnx/test_models.py": "onnx",
    "are downloaded": "datasets",
}
ARRAYS_WITHOUT_INPUTS = {
    "make arrays from sizes": """
        arange empty empty_like eye identity ones zeros fft.fftfreq fft.rfftfreq bartlett blackman hamming hanning
        kaiser diag_indices diag_indices_from fromfunction indices mask_indices tri tril_indices tril_indices_from
        triu_indices triu_indices_from
    """,
    "compute on no element": """
        __array_namespace_info__ broadcast_shapes can_cast finfo iinfo iscomplexobj isdtype issubdtype ndim result_type
        shape size common_type isfortran isrealobj isscalar iterable may_share_memory shares_memory ndenumerate
        asarray_chkfinite
    """,
    "are other names": "row_stack",
    "are NumPy's": """
        array2string array_repr array_str base_repr binary_repr einsum_path format_float_positional
        format_float_scientific frombuffer fromfile fromiter fromstring genfromtxt get_printoptions geterr geterrcall
        load loadtxt min_scalar_type mintypecode printoptions promote_types save savetxt savez savez_compressed
        set_printoptions seterr seterrcall typename
    """,
}


def test_no_public_function_is_missing():
    swept = {case.name.split()[0] for case in CASES + UPDATES + LAYERS + OPTIMISERS}
    public = {*(name for name in dir(Tensor) if name[0] != "_"), *nn.__all__, *nn.optim.__all__}
    assert public - swept == words(" ".join(WITHOUT_INPUTS.values()))
    assert arrays.public_functions() - {case.name.split()[0] for case in arrays.FUNCTIONS} <= words(
        " ".join(ARRAYS_WITHOUT_INPUTS.values())
    )


def check(case, peer, dtypes):
    judged, lines = sweep(case, peer, dtypes, ROUNDS)
    assert judged
    assert not lines, "\n".join(lines)


@pytest.mark.parametrize("case", CASES + UPDATES + LAYERS + OPTIMISERS, ids=lambda case: case.name)
def test_against_pytorch(case):
    import_optional("torch").set_num_threads(1)
    check(case, by_pytorch, FLOATS + INTEGERS * (case in CASES))


@pytest.mark.parametrize("way", ["as graph", "at once"])
@pytest.mark.parametrize("case", arrays.FUNCTIONS, ids=lambda case: case.name)
def test_against_numpy(case, way):
    case = arrays.at_once(case) if way == "at once" else case
    check(case, by_numpy, [dtype for dtype in FLOATS + INTEGERS if dtype.name != "bfloat16"])


@pytest.mark.parametrize("case", [case for case in arrays.FUNCTIONS if case.torch], ids=lambda case: case.name)
def test_gradients_of_array_functions(case):
    import_optional("torch")
    check(case, by_pytorch, FLOATS[2:])


@pytest.mark.parametrize(
    ("name", "flawed"),
    [
        # Rounded twice, overflowing on the way, and without its limit at infinity.
        ("quick_gelu", lambda x: x * (x * 1.702).sigmoid()),
        ("logsigmoid", lambda x: x.sigmoid().log()),
        ("silu", lambda x: (x._widened() * x._widened().sigmoid()).cast(x.dtype)),
    ],
)
def test_the_sweep_finds_a_planted_flaw(name, flawed):
    import_optional("torch")
    case = next(case for case in CASES if case.name == name)
    planted = type(case)(name, flawed, case.numpy, case.inputs, case.torch)
    assert sweep(planted, by_pytorch, FLOATS, 1)[1]
