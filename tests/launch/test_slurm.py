import pytest

SBATCH = """
open("job.sh", "w").write(sys.stdin.read())
"""
# Runs one task. If that fails, it reports what srun does when it has killed the others.
SRUN = """
import subprocess
sys.exit(subprocess.call(sys.argv[3:]) and 137)
"""


@pytest.fixture
def run_job(shell):
    """Submits a command whose attempts end with the given codes, and runs the batch script."""
    shell.fake("sbatch", SBATCH)
    shell.fake("srun", SRUN)
    shell.fake("sleep")
    shell.env |= {"SLURM_JOB_ID": "42", "SLURM_CPUS_PER_TASK": "8"}

    def run(codes, expect, flags="", code="pass"):
        attempt = "open(os.environ['CALLS']).read().count('[\"uqa\"') - 1"
        joined = "assert os.environ['UQA_COORDINATOR'] == 'auto'"
        shell.fake("uqa", f"{joined}\n{code}\nsys.exit({codes}[{attempt}])")
        shell.launch(f"slurm.py {flags} -- uqa", *shell.awkward)
        shell.bash("echo $$ > shell.pid; exec bash job.sh", expect)
        assert shell.calls("uqa") == [["uqa", *shell.awkward]] * len(codes)
        assert not list(shell.folder.glob(".slurm-*"))
        return shell.calls("scontrol")

    return run


def pauses(shell):
    return [int(seconds) for _, seconds in shell.calls("sleep")]


@pytest.mark.parametrize("codes", [[0], [2], [130], [1, 139, 0], [1, 2]])
def test_only_crashes_are_restarted(run_job, codes):
    assert run_job(codes, expect=codes[-1]) == []


def test_restarts_run_out(run_job):
    assert run_job([1, 1, 1], expect=1, flags="--max-restarts 2") == []


def test_the_pause_before_a_restart_doubles_up_to_a_limit(run_job, shell):
    run_job([1, 1, 1, 1, 0], expect=0, flags="--restart-seconds 100")
    assert pauses(shell) == [100, 200, 400, 600]


def test_crashes_far_apart_do_not_add_up(run_job, shell):
    run_job([1, 1, 1, 0], expect=0, flags="--max-restarts 1 --forget-seconds 0")
    assert pauses(shell) == [10, 10, 10]


def test_a_failed_srun_is_repeated_after_a_pause(run_job, shell):
    shell.fake("srun", "if open(os.environ['CALLS']).read().count('srun') < 3: sys.exit(1)" + SRUN)
    run_job([0], expect=0)
    assert pauses(shell) == [10]


def test_a_failed_requeue_is_repeated(run_job, shell):
    shell.fake("scontrol", "sys.exit(open(os.environ['CALLS']).read().count('scontrol') < 4)")
    assert len(run_job([143], expect=143)) == 4
    assert pauses(shell) == [1, 2, 4]


def test_a_crash_after_the_warning_of_the_time_limit_is_requeued(run_job):
    assert len(run_job([1], expect=1, code="os.kill(os.getppid(), 15)")) == 1


def test_a_warning_during_a_pause_is_not_lost(run_job, shell):
    shell.fake("sleep", "os.kill(os.getppid(), 15); os.kill(os.getpid(), 15)")
    assert len(run_job([1], expect=143)) == 1


@pytest.mark.parametrize(
    ("exported", "flags", "expected"),
    [
        ({}, "", "600 cuda,cpu cuda"),
        ({"UQA_RETRY_SECONDS": "5", "JAX_PLATFORMS": "cpu"}, "", "5 cuda,cpu cuda"),
        ({}, "--env UQA_RETRY_SECONDS=7 --env JAX_PLATFORMS=rocm", "7 rocm -"),
    ],
)
def test_patience_and_platform(run_job, shell, exported, flags, expected):
    shell.env |= exported
    names = ["UQA_RETRY_SECONDS", "JAX_PLATFORMS", "JAX_PLATFORM_NAME"]
    record = f"open('seen', 'w').write(' '.join(os.environ.get(name, '-') for name in {names}))"
    run_job([0], expect=0, flags=flags, code=record)
    assert (shell.folder / "seen").read_text() == expected


def test_a_run_that_saved_before_its_time_limit_is_requeued(run_job):
    assert run_job([143], expect=143) == [["scontrol", "requeue", "42"]]


def test_requeues_run_out(run_job, shell):
    shell.env["SLURM_RESTART_COUNT"] = "3"
    assert run_job([143], expect=143, flags="--max-requeues 3") == []


def test_a_cancelled_job_is_not_requeued(run_job, shell):
    shell.fake("srun", "os.kill(int(open('shell.pid').read()), 15)" + SRUN)
    assert run_job([143], expect=143) == []


def test_a_dry_run_prints_the_same_submission(shell):
    shell.fake("sbatch", SBATCH)
    flags = "slurm.py --nodes 3 --gpus-per-node 4 --sbatch=--partition=big"
    shell.launch(f"{flags} -- uqa", *shell.awkward)
    script = (shell.folder / "job.sh").read_text()
    shell.bash("rm job.sh\n" + shell.launch(f"{flags} --dry-run -- uqa", *shell.awkward).stdout)
    assert (shell.folder / "job.sh").read_text() == script
    real, printed = shell.calls()
    assert real == printed
    assert {"--nodes=3", "--ntasks-per-node=4", "--gpus-per-node=4", "--partition=big"} < {*real}
