"""Copies the model's code into a checkpoint."""

import re
from pathlib import Path

_RELATIVE_IMPORT = re.compile(r"^(\s*from )(\.+)([\w.]+)(?= import )", re.MULTILINE)


def copy_code(entry: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in flat_code(entry).items():
        (folder / name).write_text(source, encoding="utf-8")


def flat_code(entry: Path) -> dict[str, str]:
    """The text of `entry` and of every file that it imports, at any depth, by their names in a checkpoint.

    The remote-code loader of transformers cannot import from subfolders, so `epr/logic.py` becomes `epr_logic.py`.
    Only import lines change, and code that is flat already stays as it is.
    """
    root = entry.parent
    sources: dict[Path, str] = {}

    def flat_name(file: Path) -> str:
        return "_".join(file.relative_to(root).with_suffix("").parts)

    def visit(file: Path) -> None:
        def rewrite(match: re.Match[str]) -> str:
            imported = file.parents[len(match[2]) - 1].joinpath(*match[3].split(".")).with_suffix(".py")
            if imported not in sources:
                visit(imported)
            return f"{match[1]}.{flat_name(imported)}"

        sources[file] = ""
        sources[file] = _RELATIVE_IMPORT.sub(rewrite, file.read_text(encoding="utf-8"))

    visit(entry)
    return {f"{flat_name(file)}.py": source for file, source in sources.items()}
