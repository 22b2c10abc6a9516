"""Compiles a pass with ONNX Runtime: its architecture's cached graph, joined to its present weights."""

import hashlib
import json
import logging
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from filelock import FileLock
from huggingface_hub import cached_assets_path

from ..hub.provenance import write_json
from .int8 import in_int8
from .passes import OnFirstUse, Pass, Run, Tensors

logger = logging.getLogger(__name__)

_ROOT = Path(__file__).parents[1]
# All the code of ours that a graph is traced from.
_TRACED = (
    "engine/export.py", "engine/passes.py", "epr/deberta.py", "epr/encoders.py", "generator/memory.py",
)  # fmt: skip
_CPU = torch.cpu.get_capabilities()
# Without VNNI, the x86 kernels for signed weights overflow.
_UNSIGNED = _CPU["architecture"] == "x86_64" and not (_CPU["avx512_vnni"] or _CPU["avx_vnni"])
# All sessions share one pool of memory, as each would otherwise keep the most that it ever needed.
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    ),
    onnxruntime.OrtArenaCfg({}),
)


def compile_pass(source: Pass, exact: bool = False) -> Run:
    """In int8, unless `exact`. A missing graph is exported now, as torch cannot export while other threads use it."""
    return OnFirstUse(partial(_Session, source, exact, *_graph(source, exact)))


class _Session:
    """Runs on the caller's thread alone. The products are too small to share out, and workers fill the other cores."""

    def __init__(self, source: Pass, exact: bool, graph: bytes, names: list[str]) -> None:
        rounded = set() if exact else {source.get_submodule(name.rpartition(".")[0]) for name in names}
        state = in_int8(source, rounded).state_dict()
        weights = [onnxruntime.OrtValue.ortvalue_from_numpy(_array(state[name])) for name in names]
        options = onnxruntime.SessionOptions()
        options.add_external_initializers(names, weights)
        options.intra_op_num_threads, options.log_severity_level, options.enable_mem_pattern = 1, 3, False
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        # That fused kernel is four times slower than its parts.
        slow = ["SkipLayerNormFusion"]
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=slow)
        self.inputs = [value.name for value in self.session.get_inputs()]

    def __call__(self, *inputs: torch.Tensor) -> Tensors:
        feed = {name: tensor.numpy() for name, tensor in zip(self.inputs, inputs, strict=True)}
        return [torch.from_numpy(array) for array in self.session.run(None, feed)]


def _array(weight: torch.Tensor) -> np.ndarray:
    return (weight.view(torch.uint8) ^ 128 if _UNSIGNED and weight.dtype == torch.int8 else weight).contiguous().numpy()


@cache
def _announce() -> None:
    logger.warning("Compiling the model for this CPU. That happens once, and takes up to a minute.")


def _graph(source: Pass, exact: bool) -> tuple[bytes, list[str]]:
    """The graph, and the names of the weights that it needs."""
    versions = torch.__version__, transformers.__version__
    shapes = [(name, value.shape) for name, value in source.state_dict().items()]
    digest = hashlib.sha256(repr((source, shapes, source.settings, versions, exact, _UNSIGNED)).encode())
    for name in _TRACED:
        digest.update((_ROOT / name).read_bytes())
    stem = cached_assets_path("memt5", "engine", "graphs") / f"{type(source).__name__}-{digest.hexdigest()[:24]}"
    graph, names = stem.with_suffix(".onnx"), stem.with_suffix(".json")
    with FileLock(stem.with_suffix(".lock")):
        if not names.exists():
            from .export import export

            _announce()
            write_json(names, export(source if exact else in_int8(source), graph, _UNSIGNED))
    return graph.read_bytes(), json.loads(names.read_bytes())
