"""Several hosts and a bucket that fails: nothing hangs, nothing is lost, and exit 2 never lies."""

import collections
import json
import threading

import pytest

from tests import bucket, cluster, support

RUN = f"{bucket.ROOT}/run"
BRIEFLY = {"UQA_RETRY_SECONDS": "0.3"}


@pytest.fixture(autouse=True)
def _short_lease(monkeypatch):
    monkeypatch.setattr(support, "UQA", support.UQA_WITH_SHORT_LEASE)


@pytest.fixture(scope="module")
def saved(train_command, tmp_path_factory):
    out = tmp_path_factory.mktemp("saved")
    support.uqa(*train_command(out, "--save-every", 2))
    return out


@pytest.fixture
def uploaded(storage, saved):
    for path in filter(lambda path: path.is_file(), saved.rglob("*")):
        if path.name != "lock":
            storage.write(f"run/{path.relative_to(saved)}", path.read_bytes())
    return storage


def stored(storage):
    return {name: data for name, data in storage.objects.items() if name != "run/lock"}


@pytest.mark.parametrize(
    ("status", "name"),
    [
        pytest.param(403, "12/commit_success.txt", marks=pytest.mark.extra),
        pytest.param(401, "12/progress/metadata", marks=pytest.mark.extra),
        (401, "12/state/manifest"),
    ],
)
def test_a_read_error_is_retried_then_exits_1_with_nothing_moved(
    status, name, uploaded, train_command
):
    before, command = stored(uploaded), train_command(RUN, steps=13)
    uploaded.fault = lambda method, request, _: status if name in request else None
    failed = support.uqa(*command, env=BRIEFLY, expect=1)
    assert "Traceback" not in failed.stderr and "damaged" not in failed.stderr
    assert stored(uploaded) == before

    statuses = iter([status] * 3)
    uploaded.fault = lambda _, request, __: next(statuses, None) if name in request else None
    assert "Resuming at step 12" in support.uqa(*command, env={"UQA_RETRY_SECONDS": "60"}).stderr


def test_a_failed_read_is_repeated_alone(uploaded, train_command):
    asked = collections.Counter()

    def fault(_, request, headers):
        if "12/state/ocdbt.process_0/d/" not in request:
            return None
        asked[request.split("?")[0], headers["Range"]] += 1
        return 401 if asked.total() == 5 else None

    uploaded.fault = fault
    said = support.uqa(*train_command(RUN, steps=13)).stderr
    assert "trying again" in said and "Resuming at step 12" in said and "Traceback" not in said
    assert len(asked) > 10 and asked.total() <= len(asked) + 1


def test_an_outage_under_a_model_or_prepared_data_exits_1(uploaded, tmp_path):
    uploaded.fault = lambda _, request, __: 403 if "manifest.ocdbt" in request else None
    support.uqa("answer", "--model", RUN, "-q", "cat?", env=BRIEFLY, expect=1)

    row = {"question": "is it", "title": "one", "passage": "it is", "answer": True}
    (tmp_path / "train.jsonl").write_text(json.dumps(row))
    data = ["--data-dir", f"{bucket.ROOT}/data"]
    support.uqa("prepare", "boolq", "--from", tmp_path, *data)
    uploaded.fault = lambda _, request, __: 403 if "alt=media" in request else None
    failed = support.uqa("show", "boolq", *data, env=BRIEFLY, expect=1)
    assert "out of reach" in failed.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "method", ["GET", pytest.param("POST", marks=pytest.mark.extra)], ids=["reading", "saving"]
)
def test_when_one_host_alone_is_refused_all_exit_1(method, uploaded, train_command):
    # Only TensorStore sends the token.
    uploaded.fault = lambda used, _, headers: (
        401 if used == method and headers["Authorization"] == "Bearer 1" else None
    )
    processes = support.start_processes(
        2,
        *train_command(RUN, steps=13),
        own=lambda index: BRIEFLY | {"GOOGLE_AUTH_TOKEN_FOR_TESTING": str(index)},
    )
    assert "Unauthorized" in support.finish(processes[0], expect=1).stderr.splitlines()[-1]
    processes[1].communicate(timeout=200)
    assert processes[1].returncode not in (0, 2)
    assert uploaded.saved_steps() == [10, 12] and not any("damaged" in n for n in uploaded.objects)


def test_failed_saves_and_uploads_of_logs_cost_nothing(uploaded, train_command, unbroken):
    attempts = collections.Counter()

    def fault(method, request, _):
        # The save of step 14 never works, and the last one does only at a later attempt.
        for name, failures in [("tensorboard", 10**9), ("14/state", 10**9), ("30/state/ocdbt", 1)]:
            if method == "POST" and name in request:
                attempts[name] += 1
                return 403 if attempts[name] <= failures else None
        return None

    uploaded.fault = fault
    said = support.uqa(*train_command(RUN, "--save-every", 7, steps=30)).stderr
    assert said.count("Saving a checkpoint failed") == 2 and len(attempts) == 3
    assert uploaded.saved_steps()[-1] == 30
    assert cluster.losses(uploaded.objects["run/metrics.jsonl"]) == [
        x["loss"] for x in unbroken[:30]
    ]
    support.uqa("answer", "--model", RUN, "-q", "cat?")


def test_a_run_that_hangs_exits(uploaded, train_command):
    ended = threading.Event()
    uploaded.fault = lambda _, request, __: "13/state" in request and ended.wait() and 503
    try:
        hung = support.uqa(*train_command(RUN, "--gin.STALL_SECONDS=5", steps=13), expect=1)
    finally:
        ended.set()
    assert "no progress for 5 s (STALL_SECONDS) while saving step 13" in hung.stderr


@pytest.mark.slow
def test_the_recipe_gives_the_same_losses_on_a_cluster_that_keeps_failing(
    storage, toy_gin, toy_file, tmp_path
):
    command = ["train", toy_file, "--gin_file=recipes/unifiedqa_v2.gin", "--gin_file", toy_gin]
    command += ["--gin.ACTIVATION_DTYPE=bfloat16", "--gin.KEPT_STEPS=(10,)", "--steps", 80]
    command += ["--log-every", 1, "--save-every", 10, "--eval-every", 0]
    undisturbed = cluster.run_undisturbed(command, tmp_path / "run")
    report = cluster.run_through_faults(command, storage, kills=3, failing_share=0.01, seed=0)
    assert report["kills"] == 3 and report["failed requests"] >= 5
    assert cluster.losses(storage.objects["run/metrics.jsonl"]) == undisturbed
    assert storage.saved_steps()[0] == 10 and storage.saved_steps()[-1] == len(undisturbed) == 80
    assert not any("/damaged/" in name for name in storage.objects)
