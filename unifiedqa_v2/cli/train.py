"""`uqa train`."""

from typing import TYPE_CHECKING

from unifiedqa_v2.cli.run_flags import taking_run_flags

if TYPE_CHECKING:
    from unifiedqa_v2.training.config import TrainConfig


@taking_run_flags
def train(config: TrainConfig) -> None:
    """Fine-tune on your own files, or run a gin recipe. The same command again resumes.

    Example: uqa train my.csv --model v2-small --out runs/mine

    Example: uqa train --gin_file=models/base.gin --gin_file=recipes/unifiedqa_v2.gin --out runs/v2
    """
    from unifiedqa_v2.training import loop
    from unifiedqa_v2.training.t5_job import T5Job

    loop.train(lambda: T5Job(config), config.schedule)
