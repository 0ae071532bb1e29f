"""The checks in their order, and what each needs of those before it."""

import contextlib
import dataclasses
import itertools
import os
import socket

import jax
from huggingface_hub import constants as hub_settings

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model import devices
from unifiedqa_v2.model.layout import training_layout
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.weights import count_parameters
from unifiedqa_v2.runtime import startup, watchdog
from unifiedqa_v2.storage import locks
from unifiedqa_v2.storage.retries import DEFAULT_SECONDS, pauses
from unifiedqa_v2.training.checks import numerics, speed, storage
from unifiedqa_v2.training.checks.agreement import Abandoned, Agreement, Failure
from unifiedqa_v2.training.checks.report import Finding, Report, size, skipped
from unifiedqa_v2.training.config import TrainConfig
from unifiedqa_v2.training.data import TrainingData, load_data
from unifiedqa_v2.training.initial_model import InitialModel, find_model, fitted_to_data
from unifiedqa_v2.training.job import State
from unifiedqa_v2.training.t5_job import T5Job
from unifiedqa_v2.training.validation import Validation


def check(config: TrainConfig, *, as_json: bool = False) -> None:
    """A failure is a `UserError`, whatever its cause, so that no launcher starts it again."""
    # A cluster's launcher has a run wait ten minutes for its storage. Here somebody is waiting.
    if any(waited > DEFAULT_SECONDS for waited in itertools.accumulate(pauses())):
        os.environ["UQA_RETRY_SECONDS"] = str(DEFAULT_SECONDS)
    agreement = Agreement(config.schedule.stall_seconds)
    report = Report(agreement, as_json=as_json)
    with contextlib.ExitStack() as stack:
        checks = _Checks(config, agreement, stack)
        if report.run("devices", checks.devices):
            for name in ("folder", "model", "data"):
                report.run(name, getattr(checks, name))
            # From here on, hosts wait for each other on the devices, which have no time limit.
            stall, on_cpu = config.schedule.stall_seconds, jax.default_backend() == "cpu"
            stack.enter_context(watchdog.watching(stall, on_cpu=on_cpu, resumable=False))
            for name in ("layout", "sharding", "bfloat16", "step", "checkpoint"):
                watchdog.report(f"checking {name} on {socket.gethostname()}")
                report.run(name, getattr(checks, name))
    # Or the first host to exit would have the launcher kill one that is still tidying up.
    with contextlib.suppress(Abandoned):
        agreement.gather()
    if report.failed:
        raise UserError(f"these checks failed: {', '.join(report.failed)}")


@dataclasses.dataclass
class _Checks:
    config: TrainConfig
    agreement: Agreement
    stack: contextlib.ExitStack

    # What earlier checks have found or made. Each is set on all hosts or on none.
    run_is_live: bool = False
    has_folder: bool = False
    holds_run: bool = False
    initial: InitialModel | None = None
    training_data: TrainingData | None = None
    job: T5Job | None = None
    small: numerics.SmallModel | None = None
    float32: numerics.Outcome | None = None
    state: State | None = None

    def devices(self) -> Finding:
        is_live = False
        # The check of the folder will say what is wrong with it.
        with contextlib.suppress(Exception):
            is_live = locks.is_held(self.config.schedule.run.path)
        if is_live:
            # The run may be on these very GPUs, and needs the little memory that it left free.
            os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        startup.start()
        self.run_is_live = any(self.agreement.gather(is_live).values())
        local = jax.local_devices()
        self.agreement.check_same(f"{len(local)} x {local[0].device_kind}, JAX {jax.__version__}")
        names = [*self.agreement.gather(socket.gethostname()).values()]
        machine, hosts = devices.Machine.of(jax.devices()), [*dict.fromkeys(names)]
        where = hosts[0] if len(hosts) == 1 else f"{len(hosts)} hosts, {hosts[0]} to {hosts[-1]}"
        parts = [f"{devices.describe_devices()} with {size(machine.device_bytes)} each"]
        parts += [f"{len(names)} processes"] * (len(names) > 1)
        parts += [f"{machine.slices} slices or nodes"] * (machine.slices > 1)
        figures = {"devices": machine.devices, "processes": len(names), "hosts": hosts}
        return Finding(f"{', '.join(parts)}, on {where}; JAX {jax.__version__}", figures)

    def folder(self) -> Finding:
        run = self.config.schedule.run
        storage.share_folder(run, self.agreement, self.stack)
        self.has_folder = True
        holds_run = any(self.agreement.gather(self.agreement.alone(run.exists)).values())
        self.holds_run = holds_run or self.run_is_live
        held = ", where a run is live" if self.run_is_live else ", which holds a run" * holds_run
        return Finding(f"every host reads and writes {run}{held}")

    def model(self) -> Finding:
        config = self.config
        if not self.has_folder:
            # Or the search for a run to resume would fail in the same way again.
            nowhere = dataclasses.replace(config.schedule, model_dir=os.devnull)
            config = dataclasses.replace(config, schedule=nowhere)
        try:
            self.initial = self.agreement.alone(lambda: find_model(config, download=False))
        except Failure:
            # The other checks need only an architecture and a vocabulary, which gin may give.
            if config.architecture and config.initial_checkpoint:
                random = dataclasses.replace(config, initial_checkpoint=None)
                with contextlib.suppress(Failure):
                    self.initial = self.agreement.alone(lambda: find_model(random))
            raise
        initial = self.initial
        described = f"{count_parameters(initial.architecture) / 1e6:,.0f}M parameters"
        self.agreement.check_same(f"{described}, vocabulary {initial.vocabulary.fingerprint:.8}")
        return Finding(f"{described}, {self.agreement.alone(lambda: self._weights(initial))}")

    def data(self) -> Finding:
        if not (found := self.initial):
            return skipped("it needs the model's vocabulary")
        self.initial = initial = self.agreement.alone(lambda: fitted_to_data(found, self.config))
        data = self.agreement.alone(
            lambda: load_data(self.config, initial.vocabulary, initial.template)
        )
        self.agreement.alone(lambda: Validation(data.validation, 1))  # Reads what is held out.
        self.agreement.check_same(", ".join(data.caches))
        for name, cache in data.caches.items():
            self.agreement.check_same(f"{name} has {len(cache):,} examples, {cache.fingerprint:.8}")
        self.training_data = data
        examples, tasks = sum(map(len, data.caches.values())), [*data.caches]
        named = tasks[0] if len(tasks) == 1 else f"{len(tasks)} tasks"
        return Finding(f"{examples:,} examples of {named}, the same on every host")

    def layout(self) -> Finding:
        config, initial, data = self.config, self.initial, self.training_data
        if not (architecture := initial.architecture if initial else config.architecture):
            return skipped("it needs the model")
        length = config.lengths.inputs
        if initial and data:
            job = self.agreement.jointly(lambda: T5Job(config, initial, data))
            layout, rows = job.layout, job.rows
        else:
            machine, job = devices.Machine.of(jax.devices()), None
            rows = config.batch_size or machine.devices
            layout = training_layout(
                architecture,
                machine,
                config.overrides,
                config.trained(architecture),
                rows=rows,
                length=length,
            )
        described = f"batch size {rows}, {layout.describe()}"
        self.agreement.check_same(described)
        self.small = self.agreement.alone(lambda: numerics.SmallModel(architecture, layout, length))
        self.job = job
        if job and self.holds_run:
            self.agreement.alone(lambda: config.schedule.run.manifest_to_resume(job.manifest))
        trial = job.attention_trial if job else None
        return Finding(f"{described}, {trial.describe()}" if trial else described)

    def sharding(self) -> Finding:
        if not (small := self.small):
            return skipped("it needs the layout")
        self.float32 = plain = self.agreement.alone(small.plain)
        return self._compare("float32", plain, numerics.FLOAT32_TOLERANCE, "plain on one device")

    def bfloat16(self) -> Finding:
        if not self.float32:
            return skipped("it needs a result in float32")
        return self._compare("bfloat16", self.float32, numerics.BFLOAT16_TOLERANCE, "float32")

    def step(self) -> Finding:
        if not (job := self.job):
            return skipped("it needs the model, the data and the layout")
        if self.run_is_live:
            return skipped("it could take the memory of the live run")
        finding, self.state = self.agreement.jointly(lambda: speed.time_steps(job, self.agreement))
        return finding

    def checkpoint(self) -> Finding:
        if not (self.has_folder and (small := self.small)):
            return skipped("it needs the folder and the layout")
        schedule, job = self.config.schedule, self.job
        if job and not self.run_is_live:
            self.agreement.alone(lambda: storage.check_room(schedule, job))
        # A run that is there may start again at any moment, and need the room.
        if job and self.state and not self.holds_run:
            stored, which = job.to_stored(self.state), ""
        else:
            stored, which = small.stored_state(), "a small model's "
        self.state = None
        finding = storage.save_and_restore(schedule.run, stored, self.agreement)
        return finding._replace(text=which + finding.text)

    def _weights(self, initial: InitialModel) -> str:
        if initial.resumed and self.run_is_live:
            return "in training"
        stored = open_model(self.config.schedule.run.path) if initial.resumed else initial.stored
        if not stored:
            return "from random weights"
        if stored.bytes_to_download:
            download = f"{size(stored.bytes_to_download)} to download"
            storage.check_free(hub_settings.HF_HUB_CACHE, stored.bytes_to_download, download)
            return f"from {stored.source}, which every host reaches: {download}"
        stored.weight("decoder/layers_0/self_attention/out/kernel")
        return f"{'to resume ' * bool(initial.resumed)}from {stored.source}, which every host reads"

    def _compare(
        self, dtype: str, expected: numerics.Outcome, tolerance: numerics.Difference, against: str
    ) -> Finding:
        assert self.small
        found = self.small.sharded(dtype)
        own = self.agreement.jointly(lambda: numerics.compare(found, expected, tolerance))
        loss, gradients = map(max, zip(*self.agreement.gather(own).values(), strict=True))
        return Finding(
            f"against {against}, a small model's loss is within {loss:.0e} (limit "
            f"{tolerance.loss:.0e}) and its gradients {gradients:.0e} ({tolerance.gradients:.0e})",
            {"loss_difference": loss, "gradient_difference": gradients},
        )
