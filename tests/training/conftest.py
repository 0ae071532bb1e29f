import pytest

from tests import support

STEPS = 12


@pytest.fixture(scope="session")
def toy_file(tmp_path_factory):
    return support.write_questions(tmp_path_factory.mktemp("questions") / "toy.jsonl", 300)


@pytest.fixture(scope="session")
def train_command(toy_gin, toy_file):
    """The arguments of a short run that logs every step, with dropout on."""

    def command(out, *more, steps=STEPS, file=toy_file, evaluate=False):
        flags = ["--steps", steps, "--log-every", 1, "--eval-every", 6 if evaluate else 0]
        # The recipe's rate. The toy's own is 10 times that, at which rounding errors soon grow.
        flags.append("--gin.LEARNING_RATE=0.001")
        return ["train", file, "--gin_file", toy_gin, "--out", out, *flags, *more]

    return command


@pytest.fixture(scope="session")
def unbroken(train_command, made_once):
    """The lines of metrics of a long run on one device that nothing disturbed."""
    out = made_once("unbroken", lambda out: support.uqa(*train_command(out, steps=400)))
    return support.read_lines(out / "metrics.jsonl")
