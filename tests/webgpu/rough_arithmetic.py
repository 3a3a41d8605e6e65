"""Makes the software adapter compute as roughly as WGSL lets hardware do, by rewriting each shader's SPIR-V.

A float32 quotient becomes a product with a reciprocal that is one step off, a root is two steps off, and a product that
feeds a sum is fused into it.
"""

import re
import subprocess

import wgpu

from benches.webgpu import shader_compiler

INLINE = ["--eliminate-dead-branches", "--merge-return", "--inline-entry-points-exhaustive"]
INLINE += ["--eliminate-dead-functions", "--ssa-rewrite"]
DECLARATIONS = "%Wide = OpTypeFloat 64\n%One = OpConstant %float 1\n"
DECLARATIONS += "%Low = OpConstant %float 0.99999994\n%Lower = OpConstant %float 0.9999999\n"


def _through(command, data):
    return subprocess.run([*command, "-", "-o", "-"], input=data, stdout=subprocess.PIPE, check=True).stdout


def roughened(source):
    text = _through(["spirv-dis"], _through(["spirv-opt", *INLINE], shader_compiler.to_spirv(source))).decode()
    products = {name: factors for name, *factors in re.findall(r"(%\w+) = OpFMul %float (%\w+) (%\w+)", text)}

    def fused(match):
        name, operation, *operands = match.groups()
        if not products.keys() & operands:
            return match[0]
        # A product of two float32s is exact in float64.
        lines = []
        for at, operand in enumerate(operands):
            if operand in products and (at == 1 or operands[1] not in products):
                lines += [f"{name}{n} = OpFConvert %Wide {x}" for n, x in zip("xy", products[operand])]
                lines += [f"{name}_{at} = OpFMul %Wide {name}x {name}y"]
            else:
                lines += [f"{name}_{at} = OpFConvert %Wide {operand}"]
        lines += [f"{name}s = {operation} %Wide {name}_0 {name}_1", f"{name} = OpFConvert %float {name}s"]
        return "\n".join(lines)

    text = re.sub(r"(%\w+) = (OpFAdd|OpFSub) %float (%\w+) (%\w+)", fused, text)
    quotient = r"\1r = OpFDiv %float %One \3\n\1l = OpFMul %float \1r %Low\n\1 = OpFMul %float \2 \1l"
    text = re.sub(r"(%\w+) = OpFDiv %float (%\w+) (%\w+)", quotient, text)
    text = re.sub(r"(%\w+)( = OpExtInst %float %\w+ Sqrt %\w+)", r"\1r\2\n\1 = OpFMul %float \1r %Lower", text)
    text = text.replace("OpCapability Shader", "OpCapability Shader\nOpCapability Float64")
    text = text.replace("%float = OpTypeFloat 32\n", "%float = OpTypeFloat 32\n" + DECLARATIONS)
    return _through(["spirv-as", "--target-env", "vulkan1.1"], text.encode())


def install():
    """The back end is told of no feature, so float64 is emulated, on this arithmetic too."""
    from rgtensor.webgpu import driver

    device_class = wgpu.backends.wgpu_native.GPUDevice
    create, begin = device_class.create_shader_module, driver.Driver.__init__

    def plainly(self, *arguments, **options):
        begin(self, *arguments, **options)
        self.features, self.has_float64 = set(), False

    def roughly(self, code):
        is_rough = "var<workgroup>" not in code and "atomic" not in code and "f32" in code
        return create(self, code=roughened(code) if is_rough else code)

    device_class.create_shader_module, driver.Driver.__init__ = roughly, plainly
