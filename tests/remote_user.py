"""A user who has only torch, transformers and accelerate. Run as a script; prints its findings as JSON."""

import json
import re
import sys
from pathlib import Path

# An entry of None makes the import fail, and makes the package look absent.
for package in ("memt5", "spacy", "datasets", "evaluate", "sentence_transformers", "peft", "sacrebleu"):
    sys.modules[package] = None

import transformers  # noqa: E402
from huggingface_hub import ModelCard, constants  # noqa: E402

PAIR = {"premise": "A dog runs in a park.", "hypothesis": "A dog sleeps at home."}
TRUST = {"trust_remote_code": True}


def explain(source, **options):
    return transformers.pipeline("explain-nli", model=source, **TRUST, **options)(PAIR)


def run_card(source):
    scope = {}
    exec(re.search(r"```python\n(.*?)```", ModelCard.load(source).text, re.DOTALL)[1], scope)
    return scope["record"]


def offline(*folders):
    return {"records": [explain(folder) for folder in folders], "card": run_card("README.md")}


def online(repository, revision):
    assert constants.ENDPOINT.startswith("http://127.0.0.1:")
    pipeline = transformers.pipeline(model=repository, device="cpu", batch_size=2, **TRUST)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository, **TRUST)
    processor = transformers.AutoProcessor.from_pretrained(repository, **TRUST)
    found = {
        "record": pipeline([PAIR] * 3)[2],
        "html": pipeline(PAIR)._repr_html_(),
        "card": run_card(repository),
        "generated": processor.batch_decode(model.generate(**processor(*PAIR.values(), return_tensors="pt")))[0],
        "auto_model": type(transformers.AutoModel.from_pretrained(repository, **TRUST)).__name__,
        "bf16": explain(repository, dtype="bfloat16", device_map="cpu"),
        "old_revision": explain(repository, revision=revision),
    }
    pipeline.save_pretrained("resaved")
    transformers.AutoModel.from_pretrained("resaved", **TRUST).save_pretrained("resaved")
    model.push_to_hub("user/pushed")
    found["copies"] = [explain("resaved"), explain("user/pushed")]

    rows = [processor(*PAIR.values(), text_target="Dogs cannot do both.", label="contradiction")] * 8
    arguments = transformers.Seq2SeqTrainingArguments(
        "tuned", max_steps=2, learning_rate=0.05, hub_model_id="user/tuned"
    )
    trainer = transformers.Seq2SeqTrainer(model, arguments, processor.pad, rows, processing_class=processor)
    trainer.train()
    trainer.push_to_hub()
    found["tuned"] = [explain(str(Path("tuned", "checkpoint-2"))), explain("user/tuned")]
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
