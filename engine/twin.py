"""A model's twin for inference: the same modules and weights, but with the heavy layers in a faster precision.

The model itself never changes, so it can still be trained and saved exactly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from threading import Lock
from typing import Any

import torch
from torch import nn

from ..epr.deberta import project_positions_once
from ..epr.encoders import CrossEncoder
from ..epr.reasoner import CROSS, Reasoner
from .close_calls import CheckedReasoner, CheckedSelector, checked_ranking
from .int8 import in_int8, rebuilt
from .passes import OnFirstUse, Pass, Run
from .stacks import Compiler, FastCrossEncoder, FastDecoder, FastEncoder, FastLinear, FastMemories
from .workers import Workers

INT8, BFLOAT16, FLOAT32 = PRECISIONS = ("int8", "bfloat16", "float32")
# A checkpoint's own copy of this code has only torch.
_INSTALLED = __name__.startswith("memt5.")
# Narrower layers gain nothing from int8.
_MIN_WIDTH = 128
_EXPORTABLE_ENCODERS = ("bert", "deberta-v2", "roberta")


class Engine:
    """Keeps a twin of a MemT5 model or of a `Reasoner`, and renews it when the weights change.

    Args:
        precision: One of `PRECISIONS`. By default, the fastest one on the model's device. `FLOAT32` runs the model
            as it is, whatever its dtype.
    """

    def __init__(self, model: Any, precision: str | None = None) -> None:
        if precision not in (None, *PRECISIONS):
            raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}; found {precision!r}")
        self.model, self.asked, self._lock = model, precision, Lock()
        self._renew()

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.model, self.asked)

    @contextmanager
    def running(self) -> Iterator[Any]:
        """Gives the twin, with torch set up to run it in this thread."""
        with self._lock:
            if self._stamp() != self._built:
                self._renew()
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == BFLOAT16):
            yield self._twin

    def _stamp(self) -> list[Any]:
        # `parameters()` would take several times as long.
        parts, tensors = [self.model], []
        for part in parts:
            parts += [child for child in part._modules.values() if child is not None]
            tensors += [*part._parameters.values(), *part._buffers.values()]
        stamps = [(it.data_ptr(), it.is_inference() or it._version) for it in tensors if it is not None]
        saved = getattr(self.model, "generation_config", None)
        return [*stamps, list((saved and saved.suppress_tokens) or ())]

    @torch.no_grad()
    def _renew(self) -> None:
        self.device, self.precision = self.model.device, _precision(self.model, self.asked)
        self.workers = Workers.on(self.device, torch_is_idle=_INSTALLED and self.precision == INT8)
        compiler = _compiler() if self.precision == INT8 else None
        if isinstance(self.model, Reasoner):
            self._twin = _reasoner_twin(self.model, self.precision, compiler)
        else:
            self._twin = _model_twin(self.model, self.precision, compiler)
        self._built = self._stamp()


def _precision(model: Any, asked: str | None) -> str:
    is_plain = all(weight.dtype == torch.float32 and "lora_" not in name for name, weight in model.named_parameters())
    if asked == INT8 and not (is_plain and model.device.type == "cpu"):
        raise ValueError("int8 needs a CPU, and a model in float32 with any adapters merged")
    if asked or not is_plain:
        return asked or FLOAT32
    if model.device.type == "cuda":
        return BFLOAT16 if torch.cuda.is_bf16_supported(including_emulation=False) else FLOAT32
    width = model.encoder.model.config.hidden_size if isinstance(model, Reasoner) else model.config.d_model
    has_kernels = _INSTALLED or torch.cpu.get_capabilities().get("avx512_vnni")
    return INT8 if model.device.type == "cpu" and has_kernels and width >= _MIN_WIDTH else FLOAT32


def _compiler() -> Compiler:
    return import_module("memt5.engine.sessions").compile_pass if _INSTALLED else _compile_in_torch


def _compile_in_torch(source: Pass, exact: bool = False) -> Run:
    return source if exact else OnFirstUse(partial(in_int8, source))


def _model_twin(model: Any, precision: str, compiler: Compiler | None) -> Any:
    twin: Any = rebuilt(model)
    shortlist, memories = model.shortlist(), model.memories()
    # The thesis's memories enter between the decoder's layers, where int8 would let the batch change the text.
    if compiler is not None and model.fusion is None:
        twin.encoder, twin.decoder = FastEncoder(model.encoder, compiler), FastDecoder(model.decoder, compiler)
        # Flan-T5's own output layer loses ten times as much to int8 as T5's tied one.
        shortlist.product = FastLinear(
            shortlist.product, partial(compiler, exact=not model.config.scale_decoder_outputs)
        )
        memories = FastMemories(memories, model.config.d_model, compiler)
    # The model builds these for each use, as its weights may be training.
    twin.shortlist, twin.memories = lambda: shortlist, lambda: memories
    if precision == FLOAT32:
        return twin
    if model.reasoner is not None:
        twin.reasoner = _reasoner_twin(model.reasoner, precision, compiler)
    elif model.selector is not None:
        fast, exact = twin.selector, rebuilt(model.selector)
        if compiler is not None:
            fast.encoder, exact.encoder = _encoders(fast.encoder, compiler)
        twin.selector = CheckedSelector(fast, exact)
    else:
        twin.rank_answers = partial(checked_ranking, twin.rank_answers, model.rank_answers)
    return twin


def _reasoner_twin(reasoner: Reasoner, precision: str, compiler: Compiler | None) -> nn.Module:
    if precision == FLOAT32:
        return reasoner
    fast: Any = rebuilt(reasoner)
    exact: Any = rebuilt(reasoner)
    # As remote code, a model's classes can be other copies than those imported here.
    if compiler is not None and reasoner.settings["phrase_vectors"] == CROSS:
        fast.encoder, exact.encoder = _encoders(fast.encoder, compiler)
        # The classifier stays exact, as its scores go on into the generator.
        for head, name in ((fast.tagger, "project"), (fast.tagger, "context"), (fast.aligner, "project")):
            setattr(head, name, FastLinear(getattr(head, name), compiler))
    return CheckedReasoner(fast, exact)


def _encoders(encoder: CrossEncoder, compiler: Compiler) -> tuple[nn.Module, nn.Module]:
    """A twin's own cross-encoder, in int8 and in float32."""
    if encoder.model.config.model_type not in _EXPORTABLE_ENCODERS:
        return encoder, encoder
    project_positions_once(encoder.model)
    return FastCrossEncoder(encoder, compiler), FastCrossEncoder(encoder, partial(compiler, exact=True))
