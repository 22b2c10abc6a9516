import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import PAIR, nli_rows

from memt5.data.options import ReadOptions
from memt5.data.pairs import text_hash
from memt5.data.reader import Reader
from memt5.training.rows import RowChooser
from memt5.training.trainer import LengthGroupedOrder


@pytest.fixture
def choose(explain, tmp_path):
    def run(train, validation=None, seen=(), seed=0):
        hashes = np.array([text_hash(row["premise"], row["hypothesis"]) for row in seen], np.int64)
        chooser = RowChooser(explain.processor, hashes, tmp_path, seed)
        readers = ([Reader(rows, ReadOptions(), "train")] if rows else [] for rows in (train, validation))
        splits = {name: split.to_list() for name, split in chooser.choose(*readers).items()}
        return splits, {name: tally.counts()["left_out"] for name, tally in chooser.tallies.items()}

    return run


@pytest.mark.parametrize("seed", range(3))
def test_the_split_keeps_premises_together_and_validates_on_unseen_explained_rows(choose, seed):
    rows = [row | {"explanation": ""} if index >= 30 else row for index, row in enumerate(nli_rows())]
    splits, _ = choose(rows, seen=rows[:15], seed=seed)
    train, validation = ({row["premise"] for row in split} for split in splits.values())
    assert [len(split) for split in splits.values()] == [108, 12] and not train & validation
    assert not validation & {row["premise"] for row in rows[:15]}
    assert sum(bool(row["explanations"]) for row in splits["validation"]) == 3


def test_given_validation_rows_that_were_or_will_be_trained_on_are_left_out(choose):
    rows = nli_rows()
    splits, left_out = choose(rows[:10], rows[8:20], seen=rows[17:])
    assert len(splits["validation"]) == 7 and list(left_out["validation"].values()) == [5]


def test_junk_explanations_go_but_their_labels_and_honest_repeats_stay(choose):
    rows = nli_rows()  # Each explanation here recurs under five premises, all about the same animal.
    for row in rows[:18:3]:
        row["explanation"] = "This word is the most relevant."
    splits, left_out = choose(rows, [PAIR | {"label": "neutral"}])
    assert left_out["train"] == {"junk explanations, repeated across unrelated rows": 6}
    assert (len(splits["train"]), sum(len(row["explanations"]) for row in splits["train"])) == (120, 114)


def test_each_reason_is_counted(choose):
    changes = [
        {"label": -1},
        {"label": "-"},
        {"premise": ""},
        {"premise": "dog " * 900},
        {"explanation": "dog " * 200},
        {},
    ]
    _, left_out = choose([nli_rows()[0] | change for change in changes])
    assert left_out["train"] == {
        "rows with no gold label": 2,
        "rows where the premise is blank": 1,
        "rows where the pair is too long": 1,
        "explanations where the explanation is too long": 1,
    }


@given(
    st.lists(st.tuples(st.integers(1, 99), st.integers(1, 99)), min_size=1, max_size=200),
    st.integers(1, 9),
    st.integers(0, 99),
)
def test_an_epoch_holds_every_example_in_full_batches_of_like_length(lengths, size, seed):
    lengths = np.array(lengths)
    order = list(LengthGroupedOrder(lengths, size, seed))
    assert set(order) == set(range(len(lengths))) and len(order) - len(lengths) == -len(lengths) % size
    assert order == list(LengthGroupedOrder(lengths, size, seed))
    assert (np.diff(lengths[order, 1].clip(8).reshape(-1, size)) >= 0).all()


def test_grouping_by_length_does_not_sort_the_labels_into_batches_of_their_own():
    lengths = np.array([(20, 2), (20, 5)] * 256)
    order = list(LengthGroupedOrder(lengths, 32, seed=0))
    assert all(len(set(batch)) == 2 for batch in lengths[order, 1].reshape(-1, 32))
