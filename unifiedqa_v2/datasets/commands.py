"""Commands for a user to paste when some tasks are not prepared."""

import shlex
import sys
from collections.abc import Sequence

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets import cards

_PROGRAMS = ("uqa", "unifiedqa_v2/__main__.py")
_TAKE_WITHOUT = ("train", "evaluate", "show")


def to_prepare(tasks: Sequence[str], data_dir: str | None) -> str:
    """One command or more, each in backticks."""
    makers = {name: card.built_by for name, card in cards.catalogue().items() if card.built_by}
    plain = shlex.join(["uqa", "prepare", *(task for task in tasks if task not in makers)])
    flag = f" {shlex.join(_data_dir(data_dir))}" if data_dir else ""
    needed = sorted({makers.get(task, plain) for task in tasks})
    return " and ".join(f"`{command}{flag}`" for command in needed)


def to_train(mixture: str, lacking: Sequence[str], data_dir: str | None) -> str:
    """By the mixture's own recipe, if it has one."""
    recipe = f"recipes/{mixture}.gin"
    if (locations.GIN_DIR / recipe).is_file():
        what = ["--gin_file=models/base.gin", f"--gin_file={recipe}"]
    else:
        what = [mixture, "--model", "v2-small"]
    flags = ["--out", f"runs/{mixture}", *_data_dir(data_dir), *_without(lacking)]
    return shlex.join(["uqa", "train", *what, *flags])


def to_evaluate(mixture: str, lacking: Sequence[str], data_dir: str | None) -> str:
    flags = ["--out", f"scores/{mixture}", *_data_dir(data_dir), *_without(lacking)]
    return shlex.join(["uqa", "evaluate", mixture, "--model", "v2-small", *flags])


def again_without(left_out: Sequence[str], lacking: Sequence[str]) -> str:
    """The running command with more tasks left out. Under another program, only their names."""
    program, *arguments = sys.argv
    if not (program.endswith(_PROGRAMS) and arguments and arguments[0] in _TAKE_WITHOUT):
        return " ".join(lacking)
    # The flag replaces the tasks that a gin setting leaves out, so those are repeated.
    flagged = any(argument.partition("=")[0] == "--without" for argument in arguments)
    flags = _without(lacking if flagged else [*left_out, *lacking])
    return shlex.join(["uqa", *arguments, *flags])


def _without(tasks: Sequence[str]) -> list[str]:
    return [f"--without={task}" for task in tasks]


def _data_dir(chosen: str | None) -> list[str]:
    return ["--data-dir", chosen] if chosen else []
