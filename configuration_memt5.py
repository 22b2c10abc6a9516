"""The configuration of a MemT5 checkpoint."""

from dataclasses import field
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import T5Config

from .epr.logic import LABELS

FORMAT_VERSION = 1
TASK_NAME = "explain-nli"
NLI, CLASSIFICATION, MULTIPLE_CHOICE = TASKS = ("nli", "classification", "multiple-choice")


@strict
class MemT5Config(T5Config):
    """T5's settings, and those of the reasoner and the two memories.

    Args:
        task: `nli` is decided by the reasoner. For `classification` and `multiple-choice` the generator ranks answers.
        answers: The label names, in the order of `nli_class`. Empty for multiple choice.
        columns: For each role, such as `premise` or `label`, its column in the training data.
        label_map: How the training data's label values map to `answers`.
        reasoner: The settings of `Reasoner`; None unless the task is `nli`.
        prompt_token_ids: The prompt's first token: one for each NLI label, or else one to ask for an answer and one
            to ask for an explanation.
        use_factual_memory: Mark the facts in the prompt, and let the decoder read them.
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
    prompt_token_ids: list[int] = field(default_factory=lambda: [3, 4, 5])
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
        if self.task not in TASKS:
            raise ValueError(f"task must be one of {', '.join(TASKS)}; found {self.task!r}")
        super().__post_init__(**kwargs)
        model = "modeling_memt5.MemT5ForConditionalGeneration"
        self.auto_map = {
            "AutoConfig": "configuration_memt5.MemT5Config",
            "AutoModel": model,
            "AutoModelForSeq2SeqLM": model,
        }
        self.custom_pipelines = {TASK_NAME: {"impl": "pipeline_memt5.MemT5Pipeline", "pt": ["AutoModelForSeq2SeqLM"]}}


__all__ = ["MemT5Config"]
