"""The two stacks that a user could assemble: an NLI cross-encoder, and then T5-small.

T5-small is not fine-tuned here. Each batch is made to write as many tokens as memt5 does for those pairs, on average.
That favours the peers, as none of their batches waits for one long text.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, T5ForConditionalGeneration

ENCODER, GENERATOR = "cross-encoder/nli-deberta-v3-xsmall", "google-t5/t5-small"
Rows = list[dict[str, Any]]
LABELS = ("contradiction", "entailment", "neutral")


def prompts(rows: Rows, labels: Any) -> list[str]:
    return [
        f"{LABELS[y]} premise: {r['premise']} hypothesis: {r['hypothesis']}" for r, y in zip(rows, labels, strict=True)
    ]


def steps(rows: Rows) -> int:
    return round(fmean(row["tokens"] for row in rows))


def chunks(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class Stock:
    """`CrossEncoder` and `generate`, in float32."""

    def __init__(self, _folder: Path) -> None:
        from sentence_transformers import CrossEncoder

        self.encoder, self.tokenizer = CrossEncoder(ENCODER, device="cpu"), AutoTokenizer.from_pretrained(GENERATOR)
        self.generator = T5ForConditionalGeneration.from_pretrained(GENERATOR)

    def __call__(self, rows: Rows) -> list[str]:
        labels = self.encoder.predict([(row["premise"], row["hypothesis"]) for row in rows]).argmax(-1)
        texts = []
        for batch, sources in zip(chunks(rows, 32), chunks(prompts(rows, labels), 32), strict=True):
            inputs = self.tokenizer(sources, padding=True, return_tensors="pt")
            ids = self.generator.generate(**inputs, min_new_tokens=steps(batch), max_new_tokens=steps(batch))
            texts += self.tokenizer.batch_decode(ids, skip_special_tokens=True)
        return texts


class Fastest:
    """ONNX Runtime and CTranslate2, in int8, with sorted batches and the best threads for bulk and for one pair."""

    def __init__(self, folder: Path) -> None:
        import ctranslate2
        import onnxruntime

        self.convert(folder)
        self.cores, self.sessions = torch.get_num_threads(), {}
        for threads in {1, self.cores}:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.add_session_config_entry("session.force_spinning_stop", "1")
            self.sessions[threads] = onnxruntime.InferenceSession(folder / "encoder-int8.onnx", options)
        self.generator = ctranslate2.Translator(
            str(folder / "ct2"), compute_type="int8", inter_threads=self.cores, intra_threads=1
        )
        self.pair_tokenizer, self.tokenizer = map(AutoTokenizer.from_pretrained, (ENCODER, GENERATOR))

    @staticmethod
    def convert(folder: Path) -> None:
        from ctranslate2.converters import TransformersConverter
        from onnxruntime.quantization import quantize_dynamic

        TransformersConverter(GENERATOR).convert(str(folder / "ct2"), quantization="int8", force=True)
        ids, names = torch.ones(2, 9, dtype=torch.long), ["input_ids", "attention_mask"]
        torch.onnx.export(
            AutoModelForSequenceClassification.from_pretrained(ENCODER),
            (ids, ids.clone()),
            folder / "encoder.onnx",
            input_names=names,
            dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
            dynamo=False,
        )
        quantize_dynamic(folder / "encoder.onnx", folder / "encoder-int8.onnx", op_types_to_quantize=["MatMul"])

    def __call__(self, rows: Rows) -> list[str]:
        columns = ([row[side] for row in rows] for side in ("premise", "hypothesis"))
        pairs = self.pair_tokenizer(*columns)["input_ids"]
        order = sorted(range(len(rows)), key=lambda index: len(pairs[index]))
        session = self.sessions[1 if len(rows) > 1 else self.cores]

        def label(batch: list[int]) -> Any:
            inputs = self.pair_tokenizer.pad({"input_ids": [pairs[index] for index in batch]}, return_tensors="np")
            return session.run(None, dict(inputs))[0].argmax(-1)

        with ThreadPoolExecutor(self.cores) as pool:
            batches = chunks(order, max(256 // len(pairs[order[len(order) // 2]]), 1))
            labels = [label for found in pool.map(label, batches) for label in found]
        rows = [rows[index] for index in order]
        sources = [encoding.tokens for encoding in self.tokenizer(prompts(rows, labels)).encodings]
        results, size = [], min(64, -(-len(rows) // self.cores))
        for batch, tokens in zip(chunks(rows, size), chunks(sources, size), strict=True):
            length = {"min_decoding_length": steps(batch), "max_decoding_length": steps(batch)}
            results += self.generator.translate_batch(tokens, beam_size=1, asynchronous=True, **length)
        return [self.tokenizer.convert_tokens_to_string(result.result().hypotheses[0]) for result in results]
