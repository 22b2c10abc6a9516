"""MemT5: a reasoner that finds the facts and the label, and a T5 that explains them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationMixin, T5ForConditionalGeneration, initialization
from transformers.modeling_outputs import Seq2SeqLMOutput
from transformers.utils import can_return_tuple

from .configuration_memt5 import MULTIPLE_CHOICE, NLI, THESIS, MemT5Config
from .epr.facts import UNASKED, Facts
from .epr.reasoner import Reasoner
from .generator.answers import ASK, append_candidates, split_candidates
from .generator.context import Context
from .generator.decoding import CACHE
from .generator.head import Head, Shortlist
from .generator.losses import IGNORED, guidance_loss, row_losses, token_loss
from .generator.memory import FactualMemory, Memories, TemplateMemory, TemplateStore
from .generator.prompt import fact_prompt
from .generator.selector import Selector
from .generator.thesis import FUSE, Fusion, ThesisFactualMemory, ThesisTemplateMemory, place_memories
from .hub.code import copy_code
from .processing_memt5 import MemT5Processor

if TYPE_CHECKING:
    # The remote-code loader fetches what this file imports, and a re-save can only hold what was fetched.
    from .pipeline_memt5 import MemT5Pipeline  # noqa: F401

_EPR_INPUTS = ("epr_input_ids", "epr_attention_mask", "epr_offsets")
_EMBEDDER_INPUTS = ("embedder_input_ids", "embedder_attention_mask", "embedder_offsets")
# Inputs that are spent once the prompt is encoded.
_PAIR_INPUTS = (
    "input_ids", "attention_mask", "offsets", *_EPR_INPUTS, *_EMBEDDER_INPUTS, "candidate_ids", "fact_spans",
    "fact_scores", "fact_focus", "nli_class",
)  # fmt: skip


class MemT5ForConditionalGeneration(T5ForConditionalGeneration, GenerationMixin):
    """T5 with the label in its prompt and a factual and a template memory read by its decoder.

    The model keeps its processor as `processor`, so that every save is a complete checkpoint.
    """

    config: MemT5Config
    config_class = MemT5Config
    accepts_loss_kwargs = True
    # T5's own pattern, "wo", would also match the reasoner's word embeddings.
    _keep_in_fp32_modules = {"DenseReluDense.wo"}
    _no_split_modules = ["T5Block", "Reasoner", "Selector", "FactualMemory", "ThesisFactualMemory", "TemplateMemory"]
    processor: MemT5Processor | None = None
    # (vocabulary,): the tokens that the pipeline may write, besides those of a row's own texts.
    output_tokens: torch.Tensor

    def __init__(self, config: MemT5Config) -> None:
        super().__init__(config)
        size, is_thesis = config.d_model, config.memory_form == THESIS
        self.reasoner = Reasoner(config.reasoner).requires_grad_(False) if config.reasoner else None
        self.selector = Selector(config.selector).requires_grad_(False) if config.selector else None
        self.factual_memory: FactualMemory | ThesisFactualMemory | None = None
        self.template_memory: TemplateStore | None = None
        self.fusion: Fusion | None = None
        if config.use_factual_memory and config.task == NLI:
            self.factual_memory = (
                ThesisFactualMemory(size, config.embedder or {}) if is_thesis else FactualMemory(size, config.fact_size)
            )
        if config.use_template_memory and config.templates:
            kind = ThesisTemplateMemory if is_thesis else TemplateMemory
            self.template_memory = kind(size, len(config.templates), config.template_size)
        if is_thesis and (self.factual_memory or self.template_memory):
            self.fusion = Fusion(size, config.memory_layer_norm)
            place_memories(self.decoder.block[0], config.memory_placement)
        self.register_buffer("seen_pairs", torch.zeros(config.num_seen_pairs, dtype=torch.long))
        self.register_buffer("output_tokens", torch.ones(config.vocab_size, dtype=torch.bool))
        self.post_init()
        self._keep_in_fp32_modules = type(self)._keep_in_fp32_modules.copy()  # post_init adds those of T5's stacks.

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if module is self:
            initialization.ones_(self.output_tokens)
        if isinstance(module, TemplateStore):
            initialization.zeros_(module.vectors)
            initialization.zeros_(module.pools)

    def train(self, mode: bool = True) -> "MemT5ForConditionalGeneration":
        """The frozen encoders must give what they give at inference. New explanations may need any token."""
        super().train(mode)
        for frozen in self.frozen_parts():
            frozen.eval()
        if mode:
            self.output_tokens.fill_(True)
        return self

    def use_fastest_attention(self, device: torch.device) -> None:
        """On a CPU, fused attention is slower than plain matrix products for one step and for the backward pass."""
        if device.type == "cpu":
            for stack in (self.encoder, self.decoder):
                stack.set_attn_implementation("eager")

    def frozen_parts(self) -> list[nn.Module]:
        parts = self.reasoner, self.selector, getattr(self.factual_memory, "embedder", None)
        return [part for part in parts if part is not None]

    @torch.no_grad()
    def find_facts(self, **inputs: Any) -> Facts:
        """Return the precomputed facts among `inputs`, or run the reasoner on the processor's `epr_` tensors."""
        if inputs.get("fact_spans") is not None and inputs.get("fact_scores") is not None:
            return Facts(inputs["fact_spans"], inputs["fact_scores"])
        if self.reasoner is None or any(inputs.get(name) is None for name in _EPR_INPUTS):
            raise ValueError(
                f"MemT5 needs its memory inputs: either {', '.join(_EPR_INPUTS)} from the processor, or "
                "precomputed fact_spans and fact_scores. With a Trainer, pass data_collator=processor.pad"
            )
        return self.reasoner(*(inputs[name] for name in _EPR_INPUTS))

    @torch.no_grad()
    def rank_answers(self, **inputs: Any) -> torch.Tensor:
        """Return (batch, candidates) probabilities, from the likelihood of each candidate's text. Padding gets 0."""
        if len(self.config.answers) == 1:
            return torch.ones(len(inputs["input_ids"]), 1, device=self.device)
        context = self.encode(**{**inputs, "nli_class": torch.full_like(inputs["input_ids"][:, 0], ASK)})
        candidates = split_candidates(inputs["candidate_ids"], self.config.eos_token_id)
        likelihoods = self.shared.weight.new_full((len(candidates), max(map(len, candidates))), -torch.inf).float()
        for index in range(likelihoods.shape[1]):
            rows = [row for row, options in enumerate(candidates) if index < len(options)]
            targets = pad_sequence([candidates[row][index] for row in rows], True, IGNORED)
            likelihoods[rows, index] = self.likelihood(context.take(rows), targets)
        return likelihoods.softmax(-1)

    def likelihood(self, context: Context, targets: torch.Tensor) -> torch.Tensor:
        """The (batch,) log-probability of each row's target ids, among those and `output_tokens`."""
        states, _, _ = self.read_memories(context, self._shift_right(targets), use_cache=False)
        real = targets != IGNORED
        head = self.output_head(targets.clamp(min=0))
        scores = head(states[real], real.nonzero()[:, 0]).log_softmax(-1)
        own = scores[head.tokens == targets[real][:, None]]
        return own.new_zeros(targets.shape).masked_scatter(real, own).sum(1)

    def output_head(self, own_ids: torch.Tensor) -> Head:
        """The output layer for `output_tokens` and each row's `own_ids`."""
        return Head(self.shortlist(), own_ids)

    def shortlist(self) -> Shortlist:
        return Shortlist(self)

    def encode(self, fact_rows: torch.Tensor | None = None, keep_marks: bool = False, **inputs: Any) -> Context:
        """Decide what `inputs` leave open (facts, label, focus), build the prompt, and run T5's encoder.

        Args:
            fact_rows: For tests of faithfulness: row i gets the facts of row `fact_rows[i]`.
            keep_marks: Leave each row's own marks on its words all the same.
        """
        config, memory = self.config, self.factual_memory
        needed = ["input_ids", "attention_mask", "offsets" if config.task == NLI else "candidate_ids"]
        needed += _EMBEDDER_INPUTS if isinstance(memory, ThesisFactualMemory) else ()
        if missing := [name for name in needed if inputs.get(name) is None]:
            raise ValueError(f"MemT5 needs {', '.join(missing)}: pass everything that its processor returns")
        ids, mask, label = inputs["input_ids"], inputs["attention_mask"], inputs.get("nli_class")
        if self.selector is not None and label is None:
            raise ValueError("this model decides by reading its own explanations: call its pipeline, or pass nli_class")
        if config.task == NLI:
            facts = self.find_facts(**inputs) if label is None or memory is not None else None
            label = facts.sentence_scores().argmax(-1) if facts is not None and label is None else label
            opening = ids.new_tensor(config.prompt_token_ids)[label, None][:, : int(config.label_in_prompt)]
        else:
            facts, label = None, self.rank_answers(**inputs).argmax(-1) if label is None else label
            candidates = split_candidates(inputs["candidate_ids"], config.eos_token_id)
            ids, mask = append_candidates(ids, mask, candidates, label, config.marker_ids)
            opening = ids.new_tensor(config.prompt_token_ids)[(label != ASK).long(), None]
        assert label is not None

        if facts is not None and isinstance(memory, FactualMemory):
            given = torch.full_like(label, UNASKED) if inputs.get("fact_focus") is None else inputs["fact_focus"]
            focus = facts.focus(label, given)
            between = ids.new_tensor(config.marker_ids.get("between", [])).expand(len(ids), -1)
            donors = None if fact_rows is None else (fact_rows, keep_marks)
            prompt = fact_prompt(opening, ids, inputs["offsets"], mask, facts, focus, given != UNASKED, between, donors)
            embeddings = memory.mark(self.shared(prompt.ids), prompt)
            states = self.encoder(inputs_embeds=embeddings, attention_mask=prompt.mask)[0]
            words = torch.where(prompt.members.any(2), prompt.ids[:, None], -1)
            context = Context(states, prompt.mask, label, memory.slots(states, prompt), facts.sides.any(-1), words)
        else:
            mask = nn.functional.pad(mask, (opening.shape[1], 0), value=1)
            states = self.encoder(inputs_embeds=self.shared(torch.cat([opening, ids], 1)), attention_mask=mask)[0]
            context = Context(states, mask, label)
            if facts is not None and isinstance(memory, ThesisFactualMemory):
                slots = memory.slots(facts, *(inputs[name] for name in _EMBEDDER_INPUTS))
                context = context._replace(fact_slots=slots, fact_mask=facts.sides.any(-1))
        if fact_rows is None:
            return context
        theirs = self.encode(**inputs).take(fact_rows)
        return context._replace(fact_slots=theirs.fact_slots, fact_mask=theirs.fact_mask)

    def read_memories(
        self, context: Context, decoder_input_ids: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, Any, dict[str, torch.Tensor]]:
        """Run T5's decoder with the memories. Returns the states for `lm_head`, its output, and attention by memory."""
        if self.factual_memory is not None and context.fact_slots is None:
            raise ValueError("encoder_outputs come without the facts: pass **model.encode(**inputs).as_kwargs()")
        pool = context.nli_class.clamp(max=0) if self.config.task == MULTIPLE_CHOICE else context.nli_class
        facts = () if self.factual_memory is None else (context.fact_slots, context.fact_mask)
        memories = self.memories()
        weights: list[torch.Tensor] = []

        def fuse(states: torch.Tensor) -> torch.Tensor:
            assert self.fusion is not None
            reads = memories.read(states, pool, *facts)
            weights[:] = [read.weights for read in reads]
            return self.fusion(states, reads)

        output = self.decoder(
            input_ids=decoder_input_ids,
            encoder_hidden_states=context.states,
            encoder_attention_mask=context.attention_mask,
            **kwargs | ({FUSE: fuse} if self.fusion else {}),
        )
        states = output[0]
        if memories.names and not self.fusion:
            states, *weights = memories(states, pool, *facts)
        states = states * self.model_dim**-0.5 if self.config.scale_decoder_outputs else states
        return states, output, dict(zip(memories.names, weights, strict=True))

    def memories(self) -> Any:
        return Memories(self.factual_memory, self.template_memory, self.config.memory_order)

    @can_return_tuple
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
        epr_input_ids: torch.Tensor | None = None,
        epr_attention_mask: torch.Tensor | None = None,
        epr_offsets: torch.Tensor | None = None,
        embedder_input_ids: torch.Tensor | None = None,
        embedder_attention_mask: torch.Tensor | None = None,
        embedder_offsets: torch.Tensor | None = None,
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
        token_weights: torch.Tensor | None = None,
        num_items_in_batch: torch.Tensor | int | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        """Score an explanation. The arguments up to `candidate_ids` come from the processor.

        Args:
            fact_spans, fact_scores: Precomputed `Facts`, in place of the `epr_` inputs.
            fact_focus: (batch,) the fact to explain by, or -1 (the default) for the one that decides the label.
            nli_class: (batch,) the index of the label to explain. By default, the model's own decision.
            template_id: (batch,) the bank's entry for the target text, or -1. It teaches the template memory.
            labels: (batch, steps) target ids. In training mode, only their loss is computed and `logits` is None.
            encoder_outputs, fact_slots, fact_mask: From `Context.as_kwargs`, in place of the pair.
            token_weights: (vocabulary,) for a sampled softmax in training: how many tokens each one stands for.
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
        kwargs["attention_mask"] = decoder_attention_mask
        states, output, attention = self.read_memories(context, decoder_input_ids, **kwargs)

        logits = None if self.training and labels is not None else self.lm_head(states)
        loss = None
        if labels is not None:
            real = labels != IGNORED
            if logits is None:
                loss = token_loss(states[real], self.lm_head.weight, labels[real], token_weights)
            else:
                loss = row_losses(logits, labels).sum()
            loss = loss + self.config.attention_loss_weight * guidance_loss(context, attention, labels, template_id)
            # Dividing by the whole update's token count makes gradient accumulation exact.
            loss = loss / torch.as_tensor(real.sum() if num_items_in_batch is None else num_items_in_batch).clamp(min=1)
        return Seq2SeqLMOutput(
            loss=loss,
            logits=logits,
            decoder_hidden_states=output.hidden_states,
            decoder_attentions=output.attentions,
            cross_attentions=output.cross_attentions,
            **{CACHE: output.get(CACHE)},
        )

    @torch.no_grad()
    def generate(self, inputs: torch.Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """Write an explanation for the processor's output. Takes the usual options: beams, sampling and so on."""
        kwargs.pop("labels", None)
        kwargs.pop("template_id", None)
        if "encoder_outputs" not in kwargs:
            pair: dict[str, Any] = {"input_ids": inputs}
            pair |= {name: kwargs.pop(name) for name in _PAIR_INPUTS if name in kwargs}
            kwargs.update(self.encode(**pair).as_kwargs())
        return super().generate(None, *args, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        source, options = pretrained_model_name_or_path, dict(kwargs)
        loaded = super().from_pretrained(source, *args, **{"use_safetensors": True, **kwargs})
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        for frozen in model.frozen_parts():
            frozen.requires_grad_(False)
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
        return {name: time for name, time in stale.items() if not name.endswith((".py", ".json", "_tokenizer"))}


__all__ = ["MemT5ForConditionalGeneration"]
