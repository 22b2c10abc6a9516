# ruff: noqa: E501
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import deberta_config, fuzzy_scores
from transformers import DebertaV2Model

from memt5.epr.alignment import align
from memt5.epr.deberta import WindowedAttention, use_windowed_attention
from memt5.epr.facts import Facts, deciding_fact
from memt5.epr.logic import LABELS
from memt5.epr.phrases import BEGIN, INSIDE, OUTSIDE, Phrases
from memt5.epr.rules import phrase_spans
from memt5.epr.teachers import phrase_labels
from memt5.epr.tokens import batches_by_length, encode_pairs, pad

SPAN = {"text": "x", "start": 0, "end": 1}


def fact(e, n, c, premise=SPAN, hypothesis=SPAN):
    scores = dict(zip(LABELS, (x / (e + n + c) for x in (e, n, c)), strict=True))
    return {"premise": premise, "hypothesis": hypothesis, "scores": scores}


weights = st.floats(0.001, 1)
aligned = st.builds(fact, weights, weights, weights)
unaligned = st.builds(fact, weights, weights, weights, st.none()) | st.builds(
    fact, weights, weights, weights, hypothesis=st.none()
)
fact_lists = st.builds(lambda first, rest: [first, *rest], aligned, st.lists(aligned | unaligned, max_size=6))


@given(st.lists(fact_lists, min_size=1, max_size=4))
def test_logic_follows_the_formulas_whatever_the_padding(rows):
    for found, facts in zip(Facts.from_dicts(rows).sentence_scores().tolist(), rows, strict=True):
        assert found == pytest.approx(list(fuzzy_scores(facts).values()), abs=1e-5)


@pytest.mark.parametrize(("label", "index"), [("entailment", 1), ("neutral", 2), ("contradiction", 1)])
def test_deciding_fact(label, index):
    facts = [fact(8, 1, 1), fact(3, 3, 4), fact(1, 40, 59, premise=None)]
    assert deciding_fact({"decided_by": "facts", "label": label, "facts": facts}) == index


@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 2), st.integers(0, 10**6), st.booleans())
def test_alignment_is_mutual_best_and_gives_each_phrase_one_slot(premises, hypotheses, padding, seed, ties):
    side = torch.tensor([[1] * premises + [2] * hypotheses + [0] * padding])
    raw = torch.rand(side.shape[1], side.shape[1], generator=torch.Generator().manual_seed(seed))
    similarity = (raw + raw.T).round() if ties else raw + raw.T
    links = align(similarity[None], side)[0].tolist()
    assert sorted(index for link in links for index in link if index >= 0) == list(range(premises + hypotheses))
    block = similarity[:premises, premises : premises + hypotheses]
    mutual = {
        (p, premises + int(block[p].argmax())) for p in range(premises) if block[:, block[p].argmax()].argmax() == p
    }
    assert {tuple(link) for link in links if min(link) >= 0} == mutual != set()


def test_matches_under_the_floor_stay_apart_but_one_pair_is_always_aligned():
    similarity, side = torch.tensor([[[0, 0, 0.6, 0], [0, 0, 0, 0.4], [0] * 4, [0] * 4]]), torch.tensor([[1, 1, 2, 2]])
    assert align(similarity, side, 0.3).tolist() == [[[0, 2], [1, 3]]]
    assert (
        align(similarity, side, 0.5).tolist() == align(similarity, side, 0.9).tolist() == [[[0, 2], [-1, 3], [1, -1]]]
    )


def test_phrases_hold_whole_words_and_a_text_without_any_is_one(explain):
    pair = ("dog  zebra park", "in at")
    [tokens] = encode_pairs(explain.processor.epr, [pair])
    tags = [OUTSIDE] * len(tokens.ids)
    tags[1:4] = BEGIN, INSIDE, OUTSIDE  # The second word has five pieces, and only its first is tagged inside.
    phrases = Phrases.from_tags(torch.tensor([tags]), pad([tokens.offsets]))
    assert (phrases.side.tolist(), phrases.spans.tolist()) == ([[1, 2]], [[[0, 10], [0, 5]]])


def test_no_tagger_can_drop_a_negation_or_a_number(model):
    model.reasoner.tagger.tag.bias.data[OUTSIDE] = 1e4
    pair = ("The dog is not in 3 parks", "A cat isn't with twenty-two ducks")
    [facts] = model.find_facts(**model.processor(*pair, return_tensors="pt")).to_dicts([pair])
    words = {word for f in facts for side in ("premise", "hypothesis") if f[side] for word in f[side]["text"].split()}
    assert words == {"not", "3", "isn't", "twenty-two"}


@pytest.mark.parametrize("length", [3, 9, 40])
def test_windowed_attention_equals_the_stock_layer(length):
    torch.manual_seed(0)
    encoder, ids = DebertaV2Model(deberta_config()).eval(), torch.randint(1, 100, (3, length))
    expected = encoder(ids).last_hidden_state
    use_windowed_attention(encoder)
    assert any(isinstance(module, WindowedAttention) for module in encoder.modules())
    torch.testing.assert_close(encoder(ids).last_hidden_state, expected)


def test_teacher_maps_labels_by_name_and_obeys_the_sentence_label(model):
    head = model.reasoner.encoder.model.classifier
    head.weight.data.zero_()
    head.bias.data = torch.tensor([0.5, 0.2, 0.3]).log()  # contradiction, entailment, neutral
    scores = phrase_labels(model.reasoner.encoder, model.processor.epr, [("dog", "cat")] * 3, torch.arange(3))
    expected = torch.tensor([[0.2, 0.006, 0.01], [0.2, 0.3, 0.01], [0.2, 0.3, 0.5]])
    torch.testing.assert_close(scores, expected / expected.sum(1, keepdim=True))


@given(st.lists(st.integers(1, 800), max_size=200), st.integers(1, 64))
def test_batches_cover_each_row_once_within_the_limits(lengths, max_rows):
    batches = list(batches_by_length(lengths, max_rows))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(batch) <= max_rows and len(batch) * max(lengths[i] for i in batch) <= 4096 for batch in batches)


@pytest.mark.parametrize(
    ("parse", "expected"),
    [
        ("He/PRON/nsubj/2 is/AUX/aux/2 showing/VERB/ROOT/2 off/ADP:RP/prt/2 in/ADP:IN/prep/2 a/DET/det/6 park/NOUN/pobj/4", ["He", "showing off", "in a park"]),
        ("Dogs/NOUN/nsubj/3 are/AUX/aux/3 not/PART/neg/3 running/VERB/ROOT/3 fast/ADV/advmod/3", ["Dogs", "are not running", "fast"]),
        ("She/PRON/nsubj/1 is/AUX/ROOT/1 not/PART/neg/1 happy/ADJ/acomp/1", ["She", "not happy"]),
        ("There/PRON/expl/1 are/AUX/ROOT/1 two/NUM/attr/1", ["two"]),
    ],
)  # fmt: skip
def test_phrase_rules(parse, expected):
    spacy = pytest.importorskip("spacy")
    words, kinds, deps, heads = zip(*(token.split("/") for token in parse.split()), strict=True)
    pos, tags = [kind.split(":")[0] for kind in kinds], [kind.split(":")[-1] for kind in kinds]
    doc = spacy.tokens.Doc(
        spacy.blank("en").vocab, words, pos=pos, tags=tags, deps=list(deps), heads=[int(h) for h in heads]
    )
    assert [doc.text[start:end] for start, end in phrase_spans(doc)] == expected
