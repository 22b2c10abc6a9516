import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import nli_rows

import memt5
from memt5.training.trainer import MemT5Trainer

TRAIN = Path(memt5.__file__).with_name("train.py")
KILLED_WHILE_SAVING = """
import json, os, signal, sys
import memt5
from memt5.training.trainer import MemT5Trainer

save = MemT5Trainer._save_rng_state
def save_or_die(self, folder):
    if self.state.global_step == 6:
        os.kill(os.getpid(), signal.SIGKILL)
    save(self, folder)
MemT5Trainer._save_rng_state = save_or_die
memt5.finetune(**json.loads(sys.argv[1]))
"""


@pytest.fixture
def options(quick, jsonl):
    """Three updates an epoch, so that a resumed run crosses epochs."""
    data = {"train": jsonl(nli_rows()[:24], "train.jsonl"), "validation": jsonl(nli_rows()[24:31], "validation.jsonl")}
    return json.loads(json.dumps(quick | data | {"max_steps": 8, "eval_steps": 2, "patience": 0}, default=str))


def assert_same_weights(run, reference, **tolerance):
    for file in ("model.safetensors", "checkpoint-8/model.safetensors"):
        torch.testing.assert_close(load_file(run / file), load_file(reference / file), **tolerance)


def test_a_run_killed_while_saving_resumes_to_the_same_weights(options, tmp_path, monkeypatch):
    options["dropout"] = 0.1
    killed = tmp_path / "killed"
    done = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_SAVING, json.dumps(options | {"output_dir": str(killed)})],
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == -signal.SIGKILL and (killed / "checkpoint-6").exists()
    reference = memt5.finetune(output_dir=tmp_path / "whole", **options)

    steps, step = [], MemT5Trainer.training_step
    monkeypatch.setattr(
        MemT5Trainer, "training_step", lambda self, *args: steps.append(self.state.global_step) or step(self, *args)
    )
    assert_same_weights(memt5.finetune(output_dir=killed, **options), reference, rtol=0, atol=0)
    assert steps == [4, 5, 6, 7]


@pytest.mark.parametrize("where", ["prepare.with_facts", "checkpoints.discard", "run.write_card"])
def test_full_fine_tuning_resumes_from_any_stage(options, tmp_path, monkeypatch, where):
    def interrupt(*_):
        raise KeyboardInterrupt

    options["lora_rank"] = 0
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"memt5.training.{where}", interrupt)
        memt5.finetune(output_dir=tmp_path / "stopped", **options)
    resumed, reference = (memt5.finetune(output_dir=tmp_path / name, **options) for name in ("stopped", "whole"))
    assert_same_weights(resumed, reference, rtol=0, atol=0)


def test_two_processes_match_one_with_the_same_total_batch(options, tmp_path):
    options |= {"logging_steps": 1, "per_device_eval_batch_size": 2}
    reference = memt5.finetune(output_dir=tmp_path / "one", **options)
    (tmp_path / "run.json").write_text(json.dumps(options | {"per_device_train_batch_size": 4}))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    command = [sys.executable, *launcher, TRAIN, "--config", "run.json", "--output-dir", "two"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Train: 24 rows kept") == 1 and done.stdout == "two\n"

    one, two = (json.loads((tmp_path / name / "run.json").read_text()) for name in ("one", "two"))

    def logged(run, key):
        return [entry[key] for entry in run["training"]["log"] if key in entry]

    assert len(logged(one, "loss")) == 8
    for key in ("loss", "eval_loss"):
        assert logged(two, key) == pytest.approx(logged(one, key), rel=1e-4)
    assert logged(two, "eval_examples") == [7] * 4 and two["results"][0]["rows"] == 7
    assert_same_weights(tmp_path / "two", reference, rtol=1e-2, atol=1e-3)
