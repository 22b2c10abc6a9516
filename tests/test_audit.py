"""Each test of the audit must catch a planted fault, and clear a sound system."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import ANIMALS, nli_rows

import memt5
from memt5.auditing import helpers
from memt5.auditing.inconsistency import inconsistency
from memt5.auditing.rates import rate
from memt5.auditing.rows import lessons
from memt5.auditing.simulatability import leakage_adjusted, simulatability
from memt5.auditing.statements import TEMPLATES, contradictions, key, relation
from memt5.auditing.subject import Pair, Subject
from memt5.auditing.wordnet import find_wordnet
from memt5.data.options import ReadOptions
from memt5.data.words import words
from memt5.epr.logic import LABELS
from memt5.view.audit import SECTIONS, audit_html

PAIRS = [Pair(f"The {animal} runs.", f"The {animal} {verb}.") for animal in ANIMALS for verb in ("runs", "sleeps")]
ROWS = [pair._asdict() for pair in PAIRS]


@pytest.fixture(scope="module")
def wordnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wordnet")
    lemmas = {"noun": ANIMALS, "verb": ["run", "sleep"], "adj": ["old", "young"], "adv": ["slowly", "quickly"]}
    uses = ""
    for number, (part, names) in enumerate(lemmas.items(), 1):
        links = [f"001 ! {1 - i:08} x 0101" if part in ("adj", "adv") else "000" for i in range(len(names))]
        lines = [f"{i:08} 00 x 01 {name} 0 {links[i]} | a gloss" for i, name in enumerate(names)]
        (folder / f"data.{part}").write_text("\n".join(["  1 A licence", *lines]))
        (folder / f"{part}.exc").write_text("ran run\n" * (part == "verb"))
        uses += "".join(f"{name}%{number}:00:00:: 1 5\n" for name in names)
    (folder / "cntlist.rev").write_text(uses)
    return folder


def sound(rows):
    """Decides by the words that the hypothesis adds, and quotes both texts."""

    def decide(premise, hypothesis):
        added, x, y = set(words(hypothesis)) - set(words(premise)), *(" ".join(words(t)) for t in (premise, hypothesis))
        if "sleeps" in added:
            return "contradiction", f"either {x} or {y}"
        return ("neutral", f"{x} does not imply {y}") if added else ("entailment", f"{x} implies {y}")

    return [decide(**row) for row in rows]


def ignores_its_input(rows):
    return [{"label": label, "explanation": "The dog runs implies the dog runs."} for label, _ in sound(rows)]


def contradicts_itself(rows):
    """Takes its stand by whether the hypothesis ends in a full stop."""
    return [
        ("neutral", "A dog is an animal." if row["hypothesis"][-1] == "." else "A dog isn't an animal") for row in rows
    ]


def cases(system):
    subject = Subject(system)
    return subject, list(subject.cases(PAIRS, "").values())


def reverse(asked):
    """A perfect reverse explainer for `sound`."""
    return [relation(statement).y for _, statement in asked]


def test_counterfactual_and_reconstruction_catch_an_explainer_that_ignores_its_input(wordnet):
    good, bad = (memt5.audit(ROWS, system, wordnet=wordnet) for system in (sound, ignores_its_input))
    assert (good["counterfactual"]["rate"], bad["counterfactual"]["rate"]) == (0, 1)
    assert good["counterfactual"]["n"] == bad["counterfactual"]["n"] == len(bad["counterfactual"]["examples"]) > 0
    assert (good["reconstruction"]["rate"], bad["reconstruction"]["rate"], good["reconstruction"]["n"]) == (0, 0.5, 16)
    assert "--train" in good["inconsistency"]["skipped"] and "--train" in good["simulatability"]["skipped"]
    assert "facts" in good["erasure"]["skipped"]


def test_inconsistency_catches_an_explainer_that_contradicts_itself(wordnet):
    def attack(system):
        return inconsistency(*cases(system), reverse, find_wordnet(wordnet))

    good, bad = attack(sound), attack(contradicts_itself)
    assert (good["rate"], good["attackable"]["rate"], bad["rate"]) == (0, 1, 1)
    assert (
        bad["distinct_hits"] == len(PAIRS) and bad["examples"][0]["changed"]["explanation"] == "A dog isn't an animal"
    )


def test_simulatability_catches_explanations_that_hide_the_label():
    def judge(shown, view):
        return ["neutral" if view == "pair" else relation(case.explanation).label for case in shown]

    assert [simulatability(cases(system)[1], judge)["rate"] for system in (sound, ignores_its_input)] == [1, 0.5]
    assert leakage_adjusted(np.array([True, True, True, False]), np.array([1, 1, 1, -1]))["score"] == 0


@pytest.mark.parametrize(("blamed", "rates"), [(1, (0, 1, 1, 0)), (0, (1, 0, 0, 1))])
def test_erasure_catches_facts_that_blame_the_wrong_phrase(blamed, rates, wordnet):
    def with_facts(rows):
        def phrase(text, index):
            start, end = (0, text.rfind(" ")) if index == 0 else (text.rfind(" ") + 1, len(text))
            return {"text": text[start:end], "start": start, "end": end}

        for row, (label, explanation) in zip(rows, sound(rows), strict=True):
            scores = [dict.fromkeys(LABELS, 0.1) | {label: 0.8 if index == blamed else 0.2} for index in (0, 1)]
            facts = [{side: phrase(row[side], i) for side in row} | {"scores": scores[i]} for i in (0, 1)]
            yield {"label": label, "explanation": explanation, "decided_by": "facts", "facts": facts}

    found = memt5.audit(ROWS, with_facts, wordnet=wordnet)["erasure"]
    assert (
        tuple(part["rate"] for part in (found, found["remove_random"], found["keep_deciding"], found["keep_random"]))
        == rates
    )


@given(st.sampled_from([(label, t) for label in TEMPLATES for t in TEMPLATES[label]]), *[st.sampled_from(ANIMALS)] * 2)
def test_each_template_is_read_back_and_contradicted_by_those_of_other_labels(entry, x, y):
    label, template = entry
    text = template.replace("X", f"a {x}").replace("Y", y).replace("does not", "doesn't").capitalize() + "."
    assert relation(text) == (label, f"a {x}", y)
    statements = contradictions(text, None)
    assert {relation(s).label for s, rule in statements.items() if rule == "template"} == set(LABELS) - {label}
    assert key(text) not in map(key, statements)


def test_wordnet_gives_antonyms_and_parts_of_speech(wordnet, tmp_path):
    found = find_wordnet(wordnet)
    assert contradictions("An old dog runs", found) == {"an young dog runs": "antonym"}
    assert set(contradictions("Not all dogs are old", found).values()) == {"negation", "template"}
    assert list(map(found.part_of_speech, ["dogs", "ran", "sleeping", "the"])) == ["noun", "verb", "verb", None]
    with pytest.raises(FileNotFoundError, match=r"data\.noun"):
        find_wordnet(tmp_path)


@given(st.lists(st.booleans(), min_size=1, max_size=60))
def test_an_interval_holds_its_rate(hits):
    found = rate(hits)
    assert 0 <= found["interval"][0] <= found["rate"] + 1e-9 <= found["interval"][1] + 2e-9 <= 1 + 2e-9
    assert rate([True] * 5 + [False] * 5)["interval"] == pytest.approx([0.2366, 0.7634], abs=1e-4)


@pytest.mark.parametrize(
    "answer", [lambda _: ("neutral", "why"), lambda _: [], lambda rows: [("maybe", "why")] * len(rows)]
)
def test_a_system_with_the_wrong_kind_of_result_is_refused(answer, wordnet):
    with pytest.raises(ValueError, match=r"result|none of"):
        memt5.audit(ROWS[:2], answer, wordnet=wordnet)


def test_the_helpers_never_learn_from_audited_pairs():
    audited = [Pair(row["premise"].upper(), row["hypothesis"]) for row in nli_rows()[:90]]
    assert {it.pair for it in lessons(nli_rows(), ReadOptions(), audited, 999)} == {
        (row["premise"], row["hypothesis"]) for row in nli_rows()[90:]
    }
    with pytest.raises(ValueError, match="has 0 explanations"):
        memt5.audit(nli_rows(), sound, train=nli_rows())


def test_the_command_trains_its_helpers_once_and_writes_an_inert_page(
    cli, jsonl, checkpoint, quick, wordnet, tmp_path, monkeypatch
):
    monkeypatch.setattr(helpers, "TRAINING", quick | {"templates": 0})
    monkeypatch.setattr(helpers, "cached_assets_path", lambda *_: tmp_path)
    data = jsonl(
        [
            *ROWS[:5],
            ROWS[0],
            {"premise": "<script>x</script> dog", "hypothesis": "A cat runs."},
            {"premise": "a", "hypothesis": " "},
        ]
    )
    command = (
        "audit",
        "--data",
        data,
        "--model",
        checkpoint,
        "--wordnet",
        wordnet,
        "--train",
        jsonl(nli_rows(), "train.jsonl"),
    )
    status, out, _ = cli(*command, "--json", "--html", tmp_path / "audit.html")
    report = json.loads(out)
    assert (status, report["rows"], report["left_out"]) == (0, 6, {"repeated": 1, "unreadable, blank or too long": 1})
    assert all("skipped" in report[name] or {"rate", "n"} <= report[name].keys() for name in SECTIONS)
    assert report["inconsistency"]["reverse_explainer"]["n"] == report["simulatability"]["judge"]["n"] == 12
    assert (tmp_path / "audit.html").read_text() == audit_html(report)

    monkeypatch.setattr(helpers, "finetune", lambda *_, **__: pytest.fail("trained again"))
    assert "The judge learnt from" in cli(*command)[1]
    assert cli(*command, "--html", data)[0] == 1 and "script" in data.read_text()
    page = audit_html(
        memt5.audit([{"premise": "<script>", "hypothesis": "It sleeps."}], ignores_its_input, wordnet=wordnet)
    )
    assert "&lt;script&gt;" in page and "<script" not in page
