import configparser
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import PAIR, close, nli_rows

from memt5.epr.facts import deciding_fact

ROOT = Path(__file__).parents[1]


def test_a_pair_is_readable_by_default_and_json_on_request(cli, checkpoint, explain):
    record = explain(PAIR)
    status, out, _ = cli("explain", "--model", checkpoint, *PAIR.values())
    assert status == 0 and out.startswith(record["label"]) and record["explanation"] in out
    assert [line.split()[0] for line in out.splitlines() if "<- decides" in line] == [str(deciding_fact(record))]
    assert json.loads(cli("explain", "--model", checkpoint, *PAIR.values(), "--json")[1]) == record


def test_bad_rows_get_their_own_errors_and_the_others_are_written(cli, checkpoint, explain, jsonl, tmp_path):
    changes = [{"hypothesis": " "}, {"premise": "dog " * 10**6}, {"premise": None}, {"premise": 5}, {}]
    file = jsonl([*(PAIR | {"ID": index} | change for index, change in enumerate(changes)), "not an object"])
    status, out, err = cli("explain", "--model", checkpoint, "--input", file, "--output", tmp_path / "out.jsonl")
    assert (status, out) == (1, "") and "5 of the rows" in err
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == [
        {"error": "the hypothesis is blank", "row": 1, "id": 0},
        {"error": "the premise has 4,000,000 characters; the limit is 10,000", "row": 2, "id": 1},
        {"error": "the premise is blank", "row": 3, "id": 2},
        {"error": "the premise must be text, found int 5", "row": 4, "id": 3},
        close(explain(PAIR | {"id": 4})),
        {"error": "the line is not a JSON object; found 'not an object'", "row": 6},
    ]


def test_rows_before_a_break_in_the_file_are_still_written(cli, checkpoint, tmp_path):
    (tmp_path / "rows.csv").write_text("premise,hypothesis\n" + "A dog.,A cat.\n" * 120 + '"A dog.,A cat.\n')
    status, out, err = cli("explain", "--model", checkpoint, "--input", tmp_path / "rows.csv")
    assert (status, len(out.splitlines())) == (1, 120) and "line 122" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain"], "give either a pair"),
        (["explain", "A dog."], "takes premise and hypothesis"),
        (["explain", "A dog.", " "], "hypothesis is blank"),
        (["explain", "--input", "rows.jsonl", "--output", "./rows.jsonl"], "different files"),
        (["explain", "--input", "absent.csv", "--output", "rows.jsonl"], "no such file"),
        (["export", "."], "not empty"),
    ],
)
def test_mistakes_get_one_line_and_lose_nothing(cli, checkpoint, jsonl, monkeypatch, arguments, message):
    file = jsonl([PAIR])
    monkeypatch.chdir(file.parent)
    status, out, err = cli(*arguments, "--model", checkpoint)
    assert (status, out) == (1, "") and message in err.splitlines()[-1]
    assert json.loads(file.read_text()) == PAIR


def test_evaluate_prints_each_score_with_its_settings(cli, checkpoint, jsonl):
    file = jsonl([row | {"explanation_2": "Two.", "explanation_3": "Three."} for row in nli_rows()[:6]])
    report = json.loads(cli("evaluate", "--model", checkpoint, "--data", file, "--json")[1])
    assert list(report["metrics"]) == [
        "accuracy", "f1_entailment", "f1_neutral", "f1_contradiction", "calibration_error",
        "bleu_2", "bleu_3", "sacrebleu_2", "sacrebleu_3",
    ]  # fmt: skip
    text = cli("evaluate", "--model", checkpoint, "--data", file)[1]
    assert all(f"{metric['score']:.2f}  {metric['settings']}" in text for metric in report["metrics"].values())


@pytest.mark.parametrize("command", [["-m", "memt5.cli"], ["-S", ROOT / "train.py"], ["-S", ROOT / "hub_upload.py"]])
def test_help_needs_no_torch_and_the_scripts_no_installation(command, tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command, "--help"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.startswith("usage: memt5") and "torch" not in done.stderr


def test_every_subpackage_is_installed_and_no_name_shadows_a_library():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {file.parent.name for file in ROOT.glob("*/__init__.py")}
    assert set(setup["options"]["packages"].split()) == {"memt5", *(f"memt5.{name}" for name in folders)}
    libraries = {*sys.stdlib_module_names, *importlib.metadata.packages_distributions()}
    assert not (folders | {file.stem for file in ROOT.glob("[a-z]*.py")}) & libraries
