import csv
import gzip
import io
import json

import openpyxl
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st
from loopback import serve_files

from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.logic import LABELS

HEADER = ["id", "premise", "hypothesis", "label", "explanation"]
TABLE = [
    ["007", 'A café says "open", at last; it’s late.', "NA", "neutral", "None"],
    ["8", "Two dogs\nrun.", "Dogs run.", "entailment", ""],
]
CLEAN = [(id, (p, h), label, [why] if why else []) for id, p, h, label, why in TABLE]
DICTS = [dict(zip(HEADER, row, strict=True)) for row in TABLE]


def read(source, split="train", **options):
    reader = Reader(source, ReadOptions(**options), split)
    return [row.error or (row.id, row.texts, reader.gold(row, list(LABELS)), row.explanations) for row in reader]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SAVED = {
    "clean.csv": delimited([HEADER, *TABLE]).encode(),
    "semicolons.csv": delimited([HEADER, *TABLE], delimiter=";").encode(),
    "tabs.tsv": delimited([HEADER, *TABLE], delimiter="\t").encode(),
    "bom.csv": delimited([HEADER, *TABLE], quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "unicode.txt": delimited([HEADER, *TABLE], delimiter="\t").encode("utf-16"),
    "windows.CSV": delimited([HEADER, *TABLE], lineterminator="\r\n").encode("cp1252"),
    "headers.csv": delimited([["pairID", " Sentence1 ", "SENTENCE2", "Gold Label", "Explanation_1"], *TABLE]).encode(),
    "gaps.csv": delimited([[], HEADER, TABLE[0], [], [""] * 5, TABLE[1], []]).encode(),
    "title.csv": ("Our pairs, by premise\n\n" + delimited([HEADER, *TABLE], delimiter=";")).encode(),
    "packed.csv.gz": gzip.compress(delimited([HEADER, *TABLE]).encode()),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, DICTS)).encode("utf-8-sig"),
    "lines.json": "\n".join(map(json.dumps, DICTS)).encode(),
    "list.json": json.dumps(DICTS, indent=1).encode(),
    "list.jsonl": json.dumps(DICTS).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": DICTS}).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_give_the_clean_result(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED[name])
    assert read(tmp_path / name) == CLEAN


def test_workbooks_parquet_and_datasets_give_the_clean_result(tmp_path):
    rows = Dataset.from_list(DICTS).cast_column("label", ClassLabel(names=["neutral", "contradiction", "entailment"]))
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.save_to_disk(tmp_path / "saved")
    book = workbook(
        tmp_path / "rows.xlsx", notes=[["Read me"]], pairs=[["Our pairs"], [], HEADER, TABLE[0], [], TABLE[1]]
    )
    in_memory = [rows, DatasetDict(train=rows), rows.to_iterable_dataset(), DICTS, Dataset.from_list(DICTS).to_pandas()]
    for source in [book, tmp_path / "rows.parquet", tmp_path / "saved", *in_memory]:
        assert read(source) == CLEAN


cells = st.text("ab ,;|\t\"'\né’", min_size=1, max_size=12).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_cells_survive_any_separator(tmp_path, pairs, delimiter, encoding):
    rows = [["premise", "hypothesis", "label"], *([*pair, "neutral"] for pair in pairs)]
    (tmp_path / "rows.csv").write_bytes(delimited(rows, delimiter=delimiter).encode(encoding))
    assert [row[1] for row in read(tmp_path / "rows.csv")] == pairs


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("a,b,label\nx,y,neutral", "--columns premise=NAME,hypothesis=NAME", {"columns": "premise=a,hypothesis=B"}),
        (
            "premise,hypothesis,label,gold_label\nx,y,1,neutral",
            "'label' or 'gold_label'.*--columns",
            {"columns": "label=gold_label"},
        ),
        ("premise,hypothesis,label\nx,y,1", "row 1: the label '1' .* --labels", {"labels": ",".join(LABELS)}),
        (
            "premise,hypothesis,label\nx,y,maybe",
            "row 1: .*'maybe' is none of entailment, neutral, contra",
            {"labels": {"Maybe": "neutral"}},
        ),
        ('premise,hypothesis,label,note\nx,y,neutral,"open', "line 2.*--literal-quotes", {"literal_quotes": True}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, text, message, fix):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(ValueError, match=f"rows.csv.*{message}"):
        read(tmp_path / "rows.csv")
    assert read(tmp_path / "rows.csv", **fix) == [(None, ("x", "y"), "neutral", [])]


def test_two_sheets_of_rows_need_a_choice(tmp_path):
    book = workbook(tmp_path / "rows.xlsx", old=[HEADER, TABLE[0]], new=[HEADER, *TABLE])
    with pytest.raises(ValueError, match=r"'old', 'new'.*--sheet"):
        read(book)
    assert read(book, sheet="new") == CLEAN


@pytest.mark.parametrize(
    ("value", "label"),
    [
        (-1, None),
        (-1.0, None),
        ("-", None),
        (None, None),
        (float("nan"), None),
        (" Entailment", "entailment"),
        ("SUPPORTS", "entailment"),
        ("REFUTES", "contradiction"),
        ("NOT ENOUGH INFO", "neutral"),
    ],
)
def test_label_values(value, label):
    assert read([DICTS[0] | {"label": value}])[0][2] == label


def test_missing_explanations_are_none_and_a_late_column_is_found():
    rows = [DICTS[1] | {"explanation": value} for value in ("", " ", None, float("nan"))] * 30
    assert [row[3] for row in read([*rows, DICTS[1] | {"explanation_2": "NA"}])] == [[]] * 120 + [["NA"]]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ({"choices": ["sea", "barn"], "answer": "Barn"}, {}),
        ({"choices": "['sea', 'barn']", "answer": "barn"}, {}),
        ({"choices": {"label": ["A", "B"], "text": ["sea", "barn"]}, "answerKey": "B"}, {}),
        ({"choice_0": "sea", "choice_1": "barn", "choice_2": "", "label": 1}, {"labels": "A,B,C"}),
    ],
)
def test_multiple_choice_shapes(cells, options):
    assert read([{"question": "Where?", **cells}], **options) == [(None, ("Where?", ["sea", "barn"]), "barn", [])]


def test_a_broken_row_does_not_take_the_others(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b'{"premise": \n[1]\n{"premise": "caf\xe9"}\n' + json.dumps(DICTS[1]).encode())
    first, second, third, good = read(tmp_path / "a.jsonl")
    assert "not valid JSON" in first and "not a JSON object" in second and "--encoding" in third and good == CLEAN[1]
    (tmp_path / "a.csv").write_text(delimited([HEADER, [*TABLE[0], "extra"], TABLE[1]]), encoding="utf-8")
    first, good = read(tmp_path / "a.csv")
    assert "more cells" in first and good == CLEAN[1]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", b""), ("a.xlsx", b"junk"), ("a.csv.gz", b"junk"), ("a.parquet", b"junk"), ("a.doc", b"x")],
)
def test_an_unreadable_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=name):
        read(tmp_path / name)


def test_esnli_loads_the_official_files(tmp_path, monkeypatch):
    header = ["pairID", "gold_label", "Sentence1", "Sentence2", "Explanation_1", "Sentence1_marked_1"]
    files = {
        f"/esnli_{part}.csv": delimited([header, [part, "neutral", "A dog.", "NA", "Why.", "A *dog*."]]).encode()
        for part in ("train_1", "train_2", "dev", "test")
    }
    monkeypatch.setattr("datasets.config.DOWNLOADED_DATASETS_PATH", tmp_path)
    with serve_files(files) as address:
        monkeypatch.setenv("MEMT5_ESNLI_URL", address)
        assert read("esnli") == [(part, ("A dog.", "NA"), "neutral", ["Why."]) for part in ("train_1", "train_2")]
        assert [read(name, "test")[0][0] for name in ("esnli", "esnli:validation")] == ["test", "dev"]


def test_a_hub_id_goes_to_datasets_with_its_config_and_split(monkeypatch):
    calls = []
    monkeypatch.setattr(
        "datasets.load_dataset", lambda *args, split: calls.append((*args, split)) or Dataset.from_list(DICTS)
    )
    assert read("owner/name") == read("owner/name:dev") == read("owner/name:v2:dev") == CLEAN
    assert calls == [("owner/name", "train"), ("owner/name", "dev"), ("owner/name", "v2", "dev")]
