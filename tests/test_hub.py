import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from loopback import TOKEN, Repository, serve_hub
from tiny import PAIR, close

import memt5
from memt5.hub.code import flat_code


@pytest.fixture
def hub(monkeypatch):
    """The stand-in's repositories. While it runs, `memt5.upload` and child processes know no other Hub."""
    repositories = {}
    with serve_hub(repositories) as address:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        for name, value in {"HF_ENDPOINT": address, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"}.items():
            monkeypatch.setenv(name, value)
        yield repositories


@pytest.fixture
def exported(cli, checkpoint, tmp_path):
    assert cli("export", tmp_path / "exported", "--model", checkpoint)[0] == 0
    return tmp_path / "exported"


def as_remote_user(home, cwd, *arguments, **environment):
    command = [sys.executable, Path(__file__).with_name("remote_user.py"), *arguments]
    environment = os.environ | {"HF_HOME": str(home), **environment}
    done = subprocess.run(command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_upload_then_use_and_fine_tune_without_memt5(hub, cli, exported, model, explain, tmp_path):
    model.shared.weight.data.neg_()
    model.save_pretrained(tmp_path / "older")
    memt5.upload(tmp_path / "older", "user/model")
    older = hub["user/model"].at()[0]
    assert cli("upload", exported, "user/model")[0] == 0
    assert hub["user/model"].private and len(hub["user/model"].commits) == 3

    found, expected = as_remote_user(tmp_path / "home", tmp_path, "online", "user/model", older), explain(PAIR)
    assert [found["record"], *found["copies"]] == close([expected] * 3)
    assert found["generated"] == expected["explanation"] and found["html"] == expected._repr_html_()
    assert found["bf16"] == close(memt5.pipeline(exported, dtype="bfloat16")(PAIR))
    assert found["old_revision"] == close(memt5.pipeline(model)(PAIR)) != expected
    assert found["tuned"][0] == close(found["tuned"][1]) != expected
    assert found["card"]["facts"] and found["auto_model"] == "MemT5ForConditionalGeneration"


def test_copied_folders_work_offline_with_an_empty_cache(exported, explain, lora_run, tmp_path):
    [checkpoint, *_] = lora_run.glob("checkpoint-*")
    copies = [shutil.copytree(folder, tmp_path / "copies" / folder.name) for folder in (exported, checkpoint)]
    found = as_remote_user(tmp_path / "home", copies[0], "offline", *copies, HF_HUB_OFFLINE="1")
    assert found["records"] == close([explain(PAIR), memt5.pipeline(checkpoint)(PAIR)]) and found["card"]["facts"]


def test_the_installed_model_pushes_a_whole_repository(hub, checkpoint, tmp_path):
    # In a new process, because transformers keeps the endpoint that it first saw.
    script = f"""
import huggingface_hub.constants, memt5
assert huggingface_hub.constants.ENDPOINT.startswith("http://127.0.0.1:")
model = memt5.MemT5ForConditionalGeneration.from_pretrained({str(checkpoint)!r})
model.save_pretrained("saved", push_to_hub=True, repo_id="user/saved")
model.push_to_hub("user/pushed")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = {file.relative_to(checkpoint).as_posix() for file in checkpoint.rglob("*.*")}
    assert set(hub["user/saved"].at()[1]) == set(hub["user/pushed"].at()[1]) == expected | {"README.md"}


def test_dry_run_lists_the_model_and_nothing_of_the_training(hub, cli, lora_run, tmp_path):
    folder = shutil.copytree(lora_run, tmp_path / "run")
    for private in ("rows.json", "notes.py", "optimizer.pt"):
        (folder / private).write_text("private")
    status, out, _ = cli("upload", folder, "user/model", "--dry-run")
    code = set(flat_code(Path(memt5.__file__).with_name("modeling_memt5.py")))
    assert status == 0 and not hub
    assert set(out.split()) - code == {
        "README.md", "config.json", "generation_config.json", "model.safetensors", "processor_config.json", "run.json",
        "tokenizer.json", "tokenizer_config.json", "epr_tokenizer/tokenizer.json",
        "epr_tokenizer/tokenizer_config.json",
    }  # fmt: skip
    assert code <= set(out.split())


@pytest.mark.parametrize(
    ("repo_id", "token", "message"),
    [
        ("user/model", None, "no Hugging Face token"),
        ("user/model", "hf_wrong", "HTTP 401"),
        ("locked/model", TOKEN, "refused locked/model"),
        ("flaky/model", TOKEN, "check the connection"),
        ("user/open", TOKEN, "is public"),
    ],
)
def test_a_failed_upload_says_why(hub, cli, checkpoint, monkeypatch, repo_id, token, message):
    hub["user/open"] = Repository(private=False)
    monkeypatch.setattr("memt5.hub.upload.get_token", lambda: token)
    status, _, err = cli("upload", checkpoint, repo_id)
    assert status == 1 and message in err
    assert all(len(repository.commits) == 1 for repository in hub.values())


@pytest.mark.parametrize("damaged", ["model.safetensors", "epr_logic.py", "processor_config.json"])
def test_a_damaged_folder_is_not_sent(hub, cli, exported, damaged):
    if damaged == "model.safetensors":
        (exported / damaged).write_bytes(b"cut short")
    else:
        (exported / damaged).unlink()
    status, _, err = cli("upload", exported, "user/model")
    assert status == 1 and "does not load" in err and not hub


def test_shipped_code_needs_only_torch_transformers_and_their_requirements(checkpoint):
    nodes = [node for file in checkpoint.glob("*.py") for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {
        "torch",
        "transformers",
        "numpy",
        "huggingface_hub",
    }


def test_card_holds_the_runs_facts(lora_run):
    card, run = ModelCard.load(lora_run / "README.md"), json.loads((lora_run / "run.json").read_text())
    accuracy = run["results"][0]["metrics"]["accuracy"]["score"]
    assert (card.data.license, card.data.library_name) == ("mit", "transformers")
    assert card.data.eval_results[0].metric_value == round(accuracy, 2)
    for fact in (
        f"| accuracy | {accuracy:.2f} |",
        "108 rows",
        "Made up, CC0",
        "... is not necessarily ...",
        "## Limits",
    ):
        assert fact in card.text


def test_markup_in_a_template_is_text_in_the_card(exported):
    card = (exported / "README.md").read_text(encoding="utf-8")
    assert r"| &lt;b&gt;or&lt;/b&gt; \| ... |" in card and "<b>" not in card
