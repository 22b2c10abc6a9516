import json

import pytest
import torch
from safetensors.torch import load_file
from tiny import PAIR, choice_rows, close, every_word, nli_rows, sense_rows

import memt5
from memt5.data.pairs import was_seen
from memt5.training.lora import add_lora
from memt5.training.trainer import MemT5Trainer


def facts_of(run):
    return json.loads((run / "run.json").read_text())


def weights_of(run):
    return load_file(run / "model.safetensors")


def test_a_run_keeps_its_best_and_last_checkpoints_and_publishes_the_best(lora_run):
    training = facts_of(lora_run)["training"]
    losses = {entry["step"]: entry["eval_loss"] for entry in training["log"] if "eval_loss" in entry}
    best = min(losses, key=losses.get)
    assert {folder.name for folder in lora_run.glob("checkpoint-*")} == {f"checkpoint-{best}", "checkpoint-4"}
    torch.testing.assert_close(weights_of(lora_run), weights_of(lora_run / f"checkpoint-{best}"), rtol=0, atol=0)
    assert not (lora_run / "work").exists()


def test_saved_weights_are_the_merged_adapter(lora_run, checkpoint):
    last = lora_run / "checkpoint-4"
    merged = memt5.MemT5ForConditionalGeneration.from_pretrained(last)
    assert not any("lora" in name for name in weights_of(last))
    adapted = memt5.MemT5ForConditionalGeneration.from_pretrained(last)
    adapted.load_state_dict({k: v for k, v in weights_of(checkpoint).items() if "coder.block" in k}, strict=False)
    inputs = merged.processor(*PAIR.values(), text_target="No.", return_tensors="pt")
    assert not torch.allclose(adapted(**inputs).logits, merged(**inputs).logits)
    add_lora(adapted, 2)
    adapted.load_state_dict(load_file(last / "adapter.safetensors"), strict=False)
    torch.testing.assert_close(adapted.eval()(**inputs).logits, merged(**inputs).logits, atol=1e-4, rtol=1e-4)


def test_rows_seen_in_training_are_not_scored(lora_run):
    report = memt5.evaluate([row | {"premise": row["premise"].upper()} for row in nli_rows()], lora_run)
    assert (report["rows"], report["left_out"]) == (12, {"seen in training": 108})


def test_the_seed_decides_the_weights(quick, lora_run, tmp_path):
    same, other = (
        memt5.finetune(nli_rows(), tmp_path / str(seed), **quick, eval_steps=1, seed=seed) for seed in (42, 1)
    )
    torch.testing.assert_close(weights_of(same), weights_of(lora_run), rtol=0, atol=0)
    name = "factual_memory.marks.weight"
    assert not torch.equal(weights_of(other)[name], weights_of(lora_run)[name])


def test_it_stops_early_and_keeps_the_best(quick, tmp_path, monkeypatch):
    losses, loop = iter([3.0, 1.0, 2.0, 2.5]), MemT5Trainer.evaluation_loop

    def scripted(self, *args, **kwargs):
        output = loop(self, *args, **kwargs)
        output.metrics["eval_loss"] = next(losses)
        return output

    monkeypatch.setattr(MemT5Trainer, "evaluation_loop", scripted)
    run = memt5.finetune(nli_rows(), tmp_path, **quick | {"max_steps": 50}, eval_steps=1, patience=2)
    assert [facts_of(run)["training"][key] for key in ("steps", "best_step")] == [4, 2]
    assert sorted(folder.name for folder in run.glob("checkpoint-*")) == ["checkpoint-2", "checkpoint-4"]
    torch.testing.assert_close(weights_of(run), weights_of(run / "checkpoint-2"), rtol=0, atol=0)


def test_a_non_finite_loss_stops_training_and_keeps_the_last_good_checkpoint(quick, tmp_path, monkeypatch):
    loss = MemT5Trainer.compute_loss

    def poisoned(self, *args, **kwargs):
        value = loss(self, *args, **kwargs)
        return value * torch.nan if self.model.training and self.state.global_step == 2 else value

    monkeypatch.setattr(MemT5Trainer, "compute_loss", poisoned)
    with pytest.raises(FloatingPointError, match="diverged"):
        memt5.finetune(nli_rows(), tmp_path, **quick, eval_steps=2)
    assert all(value.isfinite().all() for value in weights_of(tmp_path / "checkpoint-2").values())
    with pytest.raises(FileExistsError, match="differs in data, learning_rate"):
        memt5.finetune(nli_rows()[1:], tmp_path, **quick, eval_steps=2, learning_rate=0.1)


def test_a_finished_run_or_another_model_is_only_replaced_when_asked(quick, checkpoint, tmp_path):
    memt5.finetune(nli_rows(), tmp_path, **quick)
    (tmp_path / "notes.txt").write_text("mine")
    for folder in (tmp_path, checkpoint):
        with pytest.raises(FileExistsError, match="--overwrite"):
            memt5.finetune(nli_rows(), folder, **quick)
    with pytest.raises(ValueError, match="destroy"):
        memt5.finetune(nli_rows(), tmp_path, overwrite=True, **quick | {"base": tmp_path})
    with pytest.raises(ValueError, match="no training row has an explanation"):
        memt5.finetune([PAIR | {"label": "neutral"}], tmp_path, overwrite=True, **quick)
    assert facts_of(tmp_path)["training"]["steps"] == 4 and (tmp_path / "checkpoint-4").exists()
    memt5.finetune(nli_rows(), tmp_path, overwrite=True, **quick | {"max_steps": 1})
    assert facts_of(tmp_path)["training"]["steps"] == 1 and (tmp_path / "notes.txt").exists()
    assert [folder.name for folder in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]


def test_the_command_takes_a_config_file_and_reports_its_rows_first(cli, quick, jsonl, tmp_path):
    rows = [
        {"claim": r["hypothesis"], "source": r["premise"], "verdict": r["label"][0], "why": r["explanation"]}
        for r in nli_rows()
    ]
    rows[0]["claim"], rows[1]["verdict"], rows[2]["why"] = " ", "-", None
    (tmp_path / "run.yaml").write_text(
        "learning-rate: 5e-4\nseed: 3\nlora_rank: 0\nlabels: {e: SUPPORTS, n: neutral, c: REFUTES}"
    )
    status, out, err = cli(
        "train", "--train", jsonl(rows), "--output-dir", tmp_path / "out", "--config", tmp_path / "run.yaml",
        "--from", quick["base"], "--embedder", quick["embedder"], "--max-steps", 2, "--seed", 5,
        "--columns", "premise=source,label=verdict,explanation=why",
    )  # fmt: skip
    assert (status, out) == (0, f"{tmp_path / 'out'}\n")
    assert "left out 1 rows where the hypothesis is blank (first: rows.jsonl, row 1)" in err
    assert err.index("left out 1 rows with no gold label") < err.index("Encoding")
    training = facts_of(tmp_path / "out")["training"]
    assert [training[key] for key in ("learning_rate", "seed", "steps", "lora_rank")] == [5e-4, 5, 2, 0]
    # The checkpoint remembers the columns and what the labels mean.
    explain = memt5.pipeline(tmp_path / "out", max_new_tokens=4)
    assert explain(rows[5])["decided_by"] == "facts"
    assert memt5.evaluate([rows[5] | {"source": "A new premise."}], explain)["rows"] == 1


def test_a_new_reasoner_learns_from_its_teachers(parts, quick, tmp_path, monkeypatch):
    monkeypatch.setattr("memt5.training.heads.PhraseRules", lambda: every_word)
    options = quick | {"base": parts / "t5", "encoder": str(parts / "encoder"), "reasoner_epochs": 60, "max_steps": 1}
    scores = facts_of(memt5.finetune(nli_rows(), tmp_path, **options))["reasoner"]
    assert scores["tagger_f1"] > 0.95 and scores["accuracy"] > 0.9 and scores["aligner_f1"] > 0.5


def test_other_labels_are_learnt_and_ranked_by_the_generator(parts, quick, tmp_path):
    rows = [row | {"explanation_1": None} if index % 4 else row for index, row in enumerate(sense_rows())]
    options = quick | {"base": parts / "t5", "lora_rank": 0, "dropout": 0.0, "learning_rate": 0.03, "max_steps": 120}
    run = memt5.finetune(rows, tmp_path, **options, eval_steps=120, labels="first,second")
    assert facts_of(run)["results"][0]["metrics"]["accuracy"]["score"] == 100
    record = memt5.pipeline(run)(rows[1])
    assert (record["label"], record["decided_by"], record["facts"]) == ("second", "generator", [])
    assert list(record["scores"]) == ["first", "second"] and not any("reasoner" in name for name in weights_of(run))


def test_multiple_choice_scores_the_distinct_choices_and_explains_the_winner(cli, quick, tmp_path):
    run = memt5.finetune(choice_rows(), tmp_path, **quick)
    explain = memt5.pipeline(run, max_new_tokens=4)
    rows = [choice_rows()[0], {"question": "Which?", "choices": ["piñata", "a very long answer"]}]
    records = explain(rows)
    assert records == close([explain(row) for row in rows])
    assert [list(record["scores"]) for record in records] == [["park", "sea", "moon"], rows[1]["choices"]]
    assert all(sum(r["scores"].values()) == pytest.approx(1) and r["templates"] for r in records)
    inputs = explain.processor(*rows[1].values(), return_tensors="pt")
    assert explain.processor.batch_decode(
        explain.model.generate(**inputs, max_new_tokens=4), *([v] for v in rows[1].values())
    ) == [records[1]["explanation"]]
    status, out, _ = cli("explain", "--model", run, "Which?", *rows[1]["choices"])
    assert status == 0 and out.startswith(records[1]["label"])


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        (lambda i: i % 3, {}, "bare numbers.*--labels"),
        (
            lambda i: ["entailment", "neutral", "contradictoin"][i % 3],
            {},
            "row 3: the label 'contradictoin' is none of",
        ),
        (lambda i: f"free text {i}", {}, "2 to 100 labels"),
        (lambda i: "neutral", {"learning_speed": 1}, "option learning_speed"),
    ],
)
def test_doubtful_labels_or_options_stop_the_run_and_leave_the_folder_usable(quick, tmp_path, label, options, message):
    with pytest.raises(ValueError, match=message):
        memt5.finetune([row | {"label": label(i)} for i, row in enumerate(nli_rows())], tmp_path, **quick, **options)
    assert not (tmp_path / "work").exists()


def test_every_update_weighs_a_token_alike_whatever_its_batchs_length(quick, tmp_path, monkeypatch):
    seen, loss = set(), MemT5Trainer.compute_loss

    def watched(self, model, inputs, num_items_in_batch=None):
        seen.add((int((inputs["labels"] >= 0).sum()), float(num_items_in_batch)))
        return loss(self, model, inputs, num_items_in_batch=num_items_in_batch)

    monkeypatch.setattr(MemT5Trainer, "compute_loss", watched)
    memt5.finetune(nli_rows(), tmp_path, **quick)
    tokens, divisors = map(set, zip(*seen, strict=True))
    assert len(tokens) > 1 and len(divisors) == 1


def test_trainers_own_options_work(quick, tmp_path):
    options = {"label_smoothing_factor": 0.1, "gradient_accumulation_steps": 2, "gradient_checkpointing": True}
    schedule = {"max_steps": -1, "num_train_epochs": 2, "eval_strategy": "epoch"}
    log = facts_of(memt5.finetune(nli_rows()[:36], tmp_path, **quick | options | schedule))["training"]["log"]
    assert [entry["step"] for entry in log if "eval_loss" in entry] == [2, 4]


def test_rows_that_were_all_seen_train_without_validation(quick, lora_run, tmp_path):
    seen = [
        row for row in nli_rows() if was_seen((row["premise"], row["hypothesis"]), weights_of(lora_run)["seen_pairs"])
    ]
    run = facts_of(memt5.finetune(seen, tmp_path, **quick | {"base": lora_run}))
    assert run["results"] == [] and run["training"]["best_step"] == 4 and len(run["data"]) == 2
