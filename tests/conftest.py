import json
import os

import pytest
import tiny
import torch
from hypothesis import HealthCheck, settings

import memt5
from memt5.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class RootIsNotAPackage:
    """The clone's root has an `__init__.py`, which pytest would import under the folder's name."""

    def pytest_collect_directory(self, path, parent):
        return pytest.Dir.from_parent(parent, path=path) if path == parent.config.rootpath else None


def pytest_configure(config):
    config.pluginmanager.register(RootIsNotAPackage())
    if "PYTEST_XDIST_WORKER" in os.environ:
        # Threads that spin for each other's cores would slow both processes several times over.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """A folder with a tiny random T5, cross-encoder, embedder and MemT5 checkpoint."""
    return tiny.save_parts(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def checkpoint(parts):
    return parts / "memt5"


@pytest.fixture(scope="session")
def explain(checkpoint):
    return memt5.pipeline(checkpoint)


@pytest.fixture
def model(checkpoint):
    return memt5.MemT5ForConditionalGeneration.from_pretrained(checkpoint)


@pytest.fixture(scope="session")
def starter():
    return memt5.pipeline()


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def jsonl(tmp_path):
    def write(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def quick(parts):
    """Options for a run of a second or two."""
    tiny_parts = {"base": parts / "memt5", "embedder": str(parts / "embedder")}
    return {
        **tiny_parts,
        "max_steps": 4,
        "per_device_train_batch_size": 8,
        "lora_rank": 2,
        "bf16": False,
        "use_cpu": True,
    }


@pytest.fixture(scope="session")
def lora_run(quick, tmp_path_factory):
    card = {"data_credit": "Made up, CC0", "license": "mit"}
    return memt5.finetune(tiny.nli_rows(), tmp_path_factory.mktemp("lora"), **quick, **card, eval_steps=1)
