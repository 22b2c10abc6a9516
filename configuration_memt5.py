"""The configuration of a MemT5 checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import T5Config

from .epr.logic import LABELS
from .generator.thesis import PLACEMENTS

FORMAT_VERSION = 1
TASK_NAME = "explain-nli"
NLI, CLASSIFICATION, MULTIPLE_CHOICE = TASKS = ("nli", "classification", "multiple-choice")
THESIS = "thesis"
CHOICES = {
    "task": TASKS,
    "memory_form": ("steering", THESIS),
    "memory_placement": PLACEMENTS,
    "memory_order": ("individual", "facts-first", "templates-first"),
}


def check_choices(settings: Any, choices: Mapping[str, Sequence[str]]) -> None:
    for name, allowed in choices.items():
        if (value := getattr(settings, name, None)) not in (None, *allowed):
            raise ValueError(f"{name} must be one of {', '.join(allowed)}; found {value!r}")


@strict
class MemT5Config(T5Config):
    """T5's settings, and those of the reasoner and the two memories.

    Args:
        task: `nli` is decided by the reasoner. For `classification` and `multiple-choice` the generator ranks answers.
        answers: The label names, in the order of `nli_class`. Empty for multiple choice.
        columns: For each role, such as `premise` or `label`, its column in the training data.
        label_map: How the training data's label values map to `answers`.
        reasoner: The settings of `Reasoner`; None unless the task is `nli`.
        selector: The settings of `Selector`, which an explain-first system for NLI has in the reasoner's place.
        prompt_token_ids: The prompt's first token: one for each NLI label, or else one to ask for an answer and one
            to ask for an explanation.
        label_in_prompt: Whether an NLI prompt has that token.
        marker_ids: The prompt's tokens `between` a quoted fact's phrases, and before an `answer` or each `choice`.
        memory_form: `steering` puts the facts in the prompt too, and reads the memories at the decoder's top. `thesis`
            reads them in its first block, at `memory_placement`, with or without `memory_layer_norm`.
        memory_order: Whether the decoder's state queries each memory, or what one memory gives queries the other.
        embedder: The config of the sentence encoder in the thesis's factual memory.
        use_factual_memory: Let the decoder read the facts.
        use_template_memory: Let the decoder read the templates of the label.
        templates: The bank's entries, each with `text`, `label` and `count`. Their vectors are with the weights.
        attention_loss_weight: The weight of the loss that teaches each memory where to look.
        num_seen_pairs: The number of hashes of training pairs that the weights carry.
    """

    model_type = "memt5"

    format_version: int = FORMAT_VERSION
    task: str = NLI
    answers: list[str] = field(default_factory=lambda: list(LABELS))
    columns: dict[str, str] = field(default_factory=lambda: {"premise": "premise", "hypothesis": "hypothesis"})
    label_map: dict[str, str] = field(default_factory=dict)
    reasoner: dict[str, Any] | None = None
    selector: dict[str, Any] | None = None
    prompt_token_ids: list[int] = field(default_factory=lambda: [3, 4, 5])
    label_in_prompt: bool = True
    marker_ids: dict[str, list[int]] = field(default_factory=dict)
    memory_form: str = "steering"
    memory_placement: str = PLACEMENTS[0]
    memory_order: str = "individual"
    memory_layer_norm: bool = True
    embedder: dict[str, Any] | None = None
    use_factual_memory: bool = True
    use_template_memory: bool = True
    fact_size: int = 256
    template_size: int = 384
    templates: list[dict[str, Any]] = field(default_factory=list)
    attention_loss_weight: float = 0.1
    num_seen_pairs: int = 0
    # Without this, new layers would start at T5's standard deviation of 1.
    initializer_range: float = 0.02
    decoder_start_token_id: int = 0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"this checkpoint has format version {self.format_version}, and this code reads up to "
                f"{FORMAT_VERSION}: upgrade memt5"
            )
        check_choices(self, CHOICES)
        super().__post_init__(**kwargs)
        model = "modeling_memt5.MemT5ForConditionalGeneration"
        self.auto_map = {
            "AutoConfig": "configuration_memt5.MemT5Config",
            "AutoModel": model,
            "AutoModelForSeq2SeqLM": model,
        }
        self.custom_pipelines = {TASK_NAME: {"impl": "pipeline_memt5.MemT5Pipeline", "pt": ["AutoModelForSeq2SeqLM"]}}

    @property
    def decided_by(self) -> str:
        return "facts" if self.reasoner else "explanations" if self.selector else "generator"

    @property
    def reads_label(self) -> bool:
        """Whether the generator is told which answer to explain."""
        return self.task != NLI or self.label_in_prompt or bool(self.use_template_memory and self.templates)


__all__ = ["MemT5Config"]
