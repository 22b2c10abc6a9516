import shutil
from pathlib import Path

import pytest
from datasets import ClassLabel, Dataset, load_from_disk
from datasets.fingerprint import Hasher
from hypothesis import given
from hypothesis import strategies as st
from tiny import PAIR, choice_rows, close, nli_rows

import memt5
from memt5.epr import preprocessor
from memt5.templates import miner as miner_module


@pytest.fixture
def rows(tmp_path):
    """On disk, so that `map` uses its cache."""
    Dataset.from_list(nli_rows()[:12]).save_to_disk(tmp_path / "rows")
    return load_from_disk(tmp_path / "rows")


@pytest.mark.parametrize("num_proc", [None, 2])
def test_mapped_facts_equal_the_pipelines(checkpoint, explain, rows, num_proc):
    records = list(explain(rows))
    mapped = rows.map(memt5.PhraseReasoner.from_pretrained(checkpoint), batched=True, num_proc=num_proc)
    assert list(mapped["predicted_label"]) == [record["label"] for record in records]
    expected = [[{k: v for k, v in fact.items() if k != "attention"} for fact in r["facts"]] for r in records]
    assert list(mapped["facts"]) == close(expected)


def test_map_hits_the_cache_until_weights_or_settings_change(checkpoint, rows):
    def cache_file(reasoner):
        return rows.map(reasoner, batched=True).cache_files[0]["filename"]

    used = memt5.PhraseReasoner.from_pretrained(checkpoint)
    first = cache_file(used)
    written = Path(first).stat().st_mtime_ns
    assert cache_file(used) == cache_file(memt5.PhraseReasoner.from_pretrained(checkpoint)) == first
    assert Path(first).stat().st_mtime_ns == written
    assert cache_file(memt5.PhraseReasoner.from_pretrained(checkpoint, batch_size=2)) != first
    used.model.classifier.label.bias.data += 1
    assert cache_file(used) != first
    assert (
        cache_file(memt5.TemplateMiner())
        == cache_file(memt5.TemplateMiner())
        != cache_file(memt5.TemplateMiner(stop_words=[]))
    )


@pytest.mark.parametrize("module", [preprocessor, miner_module])
def test_fingerprint_changes_with_the_code(module, checkpoint, tmp_path, monkeypatch):
    def fingerprint():
        return Hasher.hash(
            memt5.TemplateMiner() if module is miner_module else memt5.PhraseReasoner.from_pretrained(checkpoint)
        )

    source = Path(module.__file__)
    copy = shutil.copytree(source.parent, tmp_path / "code") / source.name
    monkeypatch.setattr(module, "__file__", str(copy))
    before = fingerprint()
    copy.write_text(copy.read_text() + "\nCHANGED = True\n")
    assert fingerprint() != before


def test_reasoner_refuses_bad_rows_and_unbatched_use(checkpoint):
    reasoner = memt5.PhraseReasoner.from_pretrained(checkpoint)
    with pytest.raises(ValueError, match="hypothesis is blank"):
        reasoner({"Sentence1": ["A dog."], "Sentence2": [" "]})
    with pytest.raises(ValueError, match="batched=True"):
        reasoner(PAIR)


def test_worked_example_of_the_thesis():
    texts = (
        "A person on a horse jumps over a broken down airplane.",
        "A person is training his horse for a competition.",
    )
    assert (
        memt5.TemplateMiner().mine("the person is not necessarily training his horse.", *texts)
        == "... not necessarily ..."
    )


@given(*[st.lists(st.sampled_from(["Dog", "the", "is", "not", "park.", "a"]), max_size=8).map(" ".join)] * 2)
def test_a_template_has_words_and_none_of_them_is_the_pairs_or_a_stop_word(explanation, premise):
    template = memt5.TemplateMiner().mine(explanation, premise)
    kept = set(template.split()) - {"..."}
    assert kept == set(miner_module.words(explanation)) - set(miner_module.words(premise)) - {"the", "a"}
    assert bool(kept) == bool(template) and "... ..." not in template


@pytest.mark.parametrize("num_proc", [None, 2])
def test_miner_gives_one_template_for_each_explanation(num_proc):
    cells = [("", None), (None, ""), ("A dog cannot be in a park.", "A dog runs."), ("", "Not home")]
    rows = Dataset.from_list([PAIR | {"Explanation_1": one, "Explanation_2": two} for one, two in cells])
    mapped = rows.map(memt5.TemplateMiner(), batched=True, batch_size=1, num_proc=num_proc)
    assert list(mapped["templates"]) == [[], [], ["... cannot be ...", ""], ["not ..."]]


def test_bank_keeps_each_labels_commonest_by_name(parts):
    rows = nli_rows()
    rows[0]["explanation"] = "A rare wording."
    names = ClassLabel(names=["Contradiction", "Entailment", "Neutral"])
    rows = [row | {"label": names.str2int(row["label"].title())} for row in rows]
    rows += [PAIR | {"label": -1, "explanation": "Never this."}] * 99
    miner = memt5.TemplateMiner(size=3, embedder=str(parts / "embedder"))
    bank = miner.build_bank(Dataset.from_list(rows).cast_column("label", names).map(miner, batched=True))
    assert list(zip(bank.labels, bank.texts, bank.counts, strict=True)) == [
        ("contradiction", "... cannot run and sleep at same time", 40),
        ("entailment", "... is kind of ...", 39),
        ("neutral", "... is not necessarily ...", 40),
    ]
    assert bank.vectors.norm(dim=1).tolist() == pytest.approx([1, 1, 1])


def test_open_answers_share_one_pool(parts):
    miner = memt5.TemplateMiner(embedder=str(parts / "embedder"))
    with pytest.raises(ValueError, match="no templates yet"):
        miner.build_bank(choice_rows())
    bank = miner.build_bank(Dataset.from_list(choice_rows()).map(miner, batched=True))
    assert (bank.labels, bank.texts) == ([None], ["... stays near ..."])
