"""`uqa check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from unifiedqa_v2.cli.run_flags import taking_run_flags

if TYPE_CHECKING:
    from unifiedqa_v2.training.config import TrainConfig


@taking_run_flags
def check(
    config: TrainConfig,
    as_json: Annotated[bool, typer.Option("--json", help="A JSON line for each check.")] = False,
) -> None:
    """Try out a run on this machine, in minutes. Takes the flags of `uqa train`.

    It checks the devices, the storage, the data and the arithmetic, and times a step and a
    checkpoint. What is in the run folder stays as it is.

    Example: uqa check --gin_file=models/11b.gin --gin_file=recipes/unifiedqa_v2.gin --out runs/v2
    """
    from unifiedqa_v2.training.checks import sequence

    sequence.check(config, as_json=as_json)
