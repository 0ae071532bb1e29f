#!/usr/bin/env python3
"""Submits a command to Slurm, one process for each GPU, and requeues it until it has finished.

Example: launch/slurm.py --nodes 8 --sbatch=--partition=h100 -- uqa train --gin_file=...
"""

import argparse
import shlex
import sys

import common
import restarts


def main() -> int:
    parser = common.make_parser(__doc__)
    parser.add_argument("--name", default="uqa", help="of the job and its log (default: uqa)")
    parser.add_argument("--nodes", type=common.positive, default=1, help="default: 1")
    parser.add_argument("--gpus-per-node", type=common.positive, default=8, help="default: 8")
    parser.add_argument("--cpus-per-gpu", type=common.positive, default=8, help="default: 8")
    parser.add_argument("--time", default="24:00:00", help="of one allocation (default: 24:00:00)")
    parser.add_argument(
        "--save-seconds",
        type=common.positive,
        default=300,
        help="how long before the time limit to save (default: 300)",
    )
    restarts.add_flags(parser)
    parser.add_argument("--max-requeues", type=int, default=100, help="default: 100")
    parser.add_argument(
        "--sbatch", action="append", default=[], metavar="FLAG", help="for sbatch; repeatable"
    )
    options = common.parse(parser)
    common.check_can_join(options.command, options.nodes * options.gpus_per_node)
    return common.execute(_sbatch(options), options.dry_run, stdin=_script(options)).returncode


def _sbatch(options: argparse.Namespace) -> list[str]:
    return [
        "sbatch",
        f"--job-name={options.name}",
        f"--nodes={options.nodes}",
        # JAX takes the GPU numbered SLURM_LOCALID, so every task must see all of its node's.
        # --gpus-per-task would hide the others.
        f"--ntasks-per-node={options.gpus_per_node}",
        f"--gpus-per-node={options.gpus_per_node}",
        f"--cpus-per-task={options.cpus_per_gpu}",
        f"--time={options.time}",
        f"--signal=TERM@{options.save_seconds}",
        "--requeue",
        "--output=%x-%j.log",
        "--open-mode=append",
        *options.sbatch,
    ]


def _script(options: argparse.Namespace) -> str:
    command, env = common.joining(options.command)
    env |= common.unless_exported(common.CLUSTER_ENV) | common.requiring("cuda", options.env)
    body = (common.HERE / "slurm_job.sh").read_text()
    return f"""#!/bin/bash
command=({shlex.join(common.with_env(command, env | options.env))})
max_requeues={options.max_requeues}
{restarts.shell_variables(options)}
{body}"""


if __name__ == "__main__":
    sys.exit(main())
