import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import PAIR, close, fuzzy_scores, nli_rows

import memt5
from memt5.data.words import mentioned_share
from memt5.epr.facts import UNASKED, Facts
from memt5.epr.logic import LABELS
from memt5.evaluation.steering import with_swapped_facts
from memt5.generator.prompt import fact_prompt
from memt5.training.examples import training_focus

ROWS = nli_rows()[:4]


def test_the_prompt_quotes_the_focus_and_marks_each_fact(explain):
    processor = explain.processor
    inputs = processor([PAIR["premise"]] * 2, [PAIR["hypothesis"]] * 2, return_tensors="pt")
    facts = Facts(torch.tensor([[[[6, 10], [6, 12]], [[0, 0], [13, 20]]]] * 2), torch.eye(3)[[2, 1]].expand(2, -1, -1))
    opening, between = (torch.tensor([processor.plain_ids(text)] * 2) for text in ("neutral", "|"))
    pair = inputs["input_ids"], inputs["offsets"], inputs["attention_mask"]
    prompt = fact_prompt(opening, *pair, facts, torch.arange(2), torch.tensor([False, True]), between)

    def text(row, keep):
        return processor.decode(prompt.ids[row][keep.bool()])

    rest = "premise: A dog runs in a park. hypothesis: A dog sleeps at home."
    assert [text(row, prompt.mask[row]) for row in (0, 1)] == [
        f"neutral runs | sleeps {rest}",
        f"neutral | at home {rest}",
    ]
    assert [text(0, phrase) for phrase in prompt.members[0].flatten(0, 1)] == ["runs", "sleeps", "", "at home"]
    assert [text(row, prompt.marks[row, :, -1] * prompt.mask[row]) for row in (0, 1)] == ["", "at home"]


@given(st.data())
def test_a_corrected_fact_takes_its_label_and_the_logic_follows(explain, data):
    before = explain(PAIR, max_new_tokens=1)
    changes = data.draw(st.dictionaries(st.sampled_from(range(len(before["facts"]))), st.sampled_from(LABELS)))
    record = explain(PAIR, fact_labels=changes, max_new_tokens=1)
    expected = [changes.get(index, fact["label"]) for index, fact in enumerate(before["facts"])]
    assert [fact["label"] for fact in record["facts"]] == expected
    scores = fuzzy_scores(record["facts"])
    assert record["scores"] == close(scores, 0.01) and scores[record["label"]] > max(scores.values()) - 0.01


def test_focus_changes_what_the_decoder_reads_and_nothing_that_the_reasoner_found(explain):
    first, second = explain([PAIR, PAIR], focus=[0, 1])
    assert (first, second) == (close(explain(PAIR, focus=0)), close(explain(PAIR, focus=1)))
    assert first["scores"] == second["scores"] and first["facts"][0]["attention"] != second["facts"][0]["attention"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"focus": 99}, "there is no fact 99"),
        ({"focus": -1}, "from 0; found -1"),
        ({"focus": "dog"}, "found 'dog'"),
        ({"focus": [0, 1]}, "one entry for each"),
        ({"fact_labels": {99: "neutral"}}, "there is no fact 99"),
        ({"fact_labels": {0: "maybe"}}, "one of entailment, neutral, contradiction"),
        ({"fact_labels": "neutral"}, "must be a dict"),
    ],
)
def test_edits_that_cannot_apply_are_refused(explain, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain(PAIR, **options)


def test_a_missing_fact_fails_only_its_own_row(explain):
    bad, good = explain([PAIR, PAIR], focus=[99, None], errors="record")
    assert bad["row"] == 1 and "no fact 99" in bad["error"] and good == close(explain(PAIR))


def test_the_command_takes_both_edits_for_one_pair(cli, checkpoint, explain, jsonl):
    edits = ["--focus", 1, "--fact-labels", "0=neutral,1=Entailment"]
    _, out, _ = cli("explain", "--model", checkpoint, *PAIR.values(), *edits, "--json")
    assert json.loads(out) == explain(PAIR, focus=1, fact_labels={0: "neutral", 1: "entailment"})
    assert "cannot go with --input" in cli("explain", "--input", jsonl([PAIR]), *edits)[2]


def test_calibration_rescales_the_scores_and_keeps_their_order(model, explain):
    model.reasoner.settings["temperature"] = 2.0
    for plain, record in zip(explain(ROWS), memt5.pipeline(model)(ROWS), strict=True):
        roots = {label: score**0.5 for label, score in plain["scores"].items()}
        assert record["scores"] == close({label: root / sum(roots.values()) for label, root in roots.items()})


def test_training_asks_only_for_facts_that_the_explanation_mentions():
    facts = [{"premise": None, "hypothesis": {"text": text}, "label": "neutral"} for text in ("a tall man", "at home")]

    def choices(explanation):
        return [training_focus(facts, 0, "neutral", f"{explanation} {seed}") for seed in range(200)]

    passed_over, followed = choices("He may not be home."), choices("He may not be a tall man.")
    assert (set(passed_over), set(followed), set(choices("We cannot know."))) == ({UNASKED, 1}, {UNASKED, 0}, {UNASKED})
    assert passed_over.count(UNASKED) < 100 < followed.count(UNASKED)


def test_the_starter_explains_by_the_fact_that_it_is_asked_for(starter):
    pair = {"premise": "A dog is running in a park.", "hypothesis": "A cat is sleeping in a kitchen."}
    facts = starter(pair)["facts"]
    clashes = [index for index, fact in enumerate(facts) if fact["label"] == "contradiction" and fact["hypothesis"]]
    assert len(clashes) >= 2
    assert all(mentioned_share(facts[index], starter(pair, focus=index)["explanation"]) for index in clashes)


def test_the_starters_explanation_follows_a_corrected_fact(starter):
    pair = {"premise": "A man holds a sofa.", "hypothesis": "A man holds a couch."}
    before = starter(pair)
    index = next(
        i for i, fact in enumerate(before["facts"]) if fact["hypothesis"] and "couch" in fact["hypothesis"]["text"]
    )
    after = starter(pair, fact_labels={index: "contradiction"})
    assert (before["label"], after["label"]) == ("entailment", "contradiction")
    assert "not" not in before["explanation"] and "not" in after["explanation"] and "couch" in after["explanation"]


def test_the_starters_text_depends_on_whose_facts_it_gets(starter):
    pairs = [("A man plays a guitar.", "A man plays a violin."), ("A girl eats an apple.", "A girl eats a pizza.")]
    records = starter([dict(zip(PAIR, pair, strict=True)) for pair in pairs])
    assert with_swapped_facts(starter, records) != [record["explanation"] for record in records]


def test_the_focus_bonus_brings_in_the_word_that_the_premise_lacks_once(model):
    explain, pair = memt5.pipeline(model, focus_bonus=1000), {"premise": "A dog runs.", "hypothesis": "Dog zebra"}
    facts = explain(pair)["facts"]
    focus = next(index for index, fact in enumerate(facts) if "zebra" in (fact["hypothesis"] or {"text": ""})["text"])
    for label, count in (("neutral", 1), ("entailment", 0)):
        options = {"focus": focus, "fact_labels": dict.fromkeys(range(len(facts)), label)}
        text = explain(pair, **options)["explanation"]
        assert (text.count("zebra"), "Dog" in text) == (count, False)
        assert explain([pair, pair], **options)[1]["explanation"] == text
