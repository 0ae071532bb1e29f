"""Any Optax transformation, with its whole state in a form that a checkpoint can hold."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

from unifiedqa_v2.model.weights import Weights

# Nested dictionaries of arrays. `count` is the number of updates so far.
OptimizerState = dict[str, Any]


class Optimizer:
    def __init__(self, transformation: optax.GradientTransformation) -> None:
        self._transformation = transformation

    def init(self, trainable: Weights) -> OptimizerState:
        return _by_name(self._transformation.init(trainable), count=jnp.int32(0))

    def update(
        self, weights: Weights, gradients: Weights, state: OptimizerState
    ) -> tuple[Weights, OptimizerState]:
        """A weight that has no gradient stays as it is."""
        trainable, stored = (
            {name: weights[name] for name in gradients},
            traverse_util.flatten_dict(state),
        )
        shapes = jax.eval_shape(self._transformation.init, trainable)
        before = jax.tree.map_with_path(lambda path, _: stored[_name(path)], shapes)
        updates, after = self._transformation.update(gradients, before, trainable)
        trained: Any = optax.apply_updates(trainable, updates)
        return weights | trained, _by_name(after, count=state["count"] + 1)


def shard_like_weights(state: OptimizerState, weights: Any, replicated: Any) -> OptimizerState:
    """For abstract arrays. Adafactor's factored moments are vectors, too small to shard."""

    def shard(path: jax.tree_util.KeyPath, array: Any) -> Any:
        weight = weights.get(_name(path)[-1])
        is_alike = weight is not None and weight.shape == array.shape
        return array.update(sharding=weight.sharding if is_alike else replicated)

    return jax.tree.map_with_path(shard, state)


def _by_name(state: Any, count: jax.Array) -> OptimizerState:
    arrays = {_name(path): array for path, array in jax.tree.leaves_with_path(state)}
    return traverse_util.unflatten_dict(arrays | {("count",): count})


def _name(path: jax.tree_util.KeyPath) -> tuple[str, ...]:
    """The fields of a chain's first stage need no prefix: Adafactor's are `v_row`, `v_col`, `v`."""
    if path[0] == jax.tree_util.SequenceKey(0) and isinstance(path[1], jax.tree_util.GetAttrKey):
        path = path[1:]
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)
