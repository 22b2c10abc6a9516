import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import PAIR, close, every_word, fuzzy_scores, nli_rows, sense_rows

import memt5
from memt5.data.pairs import text_hash
from memt5.epr.phrase_labels import labelled_facts
from memt5.epr.tokens import encode_pairs, pad
from memt5.generator.thesis import PLACEMENTS

ROWS = nli_rows()[:12]
THESIS = {"memory_form": "thesis", "label_in_prompt": False}


@pytest.fixture
def train(quick, tmp_path, monkeypatch):
    monkeypatch.setattr("memt5.training.heads.PhraseRules", lambda: every_word)
    monkeypatch.setattr("memt5.training.run.evaluate", lambda *_, **__: {"metrics": {}})

    def run(rows=ROWS, **options):
        options = quick | {"reasoner_rows": 0, "max_steps": 3, "eval_strategy": "no"} | options
        return memt5.finetune(rows, tmp_path / "run", **options)

    return run


def assert_explains(run):
    explain = memt5.pipeline(run, max_new_tokens=4)
    rows = [PAIR, {"premise": "Two horses stand in the old barn.", "hypothesis": "Animals rest."}]
    records = explain(rows)
    assert records == close([explain(row) for row in rows])
    assert all(r["explanation"] and r["scores"] == close(fuzzy_scores(r["facts"])) for r in records)
    inputs = explain.processor(*PAIR.values(), return_tensors="pt")
    uncached = explain.model.generate(**inputs, max_new_tokens=4, use_cache=False)
    assert explain.processor.batch_decode(uncached) == [records[0]["explanation"]]
    return explain


@pytest.mark.parametrize(
    "options",
    [
        *(THESIS | {"memory_placement": place} for place in PLACEMENTS),
        THESIS | {"memory_order": "facts-first", "gradient_checkpointing": True},
        THESIS | {"memory_order": "templates-first"},
        THESIS | {"memory_layer_norm": False},
        THESIS | {"templates": 0},
        THESIS | {"templates": 3, "factual_memory": False},
        {"label_in_prompt": False, "templates": 0, "factual_memory": False},
    ],
    ids=str,
)
def test_each_form_of_the_memories_trains_and_generates(train, options):
    run = train(**options)
    config = assert_explains(run).model.config
    assert all(
        getattr(config, name) == value for name, value in options.items() if name.startswith(("memory", "label"))
    )
    assert len(config.templates) <= options.get("templates", 300)
    # Adam has a second moment for each weight that a gradient reached.
    moments = torch.load(run / "checkpoint-3/optimizer.pt")["state"].values()
    assert len(moments) == len(load_file(run / "adapter.safetensors")) and all(m["exp_avg_sq"].any() for m in moments)


def test_the_thesis_form_follows_its_equations_and_each_setting_changes_it(train):
    run = train(**THESIS)

    def load(**settings):
        return memt5.MemT5ForConditionalGeneration.from_pretrained(run, **settings)

    model, ids = load(), torch.tensor([[0, 5, 9]])
    context = model.encode(**model.processor(*PAIR.values(), return_tensors="pt"))
    y, facts, memory = model.shared(ids)[0], context.fact_slots[0], model.template_memory
    templates = memory.project(torch.cat([memory.vectors, torch.eye(3)[memory.pools]], 1))[
        memory.pools == context.nli_class
    ]
    c = (y @ facts.T).softmax(-1) @ facts + (y @ templates.T).softmax(-1) @ templates
    g = model.fusion.norm(model.fusion.mlp(torch.cat([c, y], 1)) + c)
    expected = model.decoder(inputs_embeds=g[None], encoder_hidden_states=context.states, fuse_memories=lambda x: x)[0]
    torch.testing.assert_close(model.read_memories(context, ids)[1][0], expected)
    changes = [{"memory_placement": place} for place in PLACEMENTS[1:]] + [{"memory_layer_norm": False}]
    changes += [{"memory_order": order} for order in ("facts-first", "templates-first")]
    variants = [load(**change) for change in [{}, *changes]]
    for variant in variants:
        # With one template in the label's pool, its query could make no difference.
        variant.template_memory.pools[:] = context.nli_class
    assert len({tuple(variant.read_memories(context, ids)[0].flatten().tolist()) for variant in variants}) == 6
    with pytest.raises(ValueError, match="focus needs the default factual memory"):
        memt5.pipeline(model)(PAIR, focus=0)


@pytest.mark.parametrize(("kind", "size"), [("local", 8), ("global", 8), ("concat", 16)])
def test_each_of_the_papers_phrase_vectors_trains_and_generates(train, parts, kind, size):
    run = train(encoder=str(parts / "embedder"), phrase_vectors=kind, reasoner_rows=100, reasoner_epochs=1)
    explain = assert_explains(run)
    encoder, tokenizer = explain.model.reasoner.encoder, explain.processor.epr
    assert explain.model.reasoner.classifier.project.in_features == size
    [tokens] = encode_pairs(tokenizer, [("dog runs", "cat sleeps at home")])
    ids, offsets = pad([tokens.ids]), pad([tokens.offsets])
    hypothesis, alone = offsets[..., 0] == 2, encoder.model(**tokenizer("cat sleeps at home", return_tensors="pt"))[0]
    torch.testing.assert_close(encoder(ids, torch.ones_like(ids), offsets)[hypothesis], alone[0, 1:-1])
    torch.testing.assert_close(encoder.local(ids, torch.ones_like(ids), hypothesis[:, None])[0], alone.mean(1))


def test_the_thesis_recipe_runs_on_stand_ins(cli, train, parts, jsonl, tmp_path):
    status, _, err = cli(
        "train", "--config", Path(__file__).parents[1] / "recipes/thesis.yaml", "--output-dir", tmp_path / "out",
        "--train", jsonl(ROWS), "--validation", jsonl(nli_rows()[-3:], "held.jsonl"), "--from", parts / "t5",
        "--encoder", parts / "embedder", "--embedder", parts / "embedder", "--num-train-epochs", 2,
    )  # fmt: skip
    assert status == 0, err
    assert assert_explains(tmp_path / "out").model.fusion is not None


def test_phrase_labels_teach_a_new_reasoner(train, parts, jsonl):
    def line(row):
        last = len(row["hypothesis"].split()) - 1
        facts = [["entailment", [0, 1], [0, 1]], [row["label"], [2, 2], [2, last]], [None, [3, 5], None]]
        return {"pair": text_hash(row["premise"], row["hypothesis"]), "facts": facts}

    labels = str(jsonl(map(line, nli_rows()), "phrases.jsonl"))
    run = train(nli_rows(), encoder=str(parts / "encoder"), phrase_labels=labels, reasoner_rows=1, reasoner_epochs=80)
    assert min(json.loads((run / "run.json").read_text())["reasoner"].values()) > 0.9
    facts = memt5.pipeline(run, max_new_tokens=1)(ROWS[1])["facts"]
    found = [[fact[side] and fact[side]["text"] for side in PAIR] for fact in facts]
    assert found == [["A dog", "A dog"], ["runs", "runs fast"], ["in a park", None]]


@pytest.mark.parametrize(
    "fact", [["neutral", [0, 1], [0, 99]], ["maybe", [0, 1], [0, 1]], ["neutral", [1, 0], None], 3]
)
def test_phrase_labels_that_do_not_fit_their_pair_are_refused(fact):
    with pytest.raises(ValueError, match="do not fit the pair"):
        labelled_facts([tuple(PAIR.values())], [[fact]])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"memory_form": "other"}, "memory_form must be one of steering, thesis"),
        (ROWS, {"memory_placement": PLACEMENTS[1]}, "need --memory-form thesis"),
        (ROWS, {"phrase_vectors": "local"}, "name its --encoder"),
        (sense_rows(), THESIS, "only for NLI"),
    ],
)
def test_settings_that_cannot_apply_are_refused(train, rows, options, message):
    with pytest.raises(ValueError, match=message):
        train(rows, **options)
