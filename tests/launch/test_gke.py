import json
import re
import shlex
import time

import pytest

RUN = "gke.py run v2 --image registry/uqa:1 --accelerator v5p"


@pytest.fixture
def submit(shell):
    shell.fake("kubectl", "print(sys.stdin.read())")
    return lambda flags, *words: json.loads(shell.launch(f"{RUN} {flags}", *words).stdout)


def job_of(jobset):
    return jobset["spec"]["replicatedJobs"][0]["template"]["spec"]


def as_shell(jobset, restarts=0):
    """What a pod runs, after Kubernetes has expanded its variables."""

    def expanded(text):
        return re.sub(r"\$\$|\$\(\w+\)", lambda match: "$" if match[0] == "$$" else "value", text)

    [container] = job_of(jobset)["template"]["spec"]["containers"]
    env = [f"{each['name']}={each.get('value', restarts)}" for each in container["env"]]
    return shlex.join(["exec", "env", *map(expanded, env + container["args"])])


def test_one_pod_for_each_host_of_each_slice(submit):
    jobset = submit("--topology 2x4x4 --slices 3 --spot -- uqa")
    job = job_of(jobset)
    assert jobset["spec"]["replicatedJobs"][0]["replicas"] == 3
    assert (job["parallelism"], job["completions"]) == (8, 8)
    assert job["template"]["spec"]["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5p-slice",
        "cloud.google.com/gke-tpu-topology": "2x4x4",
        "cloud.google.com/gke-spot": "true",
    }


def test_the_command_survives_the_expansion_of_variables(submit, shell):
    names = ["UQA_COORDINATOR", "JAX_PLATFORMS", "UQA_RETRY_SECONDS", "A"]
    shell.fake("uqa", f"print(*map(os.environ.get, {names}))")
    jobset = submit("--topology 2x2x1 --env A=$(B) -- uqa", *shell.awkward)
    assert shell.bash(as_shell(jobset)).stdout == "auto tpu,cpu 600 $(B)\n"
    assert shell.calls("uqa") == [["uqa", *shell.awkward]]


@pytest.mark.parametrize(
    ("flags", "restarts", "code", "exits_with", "pauses"),
    [
        ("", 0, 2, 2, []),
        ("", 0, 143, 143, []),
        ("", 0, 1, 1, ["10"]),
        ("", 3, 7, 7, ["80"]),
        ("", 100, 1, 1, ["600"]),
        ("--forget-seconds 0", 3, 1, 75, ["10"]),
        ("--forget-seconds 0 --max-restarts 0", 0, 1, 1, []),
    ],
)
def test_a_pod_pauses_after_a_crash(submit, shell, flags, restarts, code, exits_with, pauses):
    shell.fake("uqa", f"sys.exit({code})")
    shell.fake("sleep")
    shell.bash(as_shell(submit(f"--topology 2x2x1 {flags} -- uqa"), restarts), exits_with)
    assert [seconds for _, seconds in shell.calls("sleep")] == pauses


def test_an_evicted_pod_waits_for_the_command_to_save(submit, shell):
    save = "trap 'sleep 0.2; touch saved; exit 143' TERM; touch ready; while :; do sleep 0.05; done"
    pod = shell.start_bash(as_shell(submit("--topology 2x2x1 -- bash -c", save)))
    while pod.poll() is None and not (shell.folder / "ready").exists():
        time.sleep(0.02)
    pod.terminate()
    pod.wait(timeout=300)
    assert (shell.folder / "saved").exists()
    shell.finish(pod, 143)


@pytest.mark.parametrize("generation", ["v3", "tpu7x"])
def test_generations_out_of_reach_are_refused(shell, generation):
    refusal = shell.launch(f"{RUN} --accelerator {generation} --topology 2x2 -- uqa", expect=2)
    assert f"reaches v4, v5e, v5p, v6e, and not {generation}" in refusal.stderr
    assert not shell.calls()


@pytest.mark.parametrize(
    ("code", "evicted", "actions"),
    [
        (2, False, ["FailJobSet"]),
        (143, False, ["RestartJobSetAndIgnoreMaxRestarts"]),
        (75, False, ["RestartJobSetAndIgnoreMaxRestarts"]),
        (2, True, ["RestartJobSetAndIgnoreMaxRestarts"]),
        (1, False, []),
    ],
)
def test_what_follows_a_failed_pod(submit, code, evicted, actions):
    jobset = submit("--topology 2x2x1 -- uqa")
    messages = [
        f"Pod a/b failed with exit code {code} matching FailJob rule at index {index}"
        for index, rule in enumerate(job_of(jobset)["podFailurePolicy"]["rules"])
        if (code in rule["onExitCodes"]["values"] if "onExitCodes" in rule else evicted)
    ]
    assert actions == [
        rule["action"]
        for rule in jobset["spec"]["failurePolicy"]["rules"]
        if messages and re.search(rule["onJobFailureMessagePatterns"][0], messages[0])
    ]


def test_a_dry_run_prints_the_same_submission(submit, shell):
    flags = "--topology 2x2x2 --namespace qa"
    jobset = submit(f"{flags} -- uqa", *shell.awkward)
    printed = shell.launch(f"{RUN} {flags} --dry-run -- uqa", *shell.awkward).stdout
    assert json.loads(shell.bash(printed).stdout) == jobset
    assert shell.calls() == [["kubectl", "--namespace=qa", "create", "--filename=-"]] * 2


def test_logs_and_delete(shell):
    shell.launch("gke.py logs v2")
    shell.launch("gke.py delete v2")
    logs, delete = shell.calls()
    assert {"logs", "--follow", "--selector=jobset.sigs.k8s.io/jobset-name=v2"} < {*logs}
    assert delete == ["kubectl", "delete", "jobset", "v2"]


@pytest.mark.parametrize("topology", ["16", "1x1", "4x0"])
def test_impossible_topologies_are_refused(shell, topology):
    assert topology in shell.launch(f"{RUN} --topology {topology} -- uqa", expect=2).stderr
    assert not shell.calls()
