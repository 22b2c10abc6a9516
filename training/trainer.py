"""`Seq2SeqTrainer`, with repeatable length-grouped batches and LoRA checkpoints that load like any other."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyarrow.compute import list_value_length
from safetensors.torch import load_file, save_file
from transformers import Seq2SeqTrainer, TrainerState

from ..generator.losses import IGNORED, row_losses
from .lora import ADAPTER_FILE, halve_frozen_layers, has_lora, merge_adapter, trainable_weights
from .settings import total_batch_size
from .vocabulary import sampled_weights

logger = logging.getLogger(__name__)

_LABEL_TOKENS = 8


class LengthGroupedOrder(torch.utils.data.Sampler[int]):
    """Orders examples so that each update's are alike in both their (examples, 2) `lengths`: prompt and target.

    The order depends only on the seed, the epoch and the total batch size. So a resumed run, and a run on another
    number of processes, makes the same updates. The last batch is filled up with repeats.
    """

    def __init__(self, lengths: np.ndarray, batch_size: int, seed: int) -> None:
        # Labels are targets too. Sorted by their lengths, each batch would have only one of them.
        self.lengths, self.batch_size, self.seed, self.epoch = (
            np.maximum(lengths, (0, _LABEL_TOKENS)),
            batch_size,
            seed,
            0,
        )

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.lengths) / self.batch_size) * self.batch_size

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch])
        order = np.resize(random.permutation(len(self.lengths)), len(self))
        # Sort pools of 256 batches by prompt, and then each 8 of those batches by target.
        for lengths, size in zip(self.lengths.T, (256 * self.batch_size, 8 * self.batch_size), strict=True):
            for start in range(0, len(order), size):
                pool = order[start : start + size]
                pool[:] = pool[np.argsort(lengths[pool], kind="stable")]
        return map(int, random.permutation(order.reshape(-1, self.batch_size)).flat)


def _lengths(examples: Any) -> np.ndarray:
    """A `prompt_length` column counts also the tokens that the model adds."""
    prompts, targets = (list_value_length(examples.data.column(name)) for name in ("input_ids", "labels"))
    stated = "prompt_length" in examples.column_names
    return np.stack([examples.data.column("prompt_length") if stated else prompts, targets], 1)


def _loss_per_token(rows: Any) -> dict[str, float]:
    return {"loss": float(rows.predictions.sum() / rows.label_ids.sum()), "examples": len(rows.predictions)}


class MemT5Trainer(Seq2SeqTrainer):
    """With `target_tokens`, a mask of all the tokens in the training targets, the softmax of training is sampled."""

    def __init__(self, target_tokens: torch.Tensor | None = None, **kwargs: Any) -> None:
        super().__init__(compute_metrics=_loss_per_token, **kwargs)
        self.target_tokens = target_tokens
        self.exact_weights = halve_frozen_layers(self.model) if self.args.bf16 else {}

    def resume_and_train(self, checkpoints: Sequence[Path]) -> None:
        """Go on from the last of `checkpoints`, if any, unless training had ended there."""
        if not checkpoints:
            self.train()
            return
        state = TrainerState.load_from_json(str(checkpoints[-1] / "trainer_state.json"))
        if state.stateful_callbacks["TrainerControl"]["args"]["should_training_stop"]:
            self.state = state
        else:
            logger.info("Resuming from %s", checkpoints[-1])
            self.train(resume_from_checkpoint=str(checkpoints[-1]))

    def _get_train_sampler(self, *_: Any) -> LengthGroupedOrder:
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return LengthGroupedOrder(_lengths(self.train_dataset), total_batch_size(self.args), seed)

    def _get_eval_sampler(self, eval_dataset: Any) -> list[int]:
        return list(map(int, np.argsort(_lengths(eval_dataset).sum(1), kind="stable")))

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], torch.Tensor]:
        """Divide every update's loss by the same number of tokens.

        Batches are grouped by length, so each one's own count would give short targets more weight a token, and the
        model would learn to write too briefly.
        """
        return super().get_batch_samples(*args, **kwargs)[0], self._tokens_per_update

    @cached_property
    def _tokens_per_update(self) -> torch.Tensor:
        tokens = _lengths(self.train_dataset)[:, 1].mean() * total_batch_size(self.args)
        return torch.tensor(float(tokens), device=self.args.device)

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if self.target_tokens is not None:
            inputs = {**inputs, "token_weights": sampled_weights(self.target_tokens, self.state.global_step)}
        loss = super().training_step(model, inputs, *args, **kwargs)
        if not loss.isfinite():
            raise self._diverged()
        return loss

    def _diverged(self) -> FloatingPointError:
        return FloatingPointError(
            f"training diverged near step {self.state.global_step}; the checkpoints in {self.args.output_dir} are from "
            "before that. Try a lower --learning-rate"
        )

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        # Seq2SeqTrainer would count the rows that only pad the processes' last batches.
        self.gather_function = self.accelerator.gather_for_metrics
        return super().evaluation_loop(*args, **kwargs)

    @torch.no_grad()
    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[None, torch.Tensor, torch.Tensor]:
        """Each row's summed loss and token count. A mean of batch means would depend on how rows are batched."""
        inputs = dict(self._prepare_inputs(inputs))
        labels = inputs.pop("labels")
        return None, row_losses(model(**inputs, use_cache=False).logits, labels), (labels != IGNORED).sum(1)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if not self.args.should_save:
            return
        if not all(value.isfinite().all() for value in trainable_weights(self.model).values()):
            raise self._diverged()
        if not has_lora(self.model):
            super()._save(output_dir, state_dict)
            return
        super()._save(output_dir, merge_adapter(self.model.state_dict() | self.exact_weights))
        save_file(trainable_weights(self.model), Path(output_dir or self.args.output_dir) / ADAPTER_FILE)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self.load_trained_weights(Path(resume_from_checkpoint))

    def load_trained_weights(self, checkpoint: Path) -> None:
        """Load only what trains. The rest is in the model already."""
        name = ADAPTER_FILE if has_lora(self.model) else "model.safetensors"
        self.model.load_state_dict(load_file(checkpoint / name), strict=False)
