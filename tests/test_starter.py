import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from tiny import close, fuzzy_scores, nli_rows

import memt5
from memt5.epr.facts import SIDES
from memt5.starter.build import build_starter
from memt5.starter.cache import MANIFEST, PACKAGE

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("hypothesis", "label", "word"),
    [
        ("An animal is outside.", "entailment", "animal"),
        ("A dog is chasing a ball.", "neutral", "ball"),
        ("A dog is sleeping in a park.", "contradiction", "sleep"),
    ],
)
def test_the_starter_labels_and_explains(starter, hypothesis, label, word):
    record = starter({"premise": "A dog is running in a park.", "hypothesis": hypothesis})
    assert record["label"] == label and word in record["explanation"] and not record["warnings"]
    logic = fuzzy_scores(record["facts"])
    assert sorted(logic, key=logic.get) == sorted(logic, key=record["scores"].get)


@pytest.mark.parametrize("word", ["piñata", "Łódź", "東京", "{box}"])
def test_the_starter_spells_as_the_input_did(starter, word):
    assert word in starter({"premise": f"A girl draws a {word}.", "hypothesis": "A girl draws a horse."})["explanation"]


def test_rows_that_end_at_different_steps_get_the_stock_loops_text(starter):
    rows = nli_rows()[:6]
    inputs = starter.processor(*([row[side] for row in rows] for side in SIDES), return_tensors="pt")
    expected = starter.processor.batch_decode(starter.model.generate(**inputs.to(starter.device)))
    assert [record["explanation"] for record in memt5.pipeline(starter.model, precision="float32")(rows)] == expected
    assert len({len(text.split()) for text in expected}) > 1


def test_a_pair_of_300_words_is_within_the_limit(starter):
    premise = (
        "Unfortunately, the town's overworked archivists catalogued twenty-three mislabelled manuscripts today. " * 30
    )
    assert starter({"premise": premise, "hypothesis": "Nobody catalogued anything."})["facts"]


def test_other_base_weights_are_refused(tmp_path):
    manifest = json.loads((PACKAGE / MANIFEST).read_text())
    manifest["base_models"]["generator"]["sha256"] = "0" * 64
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(OSError, match="was trained on google-t5/t5-small with SHA-256 000"):
        build_starter(tmp_path, tmp_path / "built")
    assert not (tmp_path / "built").exists()


def test_the_packaged_weights_are_small():
    sizes = [file.stat().st_size for file in PACKAGE.glob("*.safetensors")]
    assert sum(sizes) <= 30e6 and max(sizes) < 16 * 2**20


def test_the_readme_shows_real_output(cli):
    command, output = re.search(r"memt5 (explain .*?)\n```\s+```text\n(.*?)```", README, re.DOTALL).groups()

    def parts(text):
        return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d\.\d\d)", text))]

    # The last digit of a score in int8 can depend on the CPU.
    assert parts(cli(*shlex.split(command))[1]) == close(parts(output), 0.03)


def run_snippets(page):
    scope = {}
    for snippet in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(snippet, scope)
    return scope


def test_the_python_in_the_readme_the_docs_and_the_starters_card_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("export", "starter")[0] == 0
    for page in ("README.md", "docs/usage.md", "docs/hub.md"):
        assert run_snippets(ROOT / page)["record"]["label"] == "contradiction"
    assert run_snippets(ROOT / "docs/audit.md")["report"]["rows"] == 1
    monkeypatch.chdir("starter")
    assert run_snippets(Path("README.md"))["record"]["label"] == "contradiction"
    assert all(fact in Path("README.md").read_text(encoding="utf-8") for fact in ("Camburu", "phrase", "google-t5"))
    shutil.rmtree(tmp_path)  # Two gigabytes of checkpoints.
