"""Exports a pass to an ONNX graph that has no weights, and so serves every checkpoint of one architecture."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
import onnxscript.optimizer
import torch
from onnxscript import ir
from torch import nn
from transformers.models.t5.modeling_t5 import T5DenseActDense, T5LayerNorm

from .int8 import Int8Linear, rebuilt
from .passes import Pass

_OPSET = 23
# `Int8Linear`'s product. Its inputs are unsigned, as the fast kernels need: either with zero in the middle of their
# range, or at its bottom, which does a ReLU's work too and gains a bit. A row of zeros is divided by 0, but
# whatever integers that gives are multiplied by 0 too.
_PRODUCT = f"""
<domain: "memt5", opset_import: ["": {_OPSET}, "com.microsoft": 1]>
%(name)s (states, weight, scale) => (product) {{
    last = Constant <value = int64[1] {{-1}}> ()
    step = Constant <value = float {{%(step).9f}}> ()
    zero = Constant <value = uint8 {{%(zero)d}}> ()
    weight_zero = Constant <value = %(weight_zero)s> ()
    sizes = %(size)s (states)
    largest = ReduceMax (sizes, last)
    scaled = Div (states, largest)
    integers = QuantizeLinear (scaled, step, zero)
    unit = Mul (scale, step)
    product = com.microsoft.MatMulIntegerToFloat (integers, weight, largest, unit, zero, weight_zero)
}}
"""
_PRODUCTS = [
    {"name": "Product", "size": "Abs", "step": 1 / 127, "zero": 128},
    {"name": "ReluProduct", "size": "Identity", "step": 1 / 255, "zero": 0},
]


def export(source: Pass, file: Path, unsigned: bool) -> list[str]:
    """Returns the names in `source` of the weights that the graph has placeholders for.

    With `unsigned`, it takes each int8 weight as a uint8 that is 128 higher.
    """
    names = sorted({size for shape in source.shapes for size in shape if isinstance(size, str)})
    sizes = {name: 3 + 2 * index for index, name in enumerate(names)}
    inputs = tuple(
        torch.ones([sizes[size] if isinstance(size, str) else size for size in shape], dtype=source.types.get(index))
        for index, shape in enumerate(source.shapes)
    )
    varying: Any = torch.export.ShapesCollection()
    for tensor, shape in zip(inputs, source.shapes, strict=True):
        varying[tensor] = {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(shape) if size in sizes}
    with _quietly(), torch.no_grad():
        program = torch.export.export(rebuilt(source, _exportable).eval(), inputs, dynamic_shapes=varying)
        exported = torch.onnx.export(program, opset_version=_OPSET, optimize=False, verbose=False)
        assert exported is not None
        graph, known = exported.model.graph, source.state_dict()
        # As inputs, the weights cannot be folded into constants.
        weights = [graph.initializers.pop(name) for name in list(graph.initializers) if name in known]
        for value in weights:
            value.const_value = None
            if unsigned and value.dtype == ir.DataType.INT8:
                value.dtype = ir.DataType.UINT8
            graph.inputs.append(value)
        zero = {"weight_zero": "uint8 {128}" if unsigned else "int8 {0}"}
        for kind in _PRODUCTS:
            function = ir.serde.deserialize_function(onnx.parser.parse_function(_PRODUCT % (kind | zero)))
            exported.model.functions[function.identifier()] = function
        graph.opset_imports["com.microsoft"] = 1
        # Among other things, this rounds an input once for all the products that share it.
        onnxscript.optimizer.optimize(exported.model)
        model = exported.model_proto
    _leave_placeholders(model.graph, len(inputs))
    onnx.save(model, file)
    return [tensor.name for tensor in model.graph.initializer if tensor.external_data]


def _leave_placeholders(graph: Any, inputs: int) -> None:
    used = {name for node in graph.node for name in node.input}
    for value in graph.input[inputs:]:
        if value.name in used:
            kind = value.type.tensor_type
            tensor = graph.initializer.add(name=value.name, data_type=kind.elem_type, data_location="EXTERNAL")
            tensor.dims.extend(size.dim_value for size in kind.shape.dim)
            tensor.external_data.add(key="location", value="given")
    del graph.input[inputs:]
    del graph.value_info[:]
    for node in graph.node:
        del node.metadata_props[:]  # These are stack traces, and most of the file.


class _Product(nn.Module):
    def __init__(self, linear: Any, name: str = "Product") -> None:
        super().__init__()
        self._buffers, self.name = linear._buffers, name

    def forward(self: Any, states: torch.Tensor) -> torch.Tensor:
        product = torch.onnx.ops.symbolic(
            f"memt5::{self.name}",
            (states, self.weight, self.scale),
            dtype=states.dtype,
            shape=(*states.shape[:-1], len(self.scale)),
            version=1,
        )
        return product if self.bias is None else product + self.bias


def _exportable(part: Any) -> nn.Module | None:
    """The form of a part that becomes a single ONNX operator."""
    if isinstance(part, Int8Linear):
        return _Product(part)
    if isinstance(part, T5LayerNorm):
        norm = nn.RMSNorm(len(part.weight), part.variance_epsilon)
        norm.weight = part.weight
        return norm
    if isinstance(part, T5DenseActDense) and isinstance(part.act, nn.ReLU):
        layer = rebuilt(part)
        layer.wi, layer.act, layer.wo = _Product(part.wi), nn.Identity(), _Product(part.wo, "ReluProduct")
        return layer
    return None


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of libraries that these graphs do not need."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
