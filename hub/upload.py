"""Sends a checkpoint to the Hugging Face Hub."""

import os
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import validate_repo_id
from safetensors import SafetensorError

from ..auto import pipeline
from .card import CARD_FILE, EXAMPLE, LOCAL_MODEL, card_text
from .code import flat_code
from .provenance import RUN_FILE, read_run

# Only what is named here leaves the machine: no optimizer state, logs or data.
_PARTS = (
    "config.json", "generation_config.json", "processor_config.json", "model.safetensors", "model-*-of-*.safetensors",
    "model.safetensors.index.json", "tokenizer.json", "tokenizer_config.json", "*_tokenizer/tokenizer.json",
    "*_tokenizer/tokenizer_config.json", RUN_FILE,
)  # fmt: skip


def files_to_upload(folder: str | os.PathLike[str], repo_id: str) -> dict[str, Path | bytes]:
    """Check that the folder loads and explains a pair, and return the repository's files by name."""
    validate_repo_id(repo_id)
    folder = Path(folder)
    if not (folder / "config.json").exists():
        raise FileNotFoundError(f"{folder} is not a checkpoint folder; `memt5 train` and `memt5 export` make those")
    try:
        code = flat_code(folder / "modeling_memt5.py")
        explain = pipeline(folder)
        explain({role: EXAMPLE[role] for role in explain.processor.inputs})
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise ValueError(f"{folder} does not load, so nothing was sent: {error}") from error
    files = {file.relative_to(folder).as_posix(): file for part in (*_PARTS, *code) for file in folder.glob(part)}
    own_card = folder / CARD_FILE
    card = own_card.read_text(encoding="utf-8") if own_card.exists() else card_text(folder, read_run(str(folder)))
    return {**files, CARD_FILE: card.replace(LOCAL_MODEL, f'model="{repo_id}"').encode()}


def upload(folder: str | os.PathLike[str], repo_id: str, private: bool = True, token: str | None = None) -> str:
    """Push weights, memory banks, tokenizers, code and card in one commit. Returns the repository's address."""
    token = token or get_token()
    if not token:
        raise PermissionError("no Hugging Face token: run `hf auth login`, or set HF_TOKEN to a token that can write")
    files, api = files_to_upload(folder, repo_id), HfApi(token=token)
    try:
        address = api.create_repo(repo_id, private=private, exist_ok=True)
        is_public = not api.model_info(address.repo_id).private
        if not (private and is_public):
            additions = [CommitOperationAdd(name, content) for name, content in files.items()]
            api.create_commit(address.repo_id, additions, commit_message="Upload MemT5 checkpoint")
    except HfHubHTTPError as error:
        status = error.response.status_code
        advice = "check that your token can write to that name" if status in (401, 403, 404) else "try again later"
        reason = error.server_message or "no reason given"
        raise OSError(f"the Hub refused {repo_id} (HTTP {status}: {reason}); {advice}") from error
    except Exception as error:  # The transport's errors differ between releases of huggingface_hub.
        raise OSError(f"the upload to {api.endpoint} failed ({error}); check the connection and try again") from error
    if private and is_public:
        raise PermissionError(
            f"{repo_id} exists and is public, so nothing was sent; pass --public, or use another name"
        )
    return str(address)
