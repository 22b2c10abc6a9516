import json
from collections import Counter

import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from tiny import PAIR, choice_rows, close, nli_rows

import memt5
from memt5.generator.consensus import first_for_label, rank
from memt5.generator.decoding import decode
from memt5.generator.losses import token_loss
from memt5.generator.writer import NO_CONSENSUS
from memt5.training.distillation import balanced
from memt5.training.trainer import MemT5Trainer
from memt5.training.vocabulary import output_tokens, sampled_weights

ROWS = nli_rows()[:3]
INPUTS = tuple(PAIR.values())
TEXTS = ["Parks have trees.", "A dog cannot run and sleep.", "A dog cannot run and nap.", "A cat cannot run and sleep."]


def test_consensus_is_the_same_again_alone_and_under_any_seed(explain):
    torch.manual_seed(1)
    state = torch.get_rng_state()
    records = explain(ROWS, decoding="consensus")
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(2)
    assert records == close([explain(row, decoding="consensus") for row in ROWS])


def test_the_first_sample_is_greedy_and_the_others_vary(model):
    inputs = model.processor(*INPUTS, return_tensors="pt")
    with torch.no_grad():
        samples = decode(model, model.encode(**inputs), inputs["input_ids"], 6, texts=5).ids.tolist()
    assert samples[0] == model.generate(**inputs)[0, 1:].tolist() and len(set(map(tuple, samples))) > 2


def test_a_model_writes_only_its_output_tokens_and_the_rows_own_until_it_trains_again(model):
    model.output_tokens[:] = torch.arange(len(model.output_tokens)) == 99
    inputs = model.processor(*([row[side] for row in nli_rows()[::50]] for side in PAIR), return_tensors="pt")
    with torch.no_grad():
        written = decode(model, model.encode(**inputs), inputs["input_ids"], 6).ids
    assert all(
        set(row.tolist()) <= {0, 99, *own.tolist()} for row, own in zip(written, inputs["input_ids"], strict=True)
    )
    assert model.train().output_tokens.all()


def test_the_most_shared_text_wins_unless_it_is_cut_off_or_misses_the_focus():
    ended = [True] * 4
    assert rank(TEXTS, ended, INPUTS, None)[::3] == [1, 0]
    assert rank(TEXTS, [True, False, True, True], INPUTS, None)[-1] == 1
    assert rank(TEXTS, ended, INPUTS, {"hypothesis": {"text": "a cat"}})[0] == 3


@given(st.lists(st.sampled_from([*TEXTS, *INPUTS, "the dog SLEEPS", ""]), min_size=1, max_size=17))
def test_a_repeat_of_an_input_is_never_a_candidate(texts):
    assert sorted(texts[index] for index in rank(texts, [True] * len(texts), INPUTS, None)) == sorted(
        {*texts} & {*TEXTS}
    )


def test_a_candidate_that_is_likelier_under_another_label_is_passed_over(model, monkeypatch):
    context = model.encode(**model.processor(*([text] * 2 for text in INPUTS), return_tensors="pt"))
    own, rival = (context._replace(nli_class=torch.tensor([label] * 2)) for label in (0, 1))
    # A text that starts with token 7 argues for label 1.
    monkeypatch.setattr(model, "likelihood", lambda c, ids: 5.0 * ((ids[:, 0] == 7) == (c.nli_class == 1)))
    samples = torch.tensor([[[7, 1], [8, 1]], [[7, 1], [7, 1]]])
    assert first_for_label(model, own, [rival], samples, [[0, 1], [1, 0]]) == [1, None]


def test_with_no_candidate_left_the_record_says_so(explain, monkeypatch):
    monkeypatch.setattr("memt5.generator.writer.rank", lambda *_: [])
    record = explain(PAIR, decoding="consensus")
    assert NO_CONSENSUS in record["warnings"] and record["explanation"] == explain(PAIR)["explanation"]


def test_a_greedy_text_that_copies_an_input_gives_way_to_consensus(explain, monkeypatch):
    monkeypatch.setattr("memt5.generator.writer.first_for_label", lambda *arguments: [3] * len(arguments[-1]))
    monkeypatch.setattr("memt5.generator.writer.SAMPLES", 6)
    greedy, consensus = explain(ROWS), explain(ROWS, decoding="consensus")
    monkeypatch.setattr("memt5.generator.writer.is_copy", lambda _, texts: texts[1] == ROWS[1]["hypothesis"])
    assert greedy[1] != close(consensus[1]) and explain(ROWS) == close([greedy[0], consensus[1], greedy[2]])


def test_the_option_reaches_the_commands_and_refuses_what_it_cannot_take(cli, checkpoint, explain):
    _, out, _ = cli("explain", "--model", checkpoint, *INPUTS, "--decoding", "consensus", "--json")
    assert json.loads(out) == explain(PAIR, decoding="consensus")
    for options, message in [({"decoding": "beam"}, "'greedy' or"), ({"decoding": "consensus", "top_k": 2}, "top_k")]:
        with pytest.raises(ValueError, match=message):
            explain(PAIR, **options)


def test_distillation_takes_the_labels_in_turn_and_unexplained_rows_first():
    rows = [{"label": label, "explanations": ["x"] * (index % 2)} for index, label in enumerate("aaaaaaaabbcc")]
    chosen = balanced(Dataset.from_list(rows), 6, list("abc"))
    assert Counter(rows[index]["label"] for index in chosen) == dict.fromkeys("abc", 2) and {0, 2} <= set(chosen)


@pytest.mark.parametrize("rows", [nli_rows(), choice_rows()])
def test_distillation_trains_on_and_resumes(quick, rows, tmp_path, monkeypatch):
    def written(self, batch, **_):
        # A random model never ends a text, and distillation would reject them all.
        records = call(self, batch, max_new_tokens=2, **_)
        return [r | {"warnings": [], "label": row["label"]} for r, row in zip(records, batch, strict=True)]

    def interrupt(self, *_):
        raise KeyboardInterrupt

    call = memt5.MemT5Pipeline.__call__
    monkeypatch.setattr(
        "memt5.training.stages.MemT5Pipeline", type("Ending", (memt5.MemT5Pipeline,), {"__call__": written})
    )
    options = quick | {"distill": 9, "distill_epochs": 1, "max_steps": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MemT5Trainer, "load_trained_weights", interrupt)
        memt5.finetune(rows, tmp_path, **options)
    monkeypatch.setattr("memt5.training.distillation._explained", interrupt)
    run = memt5.finetune(rows, tmp_path, **options)
    assert json.loads((run / "run.json").read_text())["training"]["distillation_steps"] >= 2
    first, second = (load_file(folder / "adapter.safetensors") for folder in (run / "checkpoint-2", run))
    assert 0 < max((first[name] - second[name]).abs().max() for name in first) < 1e-3


def test_the_sampled_softmax_estimates_the_whole_one():
    random = torch.Generator().manual_seed(0)
    states, head = torch.randn(50, 8, generator=random), torch.randn(20_000, 8, generator=random) / 4
    labels = torch.arange(50) * 7
    weights = sampled_weights(torch.isin(torch.arange(20_000), labels), seed=3)
    assert weights.count_nonzero() == 50 + 1024
    torch.testing.assert_close(*(token_loss(states, head, labels, w) for w in (weights, None)), rtol=0.01, atol=0)


def test_the_vocabulary_is_limited_only_where_validation_shows_that_it_suffices():
    def examples(target, count):
        return Dataset.from_list([{"input_ids": [3, 4], "labels": target}] * count)

    train = examples([3, 5, 1], 2)
    assert output_tokens(train, examples([4, 5, 1], 2000), 9).nonzero()[:, 0].tolist() == [1, 5]
    assert output_tokens(train, examples([6, 5, 1], 2000), 9).all() and output_tokens(train, train, 9).all()
