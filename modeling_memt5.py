"""MemT5: a reasoner that finds the facts and the label, and a T5 that explains them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationMixin, T5ForConditionalGeneration, initialization
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput
from transformers.utils import can_return_tuple

from .configuration_memt5 import MULTIPLE_CHOICE, NLI, MemT5Config
from .epr.facts import Facts
from .epr.reasoner import Reasoner
from .generator.answers import ASK, append_candidates, split_candidates
from .generator.greedy import CACHE_NAMES
from .generator.memory import (
    FactualMemory,
    Read,
    TemplateMemory,
    attention_loss,
    fact_members,
    fact_traits,
    magnitude,
)
from .hub.code import copy_code
from .processing_memt5 import IGNORED, MemT5Processor

if TYPE_CHECKING:
    # The remote-code loader fetches what this file imports, and a re-save can only hold what was fetched.
    from .pipeline_memt5 import MemT5Pipeline  # noqa: F401

# Inputs that are spent once the prompt is encoded.
_PAIR_INPUTS = (
    "input_ids", "attention_mask", "offsets", "epr_input_ids", "epr_attention_mask", "epr_offsets",
    "candidate_ids", "fact_spans", "fact_scores", "fact_focus", "nli_class",
)  # fmt: skip


class Context(NamedTuple):
    """All that the decoder needs to know of a batch. Every tensor has the batch first."""

    states: torch.Tensor
    attention_mask: torch.Tensor
    nli_class: torch.Tensor
    fact_slots: torch.Tensor | None = None
    fact_mask: torch.Tensor | None = None
    # (batch, facts, tokens): the ids of each fact's tokens, and -1 elsewhere.
    fact_token_ids: torch.Tensor | None = None

    def as_kwargs(self) -> dict[str, Any]:
        """The arguments of `forward` and `generate` that stand for this context."""
        named = {key: getattr(self, key) for key in ("attention_mask", "nli_class", "fact_slots", "fact_mask")}
        return {"encoder_outputs": BaseModelOutput(self.states), **{k: v for k, v in named.items() if v is not None}}


class MemT5ForConditionalGeneration(T5ForConditionalGeneration, GenerationMixin):
    """T5 with the label in its prompt and a factual and a template memory read by its decoder.

    The model keeps its processor as `processor`, so that every save is a complete checkpoint.
    """

    config: MemT5Config
    config_class = MemT5Config
    accepts_loss_kwargs = True
    # T5's own pattern, "wo", would also match the reasoner's word embeddings.
    _keep_in_fp32_modules = {"DenseReluDense.wo"}
    _no_split_modules = ["T5Block", "Reasoner", "FactualMemory", "TemplateMemory"]
    processor: MemT5Processor | None = None

    def __init__(self, config: MemT5Config) -> None:
        super().__init__(config)
        self.reasoner = Reasoner(config.reasoner).requires_grad_(False) if config.reasoner else None
        self.factual_memory: FactualMemory | None = None
        self.template_memory: TemplateMemory | None = None
        if config.use_factual_memory and config.task == NLI:
            self.factual_memory = FactualMemory(config.d_model, config.fact_size)
        if config.use_template_memory and config.templates:
            self.template_memory = TemplateMemory(config.d_model, len(config.templates), config.template_size)
        self.register_buffer("seen_pairs", torch.zeros(config.num_seen_pairs, dtype=torch.long))
        self.post_init()
        self._keep_in_fp32_modules = type(self)._keep_in_fp32_modules.copy()  # post_init adds those of T5's stacks.

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, TemplateMemory):
            initialization.zeros_(module.vectors)
            initialization.zeros_(module.pools)

    def train(self, mode: bool = True) -> "MemT5ForConditionalGeneration":
        """The reasoner is trained by its own stage; here it must give the facts that it gives at inference."""
        super().train(mode)
        if self.reasoner is not None:
            self.reasoner.eval()
        return self

    @torch.no_grad()
    def find_facts(self, **inputs: Any) -> Facts:
        """Return the precomputed facts among `inputs`, or run the reasoner on the processor's `epr_` tensors."""
        if inputs.get("fact_spans") is not None and inputs.get("fact_scores") is not None:
            return Facts(inputs["fact_spans"], inputs["fact_scores"])
        names = ("epr_input_ids", "epr_attention_mask", "epr_offsets")
        if self.reasoner is None or any(inputs.get(name) is None for name in names):
            raise ValueError(
                f"MemT5 needs its memory inputs: either {', '.join(names)} from the processor, or precomputed "
                "fact_spans and fact_scores. With a Trainer, pass data_collator=processor.pad"
            )
        return self.reasoner(*(inputs[name] for name in names))

    @torch.no_grad()
    def rank_answers(self, **inputs: Any) -> torch.Tensor:
        """Return (batch, candidates) probabilities, from the likelihood of each candidate's text. Padding gets 0."""
        context = self.encode(**{**inputs, "nli_class": torch.full_like(inputs["input_ids"][:, 0], ASK)})
        candidates = split_candidates(inputs["candidate_ids"], self.config.eos_token_id)
        likelihoods = self.shared.weight.new_full((len(candidates), max(map(len, candidates))), -torch.inf).float()
        for index in range(likelihoods.shape[1]):
            rows = [row for row, options in enumerate(candidates) if index < len(options)]
            targets = pad_sequence([candidates[row][index] for row in rows], True, IGNORED)
            part = Context(context.states[rows], context.attention_mask[rows], context.nli_class[rows])
            logits = self(**part.as_kwargs(), decoder_input_ids=self._shift_right(targets), use_cache=False).logits
            losses = nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten(), reduction="none")
            likelihoods[rows, index] = -losses.view_as(targets).sum(1)
        return likelihoods.softmax(-1)

    def encode(self, **inputs: Any) -> Context:
        """Decide what `inputs` leave open (facts, label, focus), build the prompt, and run T5's encoder."""
        needed = ("input_ids", "attention_mask", "offsets" if self.config.task == NLI else "candidate_ids")
        if missing := [name for name in needed if inputs.get(name) is None]:
            raise ValueError(f"MemT5 needs {', '.join(missing)}: pass everything that its processor returns")
        ids, mask, label = inputs["input_ids"], inputs["attention_mask"], inputs.get("nli_class")
        if self.config.task == NLI:
            facts = self.find_facts(**inputs) if label is None or self.factual_memory is not None else None
            label = facts.sentence_scores().argmax(-1) if facts is not None and label is None else label
            opening = label
        else:
            facts, label = None, self.rank_answers(**inputs).argmax(-1) if label is None else label
            candidates = split_candidates(inputs["candidate_ids"], self.config.eos_token_id)
            ids, mask = append_candidates(ids, mask, candidates, label, self.config.task == MULTIPLE_CHOICE)
            opening = (label != ASK).long()
        assert label is not None
        ids = torch.cat([ids.new_tensor(self.config.prompt_token_ids)[opening, None], ids], 1)
        mask = nn.functional.pad(mask, (1, 0), value=1)
        if facts is None or self.factual_memory is None:
            return Context(self.encoder(input_ids=ids, attention_mask=mask)[0], mask, label)

        focus = inputs.get("fact_focus")
        traits = fact_traits(facts, facts.decisiveness(label).argmax(-1) if focus is None else focus)
        members = fact_members(facts, nn.functional.pad(inputs["offsets"], (0, 0, 1, 0)))
        embeddings = self.factual_memory.mark(self.shared(ids), members, traits)
        states = self.encoder(inputs_embeds=embeddings, attention_mask=mask)[0]
        slots = self.factual_memory.slots(states, members, traits)
        return Context(states, mask, label, slots, facts.sides.any(-1), torch.where(members.any(2), ids[:, None], -1))

    def read_memories(self, context: Context, decoder_input_ids: Any, **kwargs: Any) -> tuple[Any, dict[str, Read]]:
        """Run T5's decoder, and let its last states query each memory. Returns its output and the reads by name."""
        output = self.decoder(
            input_ids=decoder_input_ids,
            encoder_hidden_states=context.states,
            encoder_attention_mask=context.attention_mask,
            **kwargs,
        )
        reads = {}
        if self.factual_memory is not None:
            if context.fact_slots is None:
                raise ValueError("encoder_outputs come without the facts: pass **model.encode(**inputs).as_kwargs()")
            reads["facts"] = self.factual_memory.attention(output[0], context.fact_slots, context.fact_mask)
        if self.template_memory is not None:
            pool = context.nli_class.clamp(max=0) if self.config.task == MULTIPLE_CHOICE else context.nli_class
            reads["templates"] = self.template_memory(output[0], pool)
        return output, reads

    @can_return_tuple
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
        epr_input_ids: torch.Tensor | None = None,
        epr_attention_mask: torch.Tensor | None = None,
        epr_offsets: torch.Tensor | None = None,
        candidate_ids: torch.Tensor | None = None,
        fact_spans: torch.Tensor | None = None,
        fact_scores: torch.Tensor | None = None,
        fact_focus: torch.Tensor | None = None,
        nli_class: torch.Tensor | None = None,
        template_id: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        decoder_input_ids: torch.Tensor | None = None,
        decoder_attention_mask: torch.Tensor | None = None,
        encoder_outputs: Any = None,
        fact_slots: torch.Tensor | None = None,
        fact_mask: torch.Tensor | None = None,
        num_items_in_batch: torch.Tensor | int | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        """Score an explanation. The first seven arguments come from the processor; the rest are optional.

        Args:
            fact_spans, fact_scores: Precomputed `Facts`, in place of the `epr_` inputs.
            fact_focus: (batch,) the fact to explain by. By default, the one that decides the label.
            nli_class: (batch,) the index of the label to explain. By default, the model's own decision.
            template_id: (batch,) the bank's entry for the target text, or -1. It teaches the template memory.
            labels: (batch, steps) target ids. In training mode, only their loss is computed and `logits` is None.
            encoder_outputs, fact_slots, fact_mask: From `Context.as_kwargs`, in place of the pair.
        """
        if encoder_outputs is None:
            given = locals()
            context = self.encode(**{name: given[name] for name in _PAIR_INPUTS})
        elif attention_mask is None or nli_class is None:
            raise ValueError("encoder_outputs come without their label: pass **model.encode(**inputs).as_kwargs()")
        else:
            context = Context(encoder_outputs[0], attention_mask, nli_class, fact_slots, fact_mask)
        if labels is not None:
            decoder_input_ids = self._shift_right(labels) if decoder_input_ids is None else decoder_input_ids
            kwargs["use_cache"] = False
        kwargs["inputs_embeds"] = kwargs.pop("decoder_inputs_embeds", None)
        output, reads = self.read_memories(context, decoder_input_ids, attention_mask=decoder_attention_mask, **kwargs)

        states = output[0] + magnitude(output[0]) * sum(read.update for read in reads.values())
        if self.config.scale_decoder_outputs:
            states = states * self.model_dim**-0.5
        logits = None if self.training and labels is not None else self.lm_head(states)
        loss = None
        if labels is not None:
            real = labels != IGNORED
            scored = self.lm_head(states[real]) if logits is None else logits[real]
            loss = nn.functional.cross_entropy(scored.float(), labels[real], reduction="sum")
            loss = loss + self.config.attention_loss_weight * self._guidance(context, reads, labels, template_id)
            # Dividing by the whole update's token count makes gradient accumulation exact.
            loss = loss / torch.as_tensor(real.sum() if num_items_in_batch is None else num_items_in_batch).clamp(min=1)
        return Seq2SeqLMOutput(
            loss=loss,
            logits=logits,
            decoder_hidden_states=output.hidden_states,
            decoder_attentions=output.attentions,
            cross_attentions=output.cross_attentions,
            **{name: value for name, value in output.items() if name in CACHE_NAMES},
        )

    @staticmethod
    def _guidance(
        context: Context, reads: dict[str, Read], labels: torch.Tensor, template_id: torch.Tensor | None
    ) -> torch.Tensor | float:
        """Draw each step's attention to the facts that hold its token, and to the target's own template."""
        loss: torch.Tensor | float = 0.0
        if context.fact_token_ids is not None:
            holds = (labels[:, :, None, None] == context.fact_token_ids[:, None]).any(-1)
            loss += attention_loss(reads["facts"].weights, holds)
        if template_id is not None and "templates" in reads:
            weights = reads["templates"].weights
            own = torch.arange(weights.shape[-1], device=labels.device) == template_id[:, None]
            loss += attention_loss(weights, own[:, None] & (labels != IGNORED)[..., None])
        return loss

    @torch.no_grad()
    def generate(self, inputs: torch.Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """Write an explanation for the processor's output. Takes the usual options: beams, sampling and so on."""
        kwargs.pop("labels", None)
        kwargs.pop("template_id", None)
        if "encoder_outputs" not in kwargs:
            pair = {"input_ids": inputs} | {name: kwargs.pop(name) for name in _PAIR_INPUTS if name in kwargs}
            kwargs.update(self.encode(**pair).as_kwargs())
        return super().generate(None, *args, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        source, options = pretrained_model_name_or_path, dict(kwargs)
        loaded = super().from_pretrained(source, *args, **{"use_safetensors": True, **kwargs})
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.reasoner is not None:
            model.reasoner.requires_grad_(False)
        if source is not None:
            model.processor = MemT5Processor.from_pretrained(source, **options)
        return loaded

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, **kwargs: Any
    ) -> None:
        """Write a checkpoint that needs only torch and transformers: weights, tokenizers and code."""
        if is_main_process:
            copy_code(Path(__file__), Path(save_directory))
            if self.processor is not None:
                self.processor.save_pretrained(save_directory)
        super().save_pretrained(os.fspath(save_directory), is_main_process=is_main_process, **kwargs)

    def _get_files_timestamps(self, working_dir: str | os.PathLike[str]) -> dict[str, float]:
        """A push sends the files changed since this call, which comes after the code and tokenizers are written."""
        stale = super()._get_files_timestamps(working_dir)
        return {name: time for name, time in stale.items() if not name.endswith((".py", ".json", "epr_tokenizer"))}


__all__ = ["MemT5ForConditionalGeneration"]
