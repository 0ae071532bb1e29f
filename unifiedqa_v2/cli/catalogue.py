"""`uqa tasks` and `uqa prepare`."""

import sys
from typing import Annotated

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.errors import Outage, UserError


def tasks(
    name: Annotated[
        str | None, typer.Argument(help="A mixture to list, or a task to describe in full.")
    ] = None,
    data_dir: options.DataDir = None,
) -> None:
    """List the tasks and mixtures, with the number of questions prepared for each split.

    Example: uqa tasks unifiedqa_v2
    """
    from unifiedqa_v2 import locations
    from unifiedqa_v2.datasets import listing

    print(listing.describe(name, locations.data_dir(data_dir)))


def prepare(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Tasks, mixtures or datasets. Default: the name of the --from folder."),
    ] = None,
    source_dir: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="DIR",
            help="Use files on disk, with no download: a dataset's folder, or a folder of them.",
        ),
    ] = None,
    data_dir: options.DataDir = None,
) -> None:
    """Build tasks from their publishers' files, replacing what was prepared before.

    Example: uqa prepare arc_easy arc_hard --from ~/Downloads/ARC-V1-Feb2018-2
    """
    from unifiedqa_v2 import locations
    from unifiedqa_v2.datasets import listing, preparation

    source = locations.user_path(source_dir) if source_dir else None
    names = names or ([source.resolve().name] if source else [])
    if not names:
        raise UserError("name a task or mixture to prepare; `uqa tasks` lists them")
    selected, target = preparation.select(names), locations.data_dir(data_dir)
    failed, may_pass = [], False
    for outcome in preparation.prepare_all(selected, target, source):
        if outcome.error:
            failed.append(f"{outcome.name}: {outcome.error}")
            may_pass |= outcome.may_pass
        else:
            print(listing.summarise(outcome, target), file=sys.stderr)
    failure = Outage if may_pass else UserError
    if len(failed) == len(selected) == 1:
        raise failure(failed[0])
    if failed:
        print("", "Not prepared:", *failed, sep="\n", file=sys.stderr)
        for advice in listing.ways_to_go_on(names, data_dir):
            print("", advice, sep="\n", file=sys.stderr)
        raise failure(f"{len(failed)} of {len(selected)} tasks could not be prepared")
