"""Tells one model from another by content, without reading a large one whole."""

import dataclasses
import hashlib
import importlib.metadata
import json

import jax

from unifiedqa_v2.evaluation.config import EvalConfig
from unifiedqa_v2.evaluation.results import Setup
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model import devices
from unifiedqa_v2.model.formats.run import SavedWeights
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import inference_layout
from unifiedqa_v2.model.weights import count_parameters
from unifiedqa_v2.qa.templates import template_named
from unifiedqa_v2.storage.run_folder import RunFolder


def describe_setup(stored: StoredModel, config: EvalConfig) -> Setup:
    layout = inference_layout(stored.config, devices.Machine.of(jax.devices()), config.overrides)
    lengths = config.lengths or stored.lengths
    return Setup(
        model=config.model,
        step=stored.step,
        model_fingerprint=model_fingerprint(stored),
        input_length=lengths.inputs,
        target_length=lengths.targets,
        dtype=layout.execution.precision,
        template=template_named(config.template or stored.template).name,
        min_score=config.min_score,
        parameters=count_parameters(stored.config),
        version=importlib.metadata.version("unifiedqa-v2"),
    )


def describe_reader(name: str, run: RunFolder) -> Setup:
    """BiDAF and FastQA take words and point at spans, so they have no lengths in tokens."""
    manifest, weights = run.manifest(), SavedWeights(run, user_path(name))
    return Setup(
        model=name,
        step=weights.step,
        model_fingerprint=_digest(manifest["model"], manifest["vocabulary"], weights.checksums),
        input_length=0,
        target_length=0,
        dtype="float32",
        version=importlib.metadata.version("unifiedqa-v2"),
    )


def model_fingerprint(stored: StoredModel) -> str:
    checksums = stored.identifying_checksums()
    return _digest(dataclasses.asdict(stored.config), stored.vocabulary.fingerprint, checksums)


def _digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
