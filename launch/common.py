"""What the launchers share: their flags, the meaning of exit codes, and running or printing."""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

HERE = Path(__file__).resolve().parent

MISTAKE = 2
STOPPED = 128 + signal.SIGINT
PREEMPTED = 128 + signal.SIGTERM
# After any other exit code, the same command is worth running again.
FINAL = (0, MISTAKE, STOPPED)

# Restarting a large job costs more than waiting for its storage.
CLUSTER_ENV = {"UQA_RETRY_SECONDS": "600"}


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    parser.add_argument(
        "--env",
        action="append",
        default=[],
        type=_variable,
        metavar="NAME=VALUE",
        help="set in every process; repeatable",
    )
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """The launcher's own flags, and as `command` all that follows the first `--`, untouched."""
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:end])
    options.command, options.env = words[end + 1 :], dict(options.env)
    if bool(options.command) != (getattr(options, "action", "run") == "run"):
        parser.error("only `run` takes a command" if options.command else "give a command after --")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def not_negative(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("must be at least 0")
    return int(text)


def resource_name(text: str) -> str:
    # Google and Kubernetes add suffixes, and the whole must fit a DNS label.
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError("must be up to 40 lower-case letters, digits and hyphens")
    return text


def _variable(text: str) -> tuple[str, str]:
    if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", text):
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    name, _, value = text.partition("=")
    return name, value


def joining(
    command: Sequence[str], coordinator: str = "auto", count: int = 0, index: int = 0
) -> tuple[list[str], dict[str, str]]:
    """The command and variables with which one process joins the others."""
    if _starts_t5x(command, "train"):
        # Despite its name, this flag only calls jax.distributed.initialize, on any platform.
        flags = ["--multiprocess_gpu"]
        if coordinator != "auto":
            flags += [f"--coordinator_address={coordinator}"]
            flags += [f"--process_count={count}", f"--process_index={index}"]
        # JAX would otherwise swallow SIGTERM, on which t5x does not act.
        return [*command, *flags], {"JAX_ENABLE_PREEMPTION_SERVICE": "false"}
    env = {"UQA_COORDINATOR": coordinator}
    if coordinator != "auto":
        env |= {"UQA_PROCESS_COUNT": str(count), "UQA_PROCESS_INDEX": str(index)}
    return list(command), env


def requiring(platform: str, chosen: Mapping[str, str]) -> dict[str, str]:
    """The variables with which JAX fails without the accelerator, unless --env has `chosen`."""
    if "JAX_PLATFORMS" in chosen:
        return {}
    # Callbacks need the CPU beside it. On a host that shows no GPU, JAX passes over "cuda" in this
    # list without a word, so the second variable insists on it.
    return {"JAX_PLATFORMS": f"{platform},cpu", "JAX_PLATFORM_NAME": platform}


def unless_exported(defaults: Mapping[str, str]) -> dict[str, str]:
    """Where processes inherit the user's environment, what it sets comes before our defaults."""
    return {name: os.environ.get(name) or value for name, value in defaults.items()}


def check_can_join(command: Sequence[str], processes: int) -> None:
    """Off TPU, processes that never join would each do the whole job, into the same files."""
    if processes > 1 and _starts_t5x(command, "eval|infer"):
        fail("t5x.eval and t5x.infer cannot span processes on GPUs or CPUs: start one process")


def _starts_t5x(command: Sequence[str], modules: str) -> bool:
    return any(re.fullmatch(rf"t5x\.({modules})|(.*/)?t5x/({modules})\.py", w) for w in command)


def with_env(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    return ["env", *(f"{name}={value}" for name, value in env.items()), *command]


def execute(
    command: Sequence[str], dry_run: bool, *, stdin: str | None = None, capture: bool = False
) -> subprocess.CompletedProcess[str]:
    """Runs a command, or prints it in a form that a shell would run the same way."""
    if dry_run:
        end = "END"
        while end in (stdin or ""):
            end += "_"
        print(shlex.join(command) + (f" <<'{end}'\n{stdin}{end}" if stdin else ""))
        return subprocess.CompletedProcess(command, 0, "")
    try:
        stdout = subprocess.PIPE if capture else None
        return subprocess.run(command, input=stdin, stdout=stdout, text=True)
    except FileNotFoundError:
        fail(f"{command[0]} is not on PATH")
    except KeyboardInterrupt:
        sys.exit(STOPPED)


def say(message: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {message}", file=sys.stderr, flush=True)


def fail(message: str) -> NoReturn:
    say(message)
    sys.exit(MISTAKE)
