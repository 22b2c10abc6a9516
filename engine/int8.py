"""Linear layers in int8, with a scale for each token and for each output, so that no row affects another."""

from collections.abc import Callable, Container
from copy import copy
from typing import Any

import torch
from torch import nn

# No scale is below this, so that a row of zeros stays one.
_TINY = 1e-20


class Int8Linear(nn.Module):
    """Takes and gives float32. `weight` is (inputs, outputs)."""

    weight: torch.Tensor
    scale: torch.Tensor
    bias: torch.Tensor | None

    def __init__(self, linear: Any) -> None:
        super().__init__()
        integers, scale = quantize(linear.weight.detach())
        self.register_buffer("weight", integers.T)
        self.register_buffer("scale", scale[:, 0])
        self.register_buffer("bias", None if linear.bias is None else linear.bias.detach())

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        integers, scale = quantize(states.reshape(-1, states.shape[-1]))
        product = torch._int_mm(integers, self.weight).float().mul_(scale).mul_(self.scale)
        return (product if self.bias is None else product.add_(self.bias)).view(*states.shape[:-1], -1)


def quantize(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = rows.abs().amax(-1, keepdim=True).clamp_(min=_TINY).div_(127)
    return (rows / scale).round_().to(torch.int8), scale


def in_int8(module: nn.Module, only: Container[nn.Module] | None = None) -> Any:
    def swap(part: nn.Module) -> nn.Module | None:
        is_wanted = isinstance(part, nn.Linear) and (only is None or part in only)
        return Int8Linear(part) if is_wanted else None

    return rebuilt(module, swap)


def rebuilt(module: nn.Module, swap: Callable[[nn.Module], nn.Module | None] = lambda _: None) -> nn.Module:
    """A copy that shares all weights with `module`, but has the parts that `swap` gives in the places of its own."""
    if (new := swap(module)) is not None:
        return new
    clone = copy(module)
    # transformers adds hooks to a model on demand, and must not add them to the original too.
    vars(clone).update({name: copy(value) for name, value in vars(module).items() if name.startswith("_forward")})
    clone._modules = {name: None if part is None else rebuilt(part, swap) for name, part in module._modules.items()}
    return clone
