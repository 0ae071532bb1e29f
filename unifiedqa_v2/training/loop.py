"""The training loop. It reads in the order that it runs."""

import contextlib
import dataclasses
import logging
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
from etils import epath

from unifiedqa_v2.errors import Interrupted, Outage, UserError
from unifiedqa_v2.runtime import hosts, startup, watchdog
from unifiedqa_v2.runtime.progress import progress as progress_bar
from unifiedqa_v2.storage import outputs, scratch
from unifiedqa_v2.storage.files import is_remote
from unifiedqa_v2.storage.retries import pauses
from unifiedqa_v2.storage.run_folder import GIN_FILE, MANIFEST, OWN_FILES
from unifiedqa_v2.training import outcome
from unifiedqa_v2.training.clock import Clock
from unifiedqa_v2.training.job import Evaluation, Job, Metrics, Schedule, State, StepData
from unifiedqa_v2.training.profile import Profile
from unifiedqa_v2.training.progress import Progress
from unifiedqa_v2.training.records import Records
from unifiedqa_v2.training.saving import Saver, is_finite
from unifiedqa_v2.training.standings import Standing, best_of, evaluations_since_best

_MOST_EVALUATIONS_OF_A_SHORT_RUN, _LONGEST_EVAL_PERIOD = 10, 1000

_log = logging.getLogger(__name__)


def train[SomeJob: Job](make_job: Callable[[], SomeJob], schedule: Schedule) -> SomeJob:
    """Trains to the job's last step, from the folder's newest checkpoint if it has one."""
    run = schedule.run
    outputs.check_manifest(run.path, MANIFEST, OWN_FILES)
    startup.start()
    job = make_job()
    if schedule.early_stopping and not job.held_out:
        raise UserError("EARLY_STOPPING needs held-out questions; name some with --validation")
    with contextlib.ExitStack() as stack:
        on_cpu = jax.default_backend() == "cpu"
        stack.enter_context(watchdog.watching(schedule.stall_seconds, on_cpu=on_cpu))
        watchdog.report("waiting for the run folder and the other processes")
        hosts.lead_does(lambda: stack.enter_context(run.claim()))
        _check_hosts_agree(job, run.path)
        resumes = hosts.together(lambda: run.manifest_to_resume(job.manifest))
        kept = sorted({*schedule.kept_steps, *(run.kept_steps() if resumes else ())})

        saver = Saver(run, kept, schedule.fall_back_to_best)
        state, progress = saver.restore(job.abstract_state) or (None, Progress())
        if job.held_out and job.held_out != progress.held_out:
            progress.held_out, progress.standings = job.held_out, []
        if progress.step >= job.steps or _has_stalled(schedule, progress):
            why = "is already" if progress.step >= job.steps else "stopped early"
            _log.info("%s %s at step %d, and stays as it is", run, why, progress.step)
            return job
        if not state:
            hosts.lead_does(run.begin_again)
        manifest = job.manifest | {"kept_steps": kept}
        files = job.files | {GIN_FILE: schedule.gin_text.encode()}
        hosts.lead_does(lambda: run.describe(manifest, files, progress.step))
        hosts.lead_does(lambda: scratch.remove_leftovers(run))
        watchdog.report("loading the first weights")
        state = job.from_stored(state) if state else job.initial_state()
        trainer = _Trainer(job, schedule, saver, state, progress)
        del state  # The first step takes its buffers by donation.
        if hosts.is_lead():
            trainer.records = stack.enter_context(contextlib.closing(Records(run, progress.step)))
        trainer.run()
    return job


def _check_hosts_agree(job: Job, run: epath.Path) -> None:
    if not hosts.all_equal([job.manifest, job.steps]):
        raise UserError("the processes do not all see the same model and data")
    remaining = pauses()
    # A network disk can take a while to show another host's new folder.
    while jax.process_count() > 1 and not is_remote(run) and not hosts.is_shared(run):
        if hosts.lead_says((pause := next(remaining, None)) is None):
            raise Outage(f"not every process sees {run}: use a shared disk or a bucket")
        time.sleep(pause or 0)


def _has_stalled(schedule: Schedule, progress: Progress) -> bool:
    return evaluations_since_best(progress.standings) >= (schedule.early_stopping or math.inf)


def _eval_period(schedule: Schedule, job: Job) -> int:
    """Unless it is set: after each pass, in which a tenth of a file's questions costs little."""
    usual = math.ceil(max(job.steps_in_a_pass, job.steps / _MOST_EVALUATIONS_OF_A_SHORT_RUN))
    return schedule.eval_period or min(usual, _LONGEST_EVAL_PERIOD)


@dataclasses.dataclass
class _Trainer:
    job: Job
    schedule: Schedule
    saver: Saver
    state: State
    progress: Progress
    # Only the lead process has them.
    records: Records | None = None

    def __post_init__(self) -> None:
        self.clock = Clock(self.job.peak_flops)
        self.profile = Profile(self.schedule.run, self.schedule.profile_steps)

    def run(self) -> None:
        job, first = self.job, self.progress.step
        verb = "Resuming" if first else "Starting"
        _log.info("%s at step %d of %d: %s", verb, first, job.steps, job.summary)
        if (chosen := self.schedule.profile_steps) and chosen[0] > job.steps:
            _log.warning("PROFILE_STEPS starts after the last step, so there will be no profile")
        if first == 0 and job.held_out:
            self._evaluate()
            self._save(wait=False)
        bar = progress_bar("Training", job.steps, done=first, shown=bool(self.records))
        with _catching_signals() as caught, bar as show, contextlib.closing(self.profile):
            self._take_steps(caught, show)
        if _has_stalled(self.schedule, self.progress):
            _log.info("Stopping early: no new best in %d evaluations", self.schedule.early_stopping)
        elif self.progress.step < job.steps:
            message = f"stopped and saved at step {self.progress.step}; the same command resumes"
            raise Interrupted(message, caught[0] if caught else signal.SIGTERM)
        if self.records:
            if len(entries := self.records.evaluations()) > 1:
                best = best_of(self.progress.standings)
                _log.info("%s", outcome.score_table(entries, best.step if best else None))
            _log.info("%s", outcome.step_to_use(self.schedule, self.progress))

    def _take_steps(self, caught: list[int], show: Callable[[int, str], None]) -> None:
        job, schedule, saver = self.job, self.schedule, self.saver
        steps = range(self.progress.step + 1, job.steps + 1)
        eval_period = _eval_period(schedule, job)
        pending: list[tuple[StepData, Metrics]] = []
        batches = self.clock.waiting_for(job.batches(self.progress.position))
        for step, data in zip(steps, batches, strict=False):
            watchdog.report(f"taking step {step}")
            with self.clock.paused():
                self.profile.before_step(step)
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                self.state, metrics = job.step(self.state, data.batch, stop=bool(caught))
            pending.append((data, metrics))
            if step == steps[0]:
                self.clock.restart()  # That call compiled the step, and has only now begun it.
            saver.advance()

            last = step == job.steps
            evaluate = bool(job.held_out) and (last or step % eval_period == 0)
            needed = last or step in saver.kept_steps
            save = needed or step % schedule.save_period == 0 or bool(saver.failure)
            edge, stop, line = self.profile.has_edge_after(step), False, None
            # The host stays a step ahead, so that the devices never wait for it.
            while len(pending) > (0 if evaluate or save or edge or stop else 1):
                stop |= self._account(*(taken := pending.pop(0)), show)
                if evaluate and not pending:
                    line = self._take_line(*taken)
                elif self.progress.step % schedule.log_period == 0 or (last and not pending):
                    self._write(self._take_line(*taken))
            with self.clock.paused():
                if edge:
                    self.profile.stop()
                if (evaluate or save or stop) and not is_finite(self.state):
                    raise self._not_finite("its weights")
                if line:
                    self._write(line, self._evaluate())
                    needed |= best_of(self.progress.standings) == self.progress.standings[-1]
                    stop |= _has_stalled(schedule, self.progress)
                if save or needed or stop:
                    self._save(wait=needed or stop)
            if stop:
                return

    def _account(self, data: StepData, metrics: Metrics, show: Callable[[int, str], None]) -> bool:
        """Waits for a step and counts it. Gives whether any process asked to stop."""
        metrics = jax.device_get(metrics)
        loss, gradient_norm = metrics.loss.item(), metrics.gradient_norm.item()
        self.progress.step += 1
        if not math.isfinite(loss + gradient_norm):
            raise self._not_finite(f"loss {loss}, gradient norm {gradient_norm}")
        self.progress.add(data, metrics, self.job.tasks)
        self.clock.count(data)
        show(self.progress.step, f"loss {self.progress.mean_loss:.3f}  {self.clock.read()[1]}")
        return metrics.stop.item()

    def _take_line(self, data: StepData, metrics: Metrics) -> dict[str, float]:
        of_step = {"gradient_norm": metrics.gradient_norm, "learning_rate": metrics.learning_rate}
        line = self.progress.take_losses() | self.clock.read()[0]
        self.clock.restart()
        line |= {name: value.item() for name, value in of_step.items() if value is not None}
        return {**line, **data.facts}

    def _write(self, line: Mapping[str, float], held_out: Evaluation | None = None) -> None:
        if self.records:
            self.records.add_metrics(self.progress.step, line, held_out)

    def _evaluate(self) -> Evaluation:
        # Or a save that is nearly done would stay incomplete all through the evaluation.
        self.saver.advance(wait=True)
        step = self.progress.step
        watchdog.report(f"evaluating step {step}")
        found = self.job.evaluate(self.state)
        # The lead's figures, so that all processes save and stop alike.
        own = [found.mean_score, statistics.fmean(found.losses.values() or [0.0])]
        score, loss = hosts.gather(np.array(own, np.float32))[0].tolist()
        self.progress.standings.append(Standing(step, score, loss))
        if self.records:
            listed = ", ".join(f"{name} {score:.1f}" for name, score in found.scores.items())
            _log.info("Held out at step %d: %s", step, listed)
            self.records.add_evaluation(step, found)
        return found

    def _save(self, *, wait: bool) -> None:
        flush = self.records.flush if self.records else lambda: None
        self.saver.save(self.job.to_stored(self.state), self.progress, flush, wait=wait)

    def _not_finite(self, what: str) -> UserError:
        self.saver.advance(wait=True)  # The one on its way to the disk is good.
        return UserError(
            f"step {self.progress.step} is not finite ({what}); "
            "stopped, with the checkpoints before it kept as they are"
        )


@contextlib.contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C, for the loop to act on. A second Ctrl-C stops at once."""
    caught: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
