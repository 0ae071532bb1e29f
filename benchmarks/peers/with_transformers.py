"""transformers on PyTorch, with batches grouped by length."""

import random
from collections.abc import Iterator

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from benchmarks.workload import DROPOUT_RATE, TARGET_LENGTH, Pair, timed

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_IGNORED_LABEL = -100


def matrix_rate(dtype: str = "float32", size: int = 2048) -> float:
    matrix = torch.ones(size, size, dtype=getattr(torch, dtype))
    return 2 * size**3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(10))


def train(
    model: str | dict,
    pairs: list[Pair],
    *,
    tokens: int,
    steps: int,
    compiled: bool = False,
    autocast: bool = _DEVICE == "cuda",
    lora_rank: int | None = None,
) -> float:
    """Real tokens a second. `model` is a name, or a config for random weights."""
    t5 = _load(model, torch.bfloat16 if lora_rank and autocast else torch.float32).train()
    if lora_rank:
        import peft

        # This changes the layers in place.
        peft.get_peft_model(t5, peft.LoraConfig(r=lora_rank, target_modules="all-linear"))
        adapters = [weight for weight in t5.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(adapters, lr=1e-3, weight_decay=0, fused=True)
    else:
        optimizer = transformers.Adafactor(t5.parameters(), lr=1e-3, relative_step=False)
    # Block by block, as PyTorch advises for repeated layers: whole, it compiles for many minutes.
    for block in [*t5.encoder.block, *t5.decoder.block] if compiled else ():
        block.compile(dynamic=True)
    batches = list(_by_length(pairs, tokens))
    # Evenly over the lengths, so that a few steps are typical of all.
    chosen = [batches[int((n + 0.5) * len(batches) / steps)] for n in range(steps)]
    random.Random(0).shuffle(chosen)

    def take(batches: list[list[int]]) -> None:
        for batch in batches:
            inputs = _pad([pairs[index][0] for index in batch], 0)
            labels = _pad([pairs[index][1] for index in batch], _IGNORED_LABEL)
            with torch.autocast(_DEVICE, torch.bfloat16, enabled=autocast):
                loss = t5(inputs, attention_mask=inputs > 0, labels=labels, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    take(chosen if _DEVICE == "cuda" or compiled else [chosen[0][:1]])
    seconds, _ = timed(lambda: take(chosen))
    return sum(len(part) for batch in chosen for index in batch for part in pairs[index]) / seconds


def answer(
    model: str | dict, pairs: list[Pair], *, tokens: int, autocast: bool = False
) -> tuple[float, list[list[int]]]:
    """Seconds, and the tokens. With random weights, each answer is as long as its target."""
    t5 = _load(model, torch.bfloat16 if _DEVICE == "cuda" else torch.float32).eval()
    generated: list[list[int]] = [[] for _ in pairs]

    def run(batches: list[list[int]]) -> None:
        for batch in batches:
            inputs = _pad([pairs[index][0] for index in batch], 0)
            limits = {"max_new_tokens": TARGET_LENGTH}
            if isinstance(model, dict):
                longest = max(len(pairs[index][1]) for index in batch)
                limits = {"min_new_tokens": longest, "max_new_tokens": longest}
            rows = t5.generate(inputs, attention_mask=inputs > 0, **limits).tolist()
            for index, row in zip(batch, rows, strict=True):
                generated[index] = row

    # On a GPU the best batch is the largest that fits, with its caches for the longest answer.
    batches = list(_by_length(pairs, tokens, TARGET_LENGTH if _DEVICE == "cuda" else 0))
    with torch.inference_mode(), torch.autocast(_DEVICE, torch.bfloat16, enabled=autocast):
        run([batches[0][:2]])
        return timed(lambda: run(batches))[0], generated


def questions_per_second(model: dict, pairs: list[Pair], *, tokens: int) -> float:
    return len(pairs) / answer(model, pairs, tokens=tokens)[0]


def _load(model: str | dict, dtype: torch.dtype) -> transformers.PreTrainedModel:
    auto = transformers.AutoModelForSeq2SeqLM
    if isinstance(model, str):
        return auto.from_pretrained(model, dropout_rate=DROPOUT_RATE, dtype=dtype).to(_DEVICE)
    with torch.device(_DEVICE):
        config = transformers.T5Config(**model, dropout_rate=DROPOUT_RATE, decoder_start_token_id=0)
        return auto.from_config(config, dtype=dtype)


def _by_length(pairs: list[Pair], tokens: int, spare: int = 0) -> Iterator[list[int]]:
    """Batches of like length, of at most this many positions with `spare` more in each row."""
    batch: list[int] = []
    for index in sorted(range(len(pairs)), key=lambda index: len(pairs[index][0])):
        if batch and (len(batch) + 1) * (len(pairs[index][0]) + spare) > tokens:
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _pad(sequences: list[list[int]], value: int) -> torch.Tensor:
    return pad_sequence([*map(torch.tensor, sequences)], True, value).to(_DEVICE)
