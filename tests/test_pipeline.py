import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from datasets import Dataset
from hypothesis import example, given
from hypothesis import strategies as st
from tiny import PAIR, close, fuzzy_scores, nli_rows

ROWS = nli_rows()[:6]
WORDS = [
    "dog",
    "dog",
    "not",
    "A",
    "piñata",
    "x<5",
    "東京",
    "{a}",
    "[SEP]",
    "</s>",
    "e\u0301",
    "3.5",
    "isn't",
    "🐕",
    ".",
]
sentences = st.lists(
    st.tuples(st.sampled_from(["", " ", "  ", "\u00a0", "\n"]), st.sampled_from(WORDS)), min_size=1, max_size=8
).map(lambda parts: "".join(itertools.chain(*parts)))


@given(sentences, sentences)
@example("  A  dog\u00a0runs dog ", "dog dog")
def test_offsets_are_exact_and_the_label_is_the_logic_of_the_facts(explain, premise, hypothesis):
    pair = {"premise": premise, "hypothesis": hypothesis}
    record = explain(pair)
    for side, text in pair.items():
        phrases = sorted((fact[side] for fact in record["facts"] if fact[side]), key=lambda phrase: phrase["start"])
        assert phrases and all(text[p["start"] : p["end"]] == p["text"] == p["text"].strip() != "" for p in phrases)
        assert all(left["end"] <= right["start"] for left, right in itertools.pairwise(phrases))
    scores = fuzzy_scores(record["facts"])
    assert record["scores"] == close(scores) and record["label"] == max(scores, key=scores.get)


@given(st.text(max_size=30), st.text(max_size=30))
def test_any_text_gives_a_record_or_an_error(explain, premise, hypothesis):
    record = explain({"premise": premise, "hypothesis": hypothesis}, errors="record")
    assert record.get("facts") or "blank" in record["error"]


def test_record_has_the_documented_shape_in_plain_types(explain):
    record = explain(PAIR)
    assert list(record) == ["label", "decided_by", "scores", "explanation", "facts", "templates", "warnings"]
    assert list(record["facts"][0]) == ["premise", "hypothesis", "label", "scores", "attention"]
    assert sum(fact["attention"] for fact in record["facts"]) == pytest.approx(1)
    assert json.loads(json.dumps(record)) == record


def test_lists_iterators_and_datasets_give_records_in_order(explain):
    expected = close([explain(row) for row in ROWS])
    assert explain(ROWS) == expected == explain(ROWS, batch_size=2)
    assert list(explain(iter(ROWS))) == expected == list(explain(Dataset.from_list(ROWS)))
    assert explain([]) == []


def test_an_endless_iterator_is_streamed(explain):
    assert len(list(itertools.islice(explain(itertools.repeat(PAIR), batch_size=1), 3))) == 3


def test_a_long_neighbour_changes_nothing(explain):
    assert explain([PAIR, {"premise": "A horse runs in a field. " * 50, "hypothesis": "No."}])[0] == close(
        explain(PAIR)
    )


def test_labels_and_explanations_never_reach_the_model_but_ids_are_carried(explain):
    assert explain(PAIR | {"label": "neutral", "explanation": "No.", "nli_class": 1, "id": 7}) == explain(PAIR) | {
        "id": 7
    }


def test_eight_threads_give_the_serial_results(explain):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(explain, ROWS * 4)) == close([explain(row) for row in ROWS] * 4)


@pytest.mark.parametrize(
    "arguments",
    [
        (["A dog runs.", "A cat sleeps."],),
        ("A dog runs.",),
        ("A dog.", "A cat."),
        (PAIR | {"hypothesis": " "},),
        ({"premise": "A dog."},),
        (None,),
    ],
)
def test_a_wrong_call_shows_the_right_one(explain, arguments):
    with pytest.raises((TypeError, ValueError), match=r'explain\(\{"premise": "\.\.\.", "hypothesis": "\.\.\."\}\)'):
        explain(*arguments)


def test_unknown_options_are_refused(explain):
    with pytest.raises(TypeError, match="unknown option beams"):
        explain(PAIR, beams=2)


@pytest.mark.parametrize(("words", "limit"), [(800, "768"), (10**6, "10,000")])
def test_an_oversized_pair_is_refused_with_the_limit(explain, words, limit):
    with pytest.raises(ValueError, match=f"the limit is {limit}"):
        explain(PAIR | {"premise": "dog " * words})


def test_reaching_the_length_limit_is_flagged(explain):
    assert explain(PAIR, max_new_tokens=2)["warnings"] == ["the explanation was cut off at the limit of 2 tokens"]


@given(st.lists(st.sampled_from([*WORDS[:-1], "Zoë's", "(naïve)", "½"]), min_size=1, max_size=6))
def test_words_outside_the_vocabulary_survive_the_round_trip(explain, words):
    processor, text = explain.processor, " ".join(words) + "."
    example = processor(text, "A dog.", text_target=text)
    assert processor.tokenizer.unk_token_id not in example["input_ids"]
    assert example["input_ids"][len(processor.headings[0]) :][: len(example["labels"]) - 1] == example["labels"][:-1]
    assert processor.decode(example["labels"], text, "A dog.") == text
