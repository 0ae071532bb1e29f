"""The adapters that a LoRA run starts from: fresh ones, or those of its first model."""

import numpy as np
from jax.sharding import Mesh

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.formats.stored import Adapter, StoredModel
from unifiedqa_v2.model.lora import Lora, adapter_names
from unifiedqa_v2.model.sharding import distribute
from unifiedqa_v2.model.weights import Weights
from unifiedqa_v2.storage.run_folder import RunFolder


def check_can_go_on(lora: Lora, model: StoredModel) -> None:
    """A model that is an adapter is trained further, so the run's must have room for it."""
    if not (adapter := model.adapter):
        return
    remedy = "or merge it first with `uqa export`"
    if adapter.rank > lora.rank:
        raise UserError(f"{model.source} has rank {adapter.rank}; ask for at least that, {remedy}")
    if others := adapter.scales.keys() - {*lora.kernels(model.config)}:
        raise UserError(f"{model.source} adapts {min(others)}; add it to LORA_TARGETS, {remedy}")


def keep_base(base: StoredModel) -> None:
    if base.step is not None and (run := RunFolder.containing(user_path(base.source))):
        run.keep_as_base(base.step)


def first_adapters(
    lora: Lora, config: T5Config, mesh: Mesh, seed: int, earlier: Adapter | None
) -> Weights:
    """With these the model computes what the first model does."""
    rng, specs = np.random.default_rng(seed), lora.specs(config)
    arrays = {
        name: rng.normal(0, spec.stddev or 0, spec.shape).astype(np.float32)
        for name, spec in specs.items()
    }
    if earlier:
        for kernel in earlier.scales:
            down, up = earlier.at_scale(kernel, lora.scale)
            own_down, own_up = (arrays[name] for name in adapter_names(kernel))
            own_down[:, : len(up)], own_up[: len(up)] = down, up
    return {name: distribute(array, mesh, *specs[name].axes) for name, array in arrays.items()}
