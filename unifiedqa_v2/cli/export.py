"""`uqa export`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.errors import UserError


class ExportFormat(enum.StrEnum):
    HF = "hf"
    T5X = "t5x"
    PEFT = "peft"


def export(
    model: options.Model,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty local folder.")],
    format: Annotated[
        ExportFormat, typer.Option(help="peft writes an adapter alone. The others merge it.")
    ] = ExportFormat.HF,
) -> None:
    """Write a model's weights for other tools.

    Example: uqa export --model runs/mine --format hf --out mine-hf
    """
    from unifiedqa_v2.evaluation.model_card import model_card
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.model.formats.huggingface.adapters import write_adapter
    from unifiedqa_v2.model.formats.huggingface.writing import write_huggingface
    from unifiedqa_v2.model.formats.t5x import write_t5x
    from unifiedqa_v2.model.loading import open_model
    from unifiedqa_v2.storage import outputs
    from unifiedqa_v2.storage.files import drafting, is_remote
    from unifiedqa_v2.storage.run_folder import RunFolder

    folder = user_path(out)
    if is_remote(folder):
        raise UserError(f"{out}: export to a local folder, and then copy it")
    outputs.check_folder(folder)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UserError(f"{out} already exists, and is not an empty folder")
    stored = open_model(model or "")
    write = {"hf": write_huggingface, "t5x": write_t5x, "peft": write_adapter}[format]
    with drafting(folder.resolve()) as draft:
        draft.mkdir(parents=True)
        write(stored, Path(draft))
        card = model_card(stored, RunFolder.containing(user_path(model or "")), format)
        (draft / "README.md").write_text(card, encoding="utf-8")
