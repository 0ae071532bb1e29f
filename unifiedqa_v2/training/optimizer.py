"""Any Optax transformation, with its whole state in a form that a checkpoint can hold."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax.sharding import PartitionSpec

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.stacks import is_stacked, stack, unstack
from unifiedqa_v2.model.weights import Weights

# Nested dictionaries of arrays. `count` is the number of updates so far.
OptimizerState = dict[str, Any]
# With averaging, a run's weights are the average, and the state holds those that it trains.
_UNAVERAGED = "unaveraged"


class Optimizer:
    """The transformation always sees one layer's arrays, so stacking them changes no result."""

    def __init__(
        self,
        make: Callable[..., optax.GradientTransformation],
        schedule: optax.Schedule,
        *,
        name: str = "",
        per_array: bool = False,
        averaging: float = 0.0,
    ) -> None:
        """`make` gets each step's `learning_rate` as a number, so no schedule adds to the state.

        `per_array` promises that no array's update depends on another array, or on its name.
        Then a stack of layers is updated in one piece, and need not be taken apart.
        """
        self._make, self.schedule, self.name = make, schedule, name
        self._per_array, self._averaging = per_array, averaging

    def describe(self) -> dict[str, Any]:
        """What a checkpoint's state depends on. Also finds a transformation that cannot be used."""
        weights = {"kernel": jax.ShapeDtypeStruct((128, 128), jnp.float32)}
        try:
            state = jax.eval_shape(self.init, weights)
            jax.eval_shape(self.update, weights, weights, state)
        # A user's function may raise anything.
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"OPTIMIZER or LEARNING_RATE cannot be used: {cause}") from None
        arrays = traverse_util.flatten_dict(state, sep="/").items()
        fields = (f"{path.removesuffix('/kernel')} {array.dtype}" for path, array in arrays)
        return {"name": self.name, "state": ", ".join(sorted(fields))}

    def bytes_per_parameter(self, trainable: Any) -> int:
        """Of the state, for abstract weights. Adafactor's rounds to 0."""
        # Tracing every weight would take a second, so one stands for all of its shape.
        by_shape = {weight.shape: {name: weight} for name, weight in trainable.items()}
        states = {shape: jax.eval_shape(self.init, one) for shape, one in by_shape.items()}
        state = jax.tree.leaves([states[weight.shape] for weight in trainable.values()])
        parameters = sum(math.prod(weight.shape) for weight in trainable.values())
        return round(sum(array.size * array.dtype.itemsize for array in state) / parameters)

    def init(self, trainable: Weights) -> OptimizerState:
        """For weights that are not stacked."""
        count = jnp.int32(0)
        state = _by_name(self._at(count).init(trainable), count=count)
        return state | ({_UNAVERAGED: jax.tree.map(jnp.copy, trainable)} if self._averaging else {})

    def trained(self, weights: Weights, state: OptimizerState) -> Weights:
        """Where the gradient is taken."""
        return state.get(_UNAVERAGED, weights)

    def update(
        self, weights: Weights, gradients: Weights, state: OptimizerState
    ) -> tuple[Weights, OptimizerState]:
        before, count = self.trained(weights, state), state["count"]
        state = {field: arrays for field, arrays in state.items() if field != _UNAVERAGED}
        update = functools.partial(self._update, self._at(count))
        if not any(map(is_stacked, gradients)):
            trained, state = update(before, gradients, state)
        elif self._per_array:
            trained, state = _update_stacks(update, before, gradients, state)
        else:
            trained, state = map(stack, update(*map(unstack, (before, gradients, state))))
        if not self._averaging:
            return trained, state
        # The decay grows to its setting, so that a short run is not mostly its start.
        decay = jnp.minimum(self._averaging, (1 + count) / (10 + count))
        averaged: Any = optax.incremental_update(trained, weights, 1 - decay)
        return averaged, state | {_UNAVERAGED: trained}

    def _at(self, count: jax.Array) -> optax.GradientTransformation:
        return self._make(learning_rate=self.schedule(count))

    @staticmethod
    def _update(
        transformation: optax.GradientTransformation,
        weights: Weights,
        gradients: Weights,
        state: OptimizerState,
    ) -> tuple[Weights, OptimizerState]:
        stored = traverse_util.flatten_dict(state)
        shapes = jax.eval_shape(transformation.init, weights)
        before = jax.tree.map_with_path(lambda path, _: stored[_name(path)], shapes)
        updates, after = transformation.update(gradients, before, weights)
        trained: Any = optax.apply_updates(weights, updates)
        return trained, _by_name(after, count=state["count"] + 1)


def _update_stacks(
    update: Callable, weights: Weights, gradients: Weights, state: OptimizerState
) -> tuple[Weights, OptimizerState]:
    before = traverse_util.flatten_dict(state)
    trained: Weights = {}
    after: dict[Any, Any] = {}
    for name, weight in weights.items():
        # Counts belong to no weight. They are the same for every layer.
        axes: dict[Any, int | None] = {path: 0 for path in before if path[-1] == name}
        axes |= {path: None for path in before if path[-1] not in weights}
        own = traverse_util.unflatten_dict({path: before[path] for path in axes})
        own_axes = traverse_util.unflatten_dict(axes)
        apply = jax.vmap(update, (0, 0, own_axes), (0, own_axes)) if is_stacked(name) else update
        updated, own = apply({name: weight}, {name: gradients[name]}, own)
        trained |= updated
        after |= traverse_util.flatten_dict(own)
    return trained, traverse_util.unflatten_dict(after)


def shard_like_weights(state: OptimizerState, weights: Any, replicated: Any) -> OptimizerState:
    """For abstract arrays. A factored moment is sharded like the one axis that has its length."""

    def shard(path: jax.tree_util.KeyPath, array: Any) -> Any:
        weight, sharding = weights.get(_name(path)[-1]), replicated
        if weight is not None and weight.shape == array.shape:
            sharding = weight.sharding
        elif weight is not None and array.ndim == 1 and weight.shape.count(array.size) == 1:
            axis = weight.sharding.spec[weight.shape.index(array.size)]
            sharding = replicated.update(spec=PartitionSpec(axis))
        return array.update(sharding=sharding)

    return jax.tree.map_with_path(shard, state)


def _by_name(state: Any, count: jax.Array) -> OptimizerState:
    arrays = {_name(path): array for path, array in jax.tree.leaves_with_path(state)}
    return traverse_util.unflatten_dict(arrays | {("count",): count})


def _name(path: jax.tree_util.KeyPath) -> tuple[str, ...]:
    """The fields of a chain's first stage need no prefix: Adafactor's are `v_row`, `v_col`, `v`."""
    if path[0] == jax.tree_util.SequenceKey(0) and isinstance(path[1], jax.tree_util.GetAttrKey):
        path = path[1:]
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)
