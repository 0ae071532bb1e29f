"""Runs a model over a stream of token sequences. docs/architecture.md has a picture."""

import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax.sharding import Mesh

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.inference.accelerator.backend import AcceleratorBackend
from unifiedqa_v2.inference.accelerator.sizes import LIMITS
from unifiedqa_v2.inference.backend import Backend, BatchLimits, Generation, Group
from unifiedqa_v2.inference.cpu.backend import CpuBackend
from unifiedqa_v2.model import devices
from unifiedqa_v2.model.attention_trial import with_proven_attention
from unifiedqa_v2.model.config import Execution, Lengths, T5Config
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import Overrides, inference_layout
from unifiedqa_v2.model.sharding import make_mesh
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.model.vocabulary import EOS_ID, cut
from unifiedqa_v2.model.weights import Weights
from unifiedqa_v2.runtime.threads import workers

_log = logging.getLogger(__name__)


class Input(Protocol):
    """The caller's own record, which comes back with its output."""

    @property
    def tokens(self) -> list[int]:
        """With the end token."""


# Takes some inputs and their generations. Gives, for each, the token sequences to score.
type Candidates[Given] = Callable[
    [list[Given], list[list[Generation]]], Sequence[Sequence[list[int]]]
]


class Output[Given: Input](NamedTuple):
    input: Given
    # Best first.
    generations: list[Generation]
    # For each candidate, its log-likelihood and the tokens that this covers.
    log_likelihoods: np.ndarray
    candidate_lengths: list[int]
    # Whether the input was longer than the model reads.
    cut: bool


class Engine:
    """Safe to use from several threads, which take turns with the devices."""

    def __init__(
        self, config: T5Config, weights: Weights, execution: Execution, mesh: Mesh, lengths: Lengths
    ) -> None:
        self.config, self.lengths, self.mesh, self.execution = config, lengths, mesh, execution
        self._turn = threading.Lock()
        limits = LIMITS.get(mesh.devices.flat[0].platform)
        # On a CPU the host has no idle time in which to work ahead.
        self._map = _map_one_ahead if limits else map
        with _own_jax_settings(mesh):
            model = T5(config, weights, execution)
        self.backend: Backend = (
            AcceleratorBackend(model, mesh, lengths, limits)
            if limits
            else CpuBackend(model, mesh, lengths)
        )

    @classmethod
    def load(
        cls, stored: StoredModel, lengths: Lengths | None, overrides: Overrides, apart: bool = False
    ) -> Engine:
        """Onto all devices. The processes of a job must then all give it the same inputs.

        With `apart`, each takes only its own devices, if those hold whole copies of the model.
        """
        machine, lengths = devices.Machine.of(jax.devices()), lengths or stored.lengths
        with _own_jax_settings(None):
            overrides, trial = with_proven_attention(
                overrides, stored.config, machine, length=lengths.inputs, gradients=False
            )
        if trial:
            _log.info("Using %s", trial.describe())
        layout = inference_layout(stored.config, machine, overrides)
        mesh = make_mesh(layout.mesh, jax.devices())
        if apart:
            mesh = _own_copies(mesh)
        with _own_jax_settings(mesh):
            weights = stored.load(mesh, layout.execution.operands, bool(overrides.quantize))
        return cls(stored.config, weights, layout.execution, mesh, lengths)

    def describe(self) -> str:
        return f"{devices.describe_devices()} in {self.execution.precision}"

    def warm_up(self) -> BatchLimits:
        """For a server: compiles every shape of the batches within the limits that it gives."""
        with self._turn, _own_jax_settings(self.mesh):
            return self.backend.warm_up()

    def run[Given: Input](
        self,
        inputs: Iterable[Given],
        *,
        beams: int = 1,
        candidates: Candidates[Given] | None = None,
        needs_text: Callable[[Given], bool] = lambda _: True,
    ) -> Iterator[Output[Given]]:
        """Outputs in input order. Each input is encoded once.

        With 0 beams, or where it needs no text, an input is only scored and has no generations.
        """
        decode = functools.partial(
            self._decode, beams=beams, candidates=candidates, needs_text=needs_text
        )
        run_round = functools.partial(self._run_round, beams=beams, decode=decode)
        for outputs in self._map(run_round, _rounds(inputs, self.backend)):
            yield from outputs

    def _run_round[Given: Input](
        self, items: list[Given], beams: int, decode: Callable[..., list[Output[Given]]]
    ) -> list[Output[Given]]:
        tokens = [cut(item.tokens, self.lengths.inputs) for item in items]
        outputs: dict[int, Output[Given]] = {}
        with self._turn, _own_jax_settings(self.mesh):
            for indices, group in self.backend.encode(tokens, max(beams, 1)):
                own = decode([items[i] for i in indices], group)
                outputs.update(zip(indices, own, strict=True))
        return [outputs[index] for index in range(len(items))]

    def _decode[Given: Input](
        self,
        items: list[Given],
        group: Group,
        beams: int,
        candidates: Candidates[Given] | None,
        needs_text: Callable[[Given], bool],
    ) -> list[Output[Given]]:
        longest, needed = self.lengths.targets, [beams > 0 and needs_text(x) for x in items]
        found: list[list[Generation]] = [[] for _ in items]
        if any(needed) and beams > 1:
            found = group.beam_search(beams)
        elif any(needed):
            found = [[x] for x in group.greedy(np.where(needed, longest, 1))]
        generations = [own if keep else [] for own, keep in zip(found, needed, strict=True)]
        wanted = candidates(items, generations) if candidates else [()] * len(items)
        scored = [[cut(x, longest) for x in row] for row in wanted]
        scores = _log_likelihoods(group, scored, generations, longest)
        lengths = ([*map(len, row)] for row in scored)
        generated = [one.log_probability for row in generations for one in row]
        if np.isnan(np.concatenate([generated, *scores])).any():
            raise UserError("the model's outputs are not finite, as after training that diverged")
        cuts = (len(item.tokens) > self.lengths.inputs for item in items)
        return [*map(Output, items, generations, scores, lengths, cuts, strict=True)]


def _log_likelihoods(
    group: Group,
    candidates: list[list[list[int]]],
    generations: list[list[Generation]],
    longest: int,
) -> list[np.ndarray]:
    """Only the candidates that generating has not already scored are read."""

    def known(candidate: list[int], generated: list[Generation]) -> float:
        for tokens, log_probability, openings in generated:
            if openings and len(candidate) == 1 and candidate[0] in openings:
                return openings[candidate[0]]
            if len(tokens) < longest and candidate == [*tokens, EOS_ID]:
                return log_probability
        return np.inf

    scores = [
        np.array([known(x, own) for x in row])
        for row, own in zip(candidates, generations, strict=True)
    ]
    unknown = [
        [*itertools.compress(row, x == np.inf)] for row, x in zip(candidates, scores, strict=True)
    ]
    for row, found in zip(scores, group.log_likelihoods(unknown), strict=True):
        row[row == np.inf] = found
    return scores


def _own_copies(mesh: Mesh) -> Mesh:
    """This process's part of the mesh, or all of it if a copy of the model spans processes."""
    holders = [{device.process_index for device in copy.flat} for copy in mesh.devices]
    if any(len(processes) > 1 for processes in holders):
        return mesh
    return Mesh(mesh.devices[[jax.process_index() in x for x in holders]], mesh.axis_names)


def _rounds[Given: Input](inputs: Iterable[Given], backend: Backend) -> Iterator[list[Given]]:
    items: list[Given] = []
    tokens = 0
    for item in inputs:
        items.append(item)
        tokens += len(item.tokens)
        if tokens >= backend.round_tokens or len(items) == backend.round_inputs:
            yield items
            items, tokens = [], 0
    if items:
        yield items


def _map_one_ahead(run: Callable[[list], list], rounds: Iterable[list]) -> Iterator[list]:
    """While a thread runs one round, the caller takes the one before, and reads the one after.

    So until the last round is out, the caller must start no collective of its own: the processes
    of a job could each order it differently among the thread's.
    """
    started: list[Future] = []
    with workers(1) as worker:
        for items in rounds:
            started.append(worker.submit(run, items))
            if len(started) > 1:
                yield started.pop(0).result()
        yield from (last.result() for last in started)


@contextlib.contextmanager
def _own_jax_settings(mesh: Mesh | None) -> Iterator[None]:
    """A host program may have chosen others. These hold for this thread alone."""
    with (
        jax.set_mesh(mesh),
        jax.enable_x64(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
    ):
        yield
