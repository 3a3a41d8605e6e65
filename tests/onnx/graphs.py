"""Small ONNX models, from the standard's text form or from one node."""

import numpy as np

from tests.checks import import_optional

onnx = import_optional("onnx")


def parsed(text, opset=17, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>\n{text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    return model


def one_node(kind, inputs, outputs=1, opset=21, given=1, **attributes):
    """The model, and its inputs: the first `given` of the node's. The others are initializers."""
    domain, _, name = kind.rpartition(".")
    names = ["" if x is None else f"in{at}" for at, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs) if name}
    fed = {name: arrays.pop(name) for name in names[:given] if name}
    results = [
        f"out{at}" if wanted else "" for at, wanted in enumerate([1] * outputs if isinstance(outputs, int) else outputs)
    ]
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        "one",
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in fed.items()
        ],
        [onnx.ValueInfoProto(name=key) for key in results if key],
        [onnx.numpy_helper.from_array(x, key) for key, x in arrays.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), fed
