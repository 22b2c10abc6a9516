"""LoRA on every linear layer of T5. The memories train in full, and saved weights are always merged."""

from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer

ADAPTER_FILE = "adapter.safetensors"


def add_lora(model: Any, rank: int) -> None:
    layers = r"(en|de)coder\.block\..*\.(q|k|v|o|wi|wi_0|wi_1|wo)"
    # With alpha equal to the rank, a layer's update is exactly B @ A.
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=layers), model)
    for name, module in model.named_children():
        if name.endswith(("_memory", "fusion")):
            module.requires_grad_(True)
    for part in model.frozen_parts():
        part.requires_grad_(False)


def halve_frozen_layers(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Keep the adapted layers in bfloat16, which autocast would convert at every step. Returns their exact weights."""
    exact = {}
    for name, module in model.named_modules():
        if isinstance(module, LoraLayer):
            weight, module.cast_input_dtype_enabled = module.get_base_layer().weight, False
            exact[f"{name}.base_layer.weight"], weight.data = weight.data, weight.data.bfloat16()
    return exact


def has_lora(model: torch.nn.Module) -> bool:
    return any(isinstance(module, LoraLayer) for module in model.modules())


def trainable_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.detach() for name, value in model.named_parameters() if value.requires_grad}


def merge_adapter(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Fold each pair of LoRA factors in a state dict into its layer's weight, under the plain model's names."""
    merged = {name.replace(".base_layer.", "."): value for name, value in weights.items() if ".lora_" not in name}
    for name, down in weights.items():
        layer, is_factor, _ = name.partition(".lora_A.")
        if is_factor:
            merged[f"{layer}.weight"] = merged[f"{layer}.weight"] + weights[name.replace("lora_A", "lora_B")] @ down
    return merged
