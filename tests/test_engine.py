import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import PAIR, close, nli_rows
from transformers import BertConfig, BertModel

import memt5
from memt5.engine import close_calls, twin
from memt5.engine.int8 import Int8Linear, rebuilt
from memt5.engine.workers import Workers
from memt5.generator.decoding import decode
from memt5.generator.drafting import continuations, decode_one
from memt5.generator.nudge import Nudge

ROWS = [
    *nli_rows()[::11],
    {
        "premise": "Two women in red coats wait for a bus on a rainy street.",
        "hypothesis": "Two sisters wait for a bus.",
    },
    {
        "premise": "A boy with a kite runs along the beach, and his dog follows him.",
        "hypothesis": "A child is outdoors.",
    },
]


@pytest.fixture
def torch_only(monkeypatch):
    """As a checkpoint's own code runs, where memt5 is not installed."""
    monkeypatch.setattr(twin, "_INSTALLED", False)


def texts(records):
    return [record["explanation"] for record in records]


@given(st.integers(0, 999))
def test_an_int8_product_is_near_the_exact_one_and_ignores_other_rows(seed):
    torch.manual_seed(seed)
    exact, states = torch.nn.Linear(32, 8), torch.randn(5, 32) * torch.tensor([[0], [1e-3], [1], [1], [1e4]])
    product = Int8Linear(exact)(states)
    assert ((product - exact(states)).norm(dim=1) <= 0.02 * states.norm(dim=1)).all()
    assert product[2:3].equal(Int8Linear(exact)(states[2:3]))


def test_the_starter_runs_in_int8_with_the_labels_of_float32_and_the_same_text_alone(starter):
    if starter.device.type != "cpu":
        pytest.skip("int8 is for CPUs")
    records, exact = starter(ROWS), memt5.pipeline(starter.model, precision="float32")(ROWS)
    assert starter.engine.precision == "int8"
    assert [record["scores"] for record in records] == close([record["scores"] for record in exact], 0.05)
    assert sum(map(str.__eq__, texts(records), texts(exact))) > len(ROWS) / 2
    with ThreadPoolExecutor(4) as pool:
        assert texts(pool.map(starter, ROWS)) == texts(records)
    assert {weight.dtype for weight in starter.model.parameters()} == {torch.float32}


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_close_calls_are_decided_exactly(model, torch_only, monkeypatch, precision):
    exact, fast = (memt5.pipeline(model, precision=name, labels_only=True) for name in ("float32", precision))
    monkeypatch.setattr(close_calls, "MARGIN", 0)
    assert fast(ROWS) != close(exact(ROWS))
    monkeypatch.setattr(close_calls, "MARGIN", 2)
    assert fast(ROWS) == close(exact(ROWS))


def test_the_twin_follows_a_change_of_weights(model, torch_only):
    explain = memt5.pipeline(model, precision="int8")
    before = explain(ROWS)
    layer = model.decoder.block[0].layer[2].DenseReluDense.wo
    saved = copy.deepcopy(layer.weight)
    with torch.no_grad():
        layer.weight.mul_(-30)
    assert texts(explain(ROWS)) == texts(memt5.pipeline(copy.copy(model), precision="int8")(ROWS)) != texts(before)
    layer.weight = saved
    assert explain(ROWS) == before


def test_a_seed_repeats_sampled_texts_whatever_the_workers(model):
    explain, runs = memt5.pipeline(model, do_sample=True, batch_size=2), []
    for workers in (Workers(1, 1, 1), Workers(4, 1, 1)):
        explain.engine.workers = workers
        torch.manual_seed(0)
        runs.append(texts(explain(ROWS)))
    assert runs[0] == runs[1]


def test_a_precision_that_cannot_be_had_is_refused(checkpoint):
    with pytest.raises(ValueError, match="one of int8"):
        memt5.pipeline(checkpoint, precision="int4")
    with pytest.raises(ValueError, match="float32"):
        memt5.pipeline(checkpoint, dtype="bfloat16", precision="int8")


@given(st.integers(0, 119), st.integers(1, 12), st.integers(0, 99))
def test_guesses_change_neither_the_text_nor_its_attention(explain, row, limit, seed):
    pair = nli_rows()[row]
    inputs = explain.processor(pair["premise"], pair["hypothesis"], return_tensors="pt")
    with explain.engine.running() as model:
        context = model.encode(**inputs)
        nudge = Nudge([inputs["input_ids"][0, 3:5].tolist()], bonus=seed % 2 * 50)
        plain = decode(model, context, inputs["input_ids"], limit, nudge=nudge)
        draw = random.Random(seed)
        partly_right = [token if draw.random() < 0.7 else 9 for token in [0, *plain.ids[0].tolist()]]
        drafted = decode_one(model, context, inputs["input_ids"], limit, continuations([partly_right]), nudge)
    assert drafted.ids.equal(plain.ids)
    torch.testing.assert_close(drafted.attention, plain.attention)


@given(st.lists(st.integers(1, 50), max_size=40), st.integers(1, 9))
def test_workers_keep_the_order_of_rows_and_the_callers_threads(lengths, max_rows):
    before = torch.get_num_threads()
    assert Workers(2, 1, 3).map_rows(lambda rows: rows, lengths, max_rows) == list(range(len(lengths)))
    assert torch.get_num_threads() == before


def test_labels_only_skips_the_generator(model, cli, checkpoint):
    whole = memt5.pipeline(model)(PAIR)
    model.encoder.register_forward_hook(lambda *_: pytest.fail("the generator ran"))
    record = memt5.pipeline(model)(PAIR, labels_only=True)
    assert list(record) == ["label", "decided_by", "scores", "facts", "warnings"]
    assert (record["scores"], len(record["facts"])) == (whole["scores"], len(whole["facts"]))
    assert "Explanation" not in record._repr_html_()
    assert cli("explain", *PAIR.values(), "--labels-only", "--model", checkpoint)[1].splitlines()[1] == ""
    with pytest.raises(ValueError, match="cannot take focus"):
        memt5.pipeline(model)(PAIR, labels_only=True, focus=0)


def test_contrast_adds_the_text_for_each_other_label(starter):
    plain, record = starter(PAIR), starter(PAIR, contrast=True)
    assert record.pop("alternatives").keys() == {"entailment", "neutral"} and record == plain
    record = starter(PAIR, contrast=True)
    assert len({record["explanation"], *record["alternatives"].values()}) == 3
    assert "If it were neutral" in record._repr_html_()


def test_a_pipeline_can_be_pickled_for_datasets_map(model, torch_only):
    explain = memt5.pipeline(model, precision="int8")
    assert explain(PAIR) == pickle.loads(pickle.dumps(explain))(PAIR)


def test_a_twin_adds_no_hooks_to_its_model():
    model = BertModel(BertConfig(vocab_size=9, hidden_size=4, num_hidden_layers=2, num_attention_heads=1))
    outputs = [it(torch.ones(1, 3, dtype=torch.long), output_hidden_states=True) for it in (rebuilt(model), model)]
    assert [len(output.hidden_states) for output in outputs] == [3, 3]


def test_the_exported_graphs_hold_for_the_longest_pairs(starter):
    pair = {"premise": " ".join(row["premise"] for row in nli_rows()[::2]), "hypothesis": "A goat runs."}
    inputs = starter.processor(*pair.values(), return_tensors="pt").to(starter.device)
    ids, mask = inputs["epr_input_ids"], inputs["epr_attention_mask"]
    with starter.engine.running() as model:
        found, exact = (it.encoder(ids, mask)[0] for it in (model.reasoner.fast, starter.model.reasoner))
    assert ids.shape[1] > 400 and (found - exact).norm() < 0.15 * exact.norm()
