"""The CPU benchmarks: python -m benchmarks WORKLOAD_DIR [--only NAME]... [--size SIZE]..."""

import argparse
import dataclasses
import importlib.util
import json
import operator
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.workload import INPUT_LENGTH, alone, read_pairs, timed
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.runtime.allocator import TUNABLES

_ROWS = 8
_LORA_RANK = 16
_SINGLE_QUESTIONS = 30
_QUESTION = "which is a metal? \\n (a) wood (b) iron (c) glass"
_TRANSFORMERS_PROGRAM = """
import sys, transformers
name, question = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
print(tokenizer.decode(model.generate(**tokenizer(question, return_tensors="pt"))[0]))
"""


@dataclasses.dataclass
class Benchmarks:
    workload: Path
    scratch: Path
    steps: int
    questions: int
    matrix_rate: float
    # Whether PyTorch multiplies faster in bfloat16 here.
    autocast: bool

    def train(self, size: str) -> None:
        model, file = f"google-t5/t5-{size}", self.workload / "train.tsv"
        pairs = read_pairs(file)
        tokens = sum(len(part) for pair in pairs for part in pair)
        per_token = 3 * alone("ours:operations", model, pairs) / tokens
        rates = self._beside_transformers(model, file)
        if importlib.util.find_spec("t5x"):
            peer = "peers.t5x_train:tokens_per_second"
            rates["t5x"] = alone(peer, model, file, rows=_ROWS, steps=self.steps)
            with mock.patch.dict(os.environ, GLIBC_TUNABLES=""):
                rates["t5x, stock"] = alone(peer, model, file, rows=_ROWS, steps=self.steps)
        self._report(f"Train {model}", "tokens/s", rates, per_token)

    def lora(self, size: str) -> None:
        model = f"google-t5/t5-{size}"
        rates = self._beside_transformers(model, self.workload / "train.tsv", _LORA_RANK)
        self._report(f"Train adapters of rank {_LORA_RANK} on {model}", "tokens/s", rates)

    def answer(self, size: str) -> None:
        model, file = f"google/flan-t5-{size}", self.workload / "infer.tsv"
        pairs = read_pairs(file)[: self.questions]
        seconds, texts = alone("ours:answer", model, file, len(pairs))
        folder, peer = self._converted(model), "peers.with_ctranslate2:answer"
        peers = {
            f"CTranslate2, {x}": alone(peer, folder, pairs, tokens=2048, compute_type=x)
            for x in ("float32", "int8")
        }
        peer = "peers.with_transformers:answer"
        peers["transformers"] = alone(peer, model, pairs, tokens=2048, autocast=self.autocast)
        in_int8, int8_texts = alone("ours:answer", model, file, len(pairs), "int8")
        vocabulary = hub.standard_vocabulary()
        results = {x: (y, [*map(vocabulary.decode, rows)]) for x, (y, rows) in peers.items()}
        results["ours, int8"] = in_int8, int8_texts
        answered = [(i, t) for (i, _), t in zip(pairs, vocabulary.encode(texts), strict=True)]
        per_question = alone("ours:operations", model, answered) / len(pairs)
        rates = {"ours": len(pairs) / seconds} | {
            n: len(pairs) / s for n, (s, _) in results.items()
        }
        self._report(f"Answer with {model}", "questions/s", rates, per_question)
        for name, (_, generated) in results.items():
            same = sum(map(operator.eq, generated, texts, strict=True))
            print(f"  {same} of {len(pairs)} answers are the same as those of {name}")

    def command(self, size: str) -> None:
        model, file = f"google/flan-t5-{size}", self.workload / "questions.jsonl"
        uqa = [Path(sys.executable).with_name("uqa"), "answer", "--model", model, file]
        peer = [sys.executable, Path(__file__).parent / "peers/ctranslate2_command.py"]
        files = hub.fetch(model, "spiece.model"), file
        commands = {"ours": uqa, "ours, int8": [*uqa, "--quantize", "int8"]}
        for kind in ("float32", "int8"):
            commands[f"CTranslate2, {kind}"] = [*peer, self._converted(model), kind, *files]
        rates, answers = {}, {}
        for name, command in commands.items():
            if "ours" in name:
                _run(*command)  # Compiles.
            seconds, lines = timed(lambda command=command: _run(*command).splitlines())
            rates[name], answers[name] = (
                len(lines) / seconds,
                [json.loads(x)["answer"] for x in lines],
            )
        self._report(f"Whole commands with {model}", "questions/s", rates)
        for name, own in answers.items():
            same = sum(map(operator.eq, own, answers["ours"], strict=True))
            print(f"  {same} answers of {name} are ours")

    def latency(self, size: str) -> None:
        model, file = f"google/flan-t5-{size}", self.workload / "infer.tsv"
        pairs = read_pairs(file)[:_SINGLE_QUESTIONS]
        ours = alone("ours:answer_singly", model, file, len(pairs))
        theirs = alone("peers.with_ctranslate2:answer_singly", self._converted(model), pairs)
        print(
            f"One question, {model} loaded: {1e3 * ours:.0f} ms; CTranslate2 {1e3 * theirs:.0f} ms"
        )
        uqa = Path(sys.executable).with_name("uqa")
        ours = _process_seconds(uqa, "answer", "--model", model, "-q", _QUESTION)
        theirs = _process_seconds(sys.executable, "-c", _TRANSFORMERS_PROGRAM, model, _QUESTION)
        print(f"One question, whole process: {ours:.2f} s; transformers {theirs:.2f} s")

    def options(self, size: str) -> None:
        model, file = f"google/flan-t5-{size}", self.workload / "infer.tsv"
        for options in (4, 8):
            ratio = alone("ours:score_against_generate", model, file, options, 128)
            print(f"Scoring {options} options with {model}: {ratio:.2f}x the time of generating")

    def data(self, _size: str) -> None:
        small, large = self.scratch / "warm.tsv", self.scratch / "large.tsv"
        small.write_bytes((self.workload / "train.tsv").read_bytes())
        large.write_bytes(small.read_bytes() * 25)
        rates = {
            "ours": alone("ours:fill_cache", large),
            "seqio": alone("peers.with_seqio:iterate", large, 12_000),
        }
        self._report("Fill the token cache", "examples/s", rates)
        for shuffled in (False, True):
            rate = alone("ours:feed", small, shuffled=shuffled)
            print(f"Batches from the cache{', options shuffled' * shuffled}: {rate:,.0f} tokens/s")

    def _beside_transformers(
        self, model: str, file: Path, lora_rank: int | None = None
    ) -> dict[str, float]:
        # So that all are timed for about as long, and a stall of the machine costs each alike.
        ours = alone(
            "ours:train", model, file, rows=_ROWS, steps=3 * self.steps, lora_rank=lora_rank
        )
        rates, peer, pairs = {"ours": ours}, "peers.with_transformers:train", read_pairs(file)
        settings = {"steps": self.steps, "autocast": self.autocast, "lora_rank": lora_rank}
        for compiled in (False, True):
            name = "transformers" + ", autocast" * self.autocast + ", compiled" * compiled
            tokens = _ROWS * INPUT_LENGTH
            rates[name] = alone(peer, model, pairs, tokens=tokens, compiled=compiled, **settings)
        return rates

    def _converted(self, model: str) -> Path:
        folder = self.scratch / model
        if not folder.exists():
            alone("peers.with_ctranslate2:convert", model, folder)
        return folder

    def _report(
        self, title: str, unit: str, rates: dict[str, float], operations: float = 0
    ) -> None:
        print(title)
        for name, rate in rates.items():
            share = f"{rate * operations / self.matrix_rate:4.0%} of the matrix rate" * bool(
                operations
            )
            ratio = f"we are {rates['ours'] / rate:.2f}x" * (name != "ours")
            print(f"  {name:<34}{rate:>10,.1f} {unit}  {share}  {ratio}".rstrip())


def _run(*command: object) -> bytes:
    """Neither side asks the hub."""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run([*map(str, command)], check=True, capture_output=True, env=offline).stdout


def _process_seconds(*command: object) -> float:
    """The median of three runs, after one that fills the caches."""
    _run(*command)
    return statistics.median(timed(lambda: _run(*command))[0] for _ in range(3))


def main() -> None:
    names = ["train", "lora", "answer", "command", "latency", "options", "data"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workload", type=Path, help="a folder with train.tsv, infer.tsv and questions.jsonl"
    )
    parser.add_argument("--only", action="append", choices=names)
    parser.add_argument("--size", action="append", choices=["small", "base"])
    parser.add_argument("--steps", type=int, default=6, help="the peers' timed training steps")
    parser.add_argument("--questions", type=int, default=400)
    arguments = parser.parse_args()
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    # `uqa` sets this for itself. It speeds the peers up too, so they get it.
    os.environ["GLIBC_TUNABLES"] = TUNABLES

    rate, torch_rate = alone("ours:matrix_rate"), alone("peers.with_transformers:matrix_rate")
    print(f"Matrix rate: {rate / 1e9:.0f} GFLOP/s in XLA, {torch_rate / 1e9:.0f} in PyTorch")
    narrow_rate = alone("peers.with_transformers:matrix_rate", "bfloat16", 512)
    print(
        f"PyTorch in bfloat16: {narrow_rate / 1e9:.0f} GFLOP/s. Our type: {alone('ours:precision')}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks = Benchmarks(
            arguments.workload,
            Path(scratch),
            arguments.steps,
            arguments.questions,
            max(rate, torch_rate),
            autocast=narrow_rate > torch_rate,
        )
        for name in arguments.only or names:
            for size in arguments.size or ["small", "base"] if name != "data" else ["small"]:
                getattr(benchmarks, name)(size)


if __name__ == "__main__":
    main()
