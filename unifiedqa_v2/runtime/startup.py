"""Sets a process up: joins the job, checks the devices, and keeps compiled programs."""

import contextlib
import functools
import logging
import logging.handlers
import os
from collections.abc import Iterator

import jax
from jax.experimental.compilation_cache import compilation_cache

from unifiedqa_v2 import locations
from unifiedqa_v2.errors import Outage, UserError
from unifiedqa_v2.runtime import allocator, hosts
from unifiedqa_v2.runtime.platforms import accelerator_is_wanted
from unifiedqa_v2.storage.files import is_remote
from unifiedqa_v2.storage.retries import cause_of

# A process that stays silent this long is taken for dead, and the others exit.
_HEARTBEAT_SECONDS = 60
# How JAX's warning about a chip that it has no plugin for begins, and our extra for that chip.
_UNUSED_CHIPS = {"An NVIDIA GPU": "cuda", "A Google TPU": "tpu"}

_log = logging.getLogger(__name__)


def set_up() -> None:
    """Makes the whole process what `uqa` makes it. Call it before anything uses JAX.

    It keeps compiled programs on disk, tunes glibc's allocator for a CPU, and joins the other
    processes if a launcher started this one.
    """
    _join_processes()
    _keep_compilations()
    allocator.keep_working_memory()


@functools.cache
def start() -> None:
    """`set_up` for a command, which also stops if its accelerator does not start."""
    _join_processes()
    _start_devices()
    if not hosts.is_lead():
        logging.getLogger("unifiedqa_v2").setLevel(logging.WARNING)
    _keep_compilations()


def _join_processes() -> None:
    """Joins the job that UQA_COORDINATOR names: `auto` on TPU, GKE or Slurm, else HOST:PORT."""
    coordinator = os.environ.get("UQA_COORDINATOR")
    if not coordinator or jax.distributed.is_initialized():
        return
    # Training catches SIGTERM itself, the same way on one process and on many.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator == "auto":
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        return
    try:
        count, index = (int(os.environ[f"UQA_PROCESS_{name}"]) for name in ("COUNT", "INDEX"))
    except KeyError, ValueError:
        raise UserError(
            "with an address in UQA_COORDINATOR, set UQA_PROCESS_COUNT and UQA_PROCESS_INDEX too"
        ) from None
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        # JAX's own default listens on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
    )


@functools.cache
def _keep_compilations() -> None:
    """Turns JAX's persistent cache on, unless it cannot be written or the hosts do not share it."""
    chosen = jax.config.values["jax_compilation_cache_dir"]
    folder = chosen or str(locations.cache_dir() / "compiled")
    if is_remote(folder):
        return
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    if jax.distributed.is_initialized():
        # Only process 0 writes the cache. If it alone skipped compiling, the others on GPUs would
        # wait for its share of the autotuning.
        enabled = jax.config.values["jax_enable_compilation_cache"]
        jax.config.update("jax_enable_compilation_cache", False)
        jax.config.update("jax_enable_compilation_cache", hosts.is_shared(folder) and enabled)
        compilation_cache.reset_cache()
    if not chosen and os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", folder)
        # Inference is made of many small programs, each below the default threshold.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _start_devices() -> None:
    """JAX only logs why an accelerator did not start, and then goes on with the CPU."""
    refusal = None
    with _recording("jax._src.xla_bridge") as records:
        try:
            if jax.default_backend() != "cpu":
                return
        # JAX fails an assertion when it passes over the only platform that it was given.
        except (RuntimeError, AssertionError) as error:
            refusal = str(error).partition("\n")[0]
    if refusal is not None or accelerator_is_wanted():
        logged = (cause_of(r.exc_info[1]) for r in records if r.exc_info and r.exc_info[1])
        raise _no_accelerator(next(logged, refusal or "JAX found no such device"))
    for chip, extra in _UNUSED_CHIPS.items():
        if any(record.getMessage().startswith(chip) for record in records):
            _log.warning("%s is here but unused: install unifiedqa-v2 with [%s]", chip, extra)


def _no_accelerator(cause: str) -> Outage:
    platforms = jax.config.values["jax_platforms"]
    asker = f"JAX_PLATFORMS={platforms}" if platforms else "JAX's installed plugin"
    return Outage(
        f"the accelerator that {asker} asks for did not start: {cause}; "
        "to use the CPU, set JAX_PLATFORMS=cpu"
    )


@contextlib.contextmanager
def _recording(name: str) -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger(name), logging.handlers.BufferingHandler(capacity=1000)
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
