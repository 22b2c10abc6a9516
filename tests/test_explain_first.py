from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from tiny import PAIR, close, deberta_config, nli_rows

import memt5
from memt5.epr.logic import LABELS
from memt5.generator.selector import Selector
from memt5.training.selection import with_negatives
from memt5.training.settings import Settings

RECIPES = Path(__file__).parents[1] / "recipes" / "explain-first"


@pytest.fixture(scope="module")
def train(quick, parts, tmp_path_factory):
    def run(name):
        recipe = YAML(typ="safe").load(RECIPES / f"{name}.yaml")
        del recipe["from"]
        recipe |= {"encoder": str(parts / "encoder"), "selector_rows": 12} if "selector" in recipe else {}
        rows = nli_rows()
        with pytest.MonkeyPatch.context() as patch:
            # A random model would write until its limit.
            patch.setattr("memt5.generator.assembly.MAX_TARGET_TOKENS", 4)
            folder = memt5.finetune(rows[3:], tmp_path_factory.mktemp(name), rows[:3], **quick | recipe)
        return memt5.pipeline(folder)

    return run


@pytest.fixture(scope="module")
def nile(train):
    return train("nile-aggregate")


def test_every_recipe_has_valid_settings():
    for file in RECIPES.glob("*.yaml"):
        recipe = YAML(typ="safe").load(file)
        settings = Settings(**{name: value for name, value in recipe.items() if name not in ("from", "columns")})
        assert settings.task or not settings.factual_memory


def test_nile_returns_the_candidate_of_the_label_that_its_selector_chose(nile):
    record, [candidates] = nile(PAIR, contrast=True), nile.candidates([PAIR])
    assert (record["decided_by"], record["facts"], nile.model.reasoner) == ("explanations", [], None)
    assert record["alternatives"] | {record["label"]: record["explanation"]} == dict(
        zip(LABELS, candidates, strict=True)
    )
    with torch.no_grad():
        scores = nile.model.selector(nile.processor.epr, [tuple(PAIR.values())], [candidates]).softmax(-1)
    assert list(record["scores"].values()) == close(scores[0].tolist())
    assert nile(PAIR, labels_only=True) == {key: record[key] for key in ("label", "decided_by", "scores", "facts")} | {
        "warnings": []
    }


def test_the_selector_is_trained_and_survives_a_save(nile, parts, tmp_path):
    from safetensors.torch import load_file

    name = "deberta.encoder.layer.0.output.dense.weight"
    assert not nile.model.selector.encoder.model.state_dict()[name].equal(
        load_file(parts / "encoder" / "model.safetensors")[name]
    )
    nile.save_pretrained(tmp_path)
    assert memt5.pipeline(tmp_path)(PAIR) == nile(PAIR)


def test_the_audit_probes_a_selector(nile):
    erasure = memt5.audit(nli_rows()[:3], nile)["erasure"]
    assert erasure["n"] == erasure["pair_only"]["n"] == erasure["explanations_only"]["n"] == 3


def test_explain_then_predict_writes_one_text_with_no_label_in_view(train):
    explain = train("explain-then-predict")
    assert explain.candidates([PAIR]) == [[explain(PAIR)["explanation"]]]
    with pytest.raises(ValueError, match="told the label"):
        explain(PAIR, contrast=True)
    with pytest.raises(ValueError, match="its own explanations"):
        explain.model.generate(**explain.processor(*PAIR.values(), return_tensors="pt"))


def test_the_control_cannot_see_the_premise(train):
    explain = train("hypothesis-only")
    assert explain(PAIR) == explain(PAIR | {"premise": "Nothing alike."}) != explain(PAIR | {"hypothesis": "A fox."})


def test_aggregate_counts_each_text_for_its_own_label_and_for_the_opposite_one(explain):
    config = deberta_config(len(explain.processor.epr)).to_diff_dict()
    selector = Selector({"encoder": config, "form": "aggregate", "reads_pair": False}).eval()
    texts, seen = ["a dog runs in a park", "cat", "a fox sleeps"], []
    selector.head.register_forward_hook(lambda _, __, output: seen.append(output))
    logits = selector(explain.processor.epr, [("a", "b")], [texts])
    for text in texts:
        selector(explain.processor.epr, [("c", "d")], [[text] * 3])
    e, n, c = (output[0] for output in seen[1:])
    assert logits[0].tolist() == close([float(v) for v in (e[0].logaddexp(c[1]), n[0], c[0].logaddexp(e[1]))])


@given(st.lists(st.integers(0, 2), min_size=2, max_size=8), st.integers(0, 99))
def test_a_negative_sample_has_only_texts_for_its_label_and_its_own_in_that_place(labels, seed):
    examples = [{"label": label, "candidates": [(row, k) for k in range(3)]} for row, label in enumerate(labels)]
    for row, copy in enumerate(with_negatives(examples, seed)[len(examples) :]):
        assert [(owner == row, kind) for owner, kind in copy["candidates"]] == [
            (k == labels[row], labels[row]) for k in range(3)
        ]


@pytest.mark.parametrize(
    "options",
    [
        {"selector": "append", "selector_reads_pair": True, "negative_samples": True},
        {"selector_reads_pair": True},
        {"selector": "best"},
    ],
)
def test_settings_that_do_not_fit_together_are_refused(options):
    with pytest.raises(ValueError, match="selector"):
        Settings(**options)
