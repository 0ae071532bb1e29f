"""Every file in gin/models means under t5x what it means to us."""

import json

from tests import support
from tests.under_t5x.common import python
from unifiedqa_v2 import locations
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.weights import count_parameters

# Stands in for t5x.train, and reports what the gin files would pass to it.
DESCRIBE_SIZES = """
import json, math, sys
import gin, jax
from t5x import train as script, utils

def train(model, checkpoint_cfg, partitioner, train_dataset_cfg, total_steps, **others):
    found = {
        "architecture": vars(model.module.config),
        "checkpoint": checkpoint_cfg.restore.path,
        "kept": checkpoint_cfg.save.checkpoint_steps[:-1],
        "partitions": partitioner._num_partitions,
        "rows": train_dataset_cfg.batch_size,
        "steps": total_steps,
    }
    if size == "11b":
        shapes = {"encoder_input_tokens": (8, 512), "decoder_input_tokens": (8, 100)}
        state = utils.TrainStateInitializer(
            model.optimizer_def, model.get_initial_variables, shapes, partitioner
        )
        def held(weight, axes):
            sharding = jax.sharding.NamedSharding(partitioner.mesh, axes or jax.P())
            return math.prod(sharding.shard_shape(weight.shape))
        weights, axes = state.global_train_state_shape.params, state.train_state_axes.params
        found["held"] = sum(jax.tree.leaves(jax.tree.map(held, weights, axes)))
    return found

train = gin.configurable(train)
gin.add_config_file_search_path(sys.argv[1])
gin.add_config_file_search_path(script._DEFAULT_GIN_SEARCH_PATHS[0])
for size in sys.argv[2:]:
    gin.clear_config()
    files = ["t5x/train.gin", f"models/{size}.gin", "recipes/unifiedqa_v2.gin"]
    gin.parse_config_files_and_bindings(files, ["MODEL_DIR = 'unused'"])
    print(json.dumps(train()))
"""


def test_every_size_gets_the_recipe_and_11b_is_partitioned(tmp_path):
    sizes = [
        path.stem for path in locations.GIN_DIR.glob("models/*.gin") if "t5_1" not in path.stem
    ]
    result = python("-c", DESCRIBE_SIZES, locations.GIN_DIR, *sizes, cwd=tmp_path, devices=8)
    described = dict(zip(sizes, map(json.loads, result.stdout.splitlines()), strict=True))
    for size, theirs in described.items():
        files = [f"models/{size}.gin", "recipes/unifiedqa_v2.gin"]
        ours = support.training_config(*files)
        shared = theirs["architecture"].keys() & vars(ours.architecture).keys()
        assert (
            T5Config(**{name: theirs["architecture"][name] for name in shared}) == ours.architecture
        )
        assert (theirs["rows"], theirs["steps"], theirs["kept"]) == (
            ours.batch_size,
            350_000,
            [250_000],
        )
        if ours.initial_checkpoint:
            assert size.removeprefix("flan_") in theirs["checkpoint"].lower()
            assert ("flan" in size) == ("flan" in theirs["checkpoint"])
        if size == "11b":
            assert theirs["partitions"] == 8
            assert theirs["held"] < 1.001 * count_parameters(ours.architecture) / 8
