import math

import evaluate
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from tiny import PAIR

import memt5
from memt5.evaluation import bleu
from memt5.evaluation.bleu import ExplanationBleu
from memt5.evaluation.bootstrap import compare_hits, compare_sacrebleu
from memt5.evaluation.label_scores import calibration_error
from memt5.evaluation.phrase_f import FIELDS, PhraseF, as_fields
from memt5.evaluation.report import explanation_metrics, label_metrics


def score(predictions, references, **options):
    return bleu.ExplanationBleu().compute(predictions=predictions, references=references, **options)["score"]


def test_the_two_protocols_differ_in_punctuation_and_ignore_case():
    texts = ["A dog runs in a park."], [["a dog runs in a yard."]]
    assert score(*texts, protocol="bleu") == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)
    assert score(*texts, protocol="sacrebleu") == pytest.approx(100 * (6 / 7 * 4 / 6 * 3 / 5 * 2 / 4) ** 0.25)


sentences = st.lists(st.sampled_from(["a", "dog", "runs", "far"]), min_size=1, max_size=9).map(" ".join)


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=3)), min_size=1, max_size=4))
def test_rows_with_one_to_three_references_score_as_if_repeated(rows):
    predictions, references = map(list, zip(*rows, strict=True))
    streams = list(zip(*((row * 3)[:3] for row in references), strict=True))
    expected = sacrebleu.corpus_bleu(predictions, streams, tokenize="intl").score
    assert score(predictions, [["", *row, ""] for row in references]) == pytest.approx(expected)


def test_wrong_nesting_is_refused():
    for predictions, references in [(["a b", "c d"], [["a b", "c d"]]), (["a b"], ["a b"]), (["a b"], [[""]])]:
        with pytest.raises(ValueError):
            score(predictions, references)


def test_two_references_means_the_first_two_and_settings_are_stated():
    metrics = explanation_metrics(["a b c d", "skipped"], [["e f g h", "i j k l", "a b c d"], []])
    assert {name: round(m["score"]) for name, m in metrics.items()} == {
        "bleu_2": 0,
        "bleu_3": 100,
        "sacrebleu_2": 0,
        "sacrebleu_3": 100,
    }
    assert metrics["sacrebleu_3"]["settings"].startswith("rows:1|nrefs:3|case:lc|eff:no|tok:intl|smooth:exp")


def test_the_module_loads_by_path():
    assert evaluate.load(bleu.__file__).compute(predictions=["a b c d"], references=[["A b c d"]])[
        "score"
    ] == pytest.approx(100)


def test_accuracy_and_f1():
    metrics = label_metrics(["a", "a", "b", "b"], ["a", "b", "b", "b"], ["a", "b", "c"])
    assert {name: m["score"] for name, m in metrics.items()} == pytest.approx(
        {"accuracy": 75, "f1_a": 200 / 3, "f1_b": 80}
    )


def test_phrase_f_counts_every_occurrence_and_averages_annotators():
    gold = {
        "EP": ["A dog"],
        "EH": ["dog,"],
        "CP": ["runs"],
        "CH": ["sits"],
        "NP": ["far"],
        "NH": ["home"],
        "UP": ["now"],
        "UH": ["too"],
    }
    rows = {"premises": ["A dog runs far now, a dog"], "hypotheses": ["Dog sits home too"]}
    result = PhraseF().compute(predictions=[gold | {"EP": ["dog"]}], references=[[gold, gold | {"UH": []}]], **rows)
    recall = math.sqrt(2 / 4)
    expected = {"E": 200 * recall / (1 + recall), "C": 100, "N": 100, "UP": 100, "UH": 50}
    assert result["parts"] == pytest.approx(expected) and result["score"] == pytest.approx(
        math.prod(expected.values()) ** 0.2
    )


def test_evaluate_scores_facts_against_annotations_and_counts_what_it_skips(explain):
    record = explain(PAIR)
    fields = as_fields(record["facts"])
    rows = [
        PAIR | {"label": record["label"], "annotations": [fields]},
        PAIR | {"label": -1},
        PAIR | {"premise": "", "label": "neutral"},
    ]
    report = memt5.evaluate(rows, explain)
    assert report["left_out"] == {"with no gold label": 1, "unreadable, blank or too long": 1}
    assert report["metrics"]["accuracy"]["score"] == 100 and list(fields) == list(FIELDS)
    assert max(report["metrics"]["phrase_f"]["parts"].values()) == pytest.approx(100)


def test_calibration_error_weighs_each_bins_gap_by_its_rows():
    assert calibration_error([0.9] * 10, [True] * 9 + [False]) == pytest.approx(0)
    assert calibration_error([1.0, 1.0, 1.0, 0.5], [True, True, False, True]) == pytest.approx(100 * (1 + 0.5) / 4)


def test_paired_intervals_surround_the_corpus_scores_difference():
    references = [[f"a dog number {n} runs in a park"] for n in range(40)]
    good, poor = ([f"a dog number {n} {verb} in a park" for n in range(40)] for verb in ("runs", "sits"))
    mixed = good[:20] + poor[20:]
    result = compare_sacrebleu(mixed, poor, references)
    assert result.score == pytest.approx(ExplanationBleu().compute(predictions=mixed, references=references)["score"])
    assert 0 < result.low < result.score - result.baseline < result.high
    assert compare_hits([True, False] * 20, [True, False] * 20) == (50, 50, 0, 0)
