import json
import re

import pytest

RUN = "gke.py run v2 --image registry/uqa:1 --accelerator v5p"


@pytest.fixture
def submit(shell):
    shell.fake("kubectl", "print(sys.stdin.read())")
    return lambda flags, *words: json.loads(shell.launch(f"{RUN} {flags}", *words).stdout)


def job_of(jobset):
    return jobset["spec"]["replicatedJobs"][0]["template"]["spec"]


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
    def expanded(text):
        return re.sub(r"\$\$|\$\(\w+\)", lambda match: "$" if match[0] == "$$" else "value", text)

    jobset = submit("--topology 2x2x1 --env A=$(B) -- uqa", *shell.awkward)
    [container] = job_of(jobset)["template"]["spec"]["containers"]
    assert [expanded(word) for word in container["args"]] == ["uqa", *shell.awkward]
    env = {variable["name"]: expanded(variable["value"]) for variable in container["env"]}
    assert env == {"UQA_COORDINATOR": "auto", "A": "$(B)"}


@pytest.mark.parametrize(
    ("code", "evicted", "actions"),
    [
        (2, False, ["FailJobSet"]),
        (143, False, ["RestartJobSetAndIgnoreMaxRestarts"]),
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
