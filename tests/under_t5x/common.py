"""The model, the data and the processes of the tests that run stock t5x."""

import dataclasses
import os
import subprocess
import sys

import jax

from tests import support
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.formats.t5x import write_t5x
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.model.weights import random_weights
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.stream import Segment

# Adafactor factors only dimensions of 128 or more, so the matrices have both kinds.
ORIGINAL = dataclasses.replace(
    support.TOY_CONFIG, emb_dim=128, num_heads=4, head_dim=48, mlp_dim=256, num_decoder_layers=1
)
LENGTHS = {"inputs": 64, "targets": 16}
STEPS, ROWS, QUESTIONS = 20, 4, 12
TASK = "narrativeqa"


def mesh():
    return make_mesh(MeshShape(), jax.devices()[:1])


def export_random(config, folder):
    weights = random_weights(config, mesh(), seed=0)
    model = StoredModel(
        config=config,
        vocabulary=Vocabulary(support.toy_vocabulary()),
        read=lambda name, index: weights[name][index],
    )
    folder.mkdir()
    write_t5x(model, folder)
    return folder


def examples(count, seed):
    return [
        Example(
            id=row["id"],
            format=Format.ABSTRACTIVE,
            question=row["question"],
            context=row["context"],
            answers=(row["answer"],),
        )
        for row in support.questions(count, seed)
    ]


def python(*arguments, cwd=None, devices=1):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | flags | {"HF_HUB_OFFLINE": "1"},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    return support.finish(process)


def repacked(batches):
    """seqio's batches in our own layout, with the same examples in each row."""

    def segments(batch, row, tokens, stack):
        ids = batch[f"{stack}_segment_ids"][row]
        return [batch[tokens][row][ids == number] for number in range(1, ids.max() + 1)]

    def pairs(batch, row):
        inputs = segments(batch, row, "encoder_input_tokens", "encoder")
        targets = segments(batch, row, "decoder_target_tokens", "decoder")
        return [Segment(*pair) for pair in zip(inputs, targets, strict=True)]

    steps = [
        [pairs(batch, row) for row in range(len(batch["encoder_positions"]))] for batch in batches
    ]
    shape = fit_shape(steps, length=LENGTHS["inputs"], microbatches=1, shards=1)
    return [make_batch(rows, shape) for rows in steps]
