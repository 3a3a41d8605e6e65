"""The main kernels, as Mesa compiles them for an AMD card."""

import os

import pytest
from rgtensor import Context, Tensor, explain

from benches.webgpu import amd_kernels, bank_conflicts, shader_compiler


@pytest.fixture
def radv(webgpu):
    if shader_compiler.RADV is None and not os.environ.get("REQUIRE_WEBGPU"):
        pytest.skip("Mesa's driver for AMD cards is not installed")


@pytest.mark.parametrize("name", amd_kernels.CASES)
def test_kernels_suit_an_amd_card(radv, name):
    rows = list(amd_kernels.measure([name]))
    assert rows
    assert [fault for row in rows for fault in row.faults()] == []
    if name.startswith("matmul"):
        assert max(row.compiled.multiply_add_share() or 0 for row in rows) >= 0.75
    if name.startswith("attention"):
        assert max(row.workgroups for row in rows if row.turns == 1) >= 128


def test_the_tool_sees_spills_and_conflicts(radv):
    names = [f"v{number}" for number in range(100)]
    source = "@group(0) @binding(0) var<storage, read_write> b: array<vec4f>;\nvar<workgroup> w: array<vec4f, 512>;\n"
    source += "@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) local: u32) {\n"
    source += "".join(f"var {name} = b[local + {64 * at}u];" for at, name in enumerate(names))
    source += "for (var k = 0u; k < u32(b[0].x); k++) {"
    source += "".join(f"{a} = {a} * {b} + w[local * 4u];" for a, b in zip(names, names[1:] + names)) + "}"
    source += f"b[local] = {' + '.join(names)}; w[local] = v0; }}"
    assert shader_compiler.for_amd(source).spills > 100
    assert bank_conflicts.worst_turns(source) == 4


def test_amds_compiler_fuses_no_product_into_a_sum(radv):
    with Context(DEV="WEBGPU"):
        a, b = Tensor([1.0, 2.0]), Tensor([3.0, 4.0])
        names = shader_compiler.for_amd(explain(a * a - b * b)[0].code).instructions
    assert [name[:5] for name in names if "_f32" in name] == ["v_mul", "v_mul", "v_sub"]
