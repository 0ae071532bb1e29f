"""Arrays of all the layers in one, along a first axis, which is the form that `scan` reads.

`encoder/layers/mlp/wo/kernel` stacks `encoder/layers_0/mlp/wo/kernel`, `encoder/layers_1/...`.
These functions take weights, or any nested dictionaries of arrays that are named after weights.
The arrays may be abstract.
"""

import collections
import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from unifiedqa_v2.model.sharding import is_on_one_cpu

_LAYER = re.compile(r"/layers_(\d+)/")
_STACK = "/layers/"

Named = dict[str, Any]


def is_stacked(name: str) -> bool:
    return _STACK in name


def stack(arrays: Named, *, delete: bool = False) -> Named:
    """`delete` frees the layers of each stack once it is made, so that two copies need not fit."""
    stacked, layers = {}, collections.defaultdict[str, dict[int, Any]](dict)
    for name, array in arrays.items():
        if isinstance(array, dict):
            stacked[name] = stack(array, delete=delete)
        elif match := _LAYER.search(name):
            layers[name.replace(match[0], _STACK)][int(match[1])] = array
        else:
            stacked[name] = array
    for name, by_number in layers.items():
        parts = [by_number[number] for number in range(len(by_number))]
        stacked[name] = _apply(_join, parts, lambda axes: (None, *axes))
        for part in parts if delete else ():
            part.delete()
    return stacked


def unstack(arrays: Named, *, delete: bool = False) -> Named:
    by_layer = {}
    for name, array in arrays.items():
        if isinstance(array, dict):
            by_layer[name] = unstack(array, delete=delete)
        elif is_stacked(name):
            for number, part in enumerate(_apply(_split, [array], lambda axes: axes[1:])):
                by_layer[name.replace(_STACK, f"/layers_{number}/")] = part
            if delete:
                array.delete()
        else:
            by_layer[name] = array
    return by_layer


def _join(parts: list[Any], library: ModuleType = jnp) -> Any:
    return library.stack(parts)


def _split(stacks: list[Any], library: ModuleType = jnp) -> tuple[Any, ...]:
    return library.unstack(*stacks)


def _apply(function: Callable, arrays: list[Any], new_axes: Callable[[tuple], tuple]) -> Any:
    """Keeps each shard on its device."""
    before = None if isinstance(arrays[0], jax.core.Tracer) else arrays[0].sharding
    after = None
    if isinstance(before, NamedSharding):
        after = before.update(spec=PartitionSpec(*new_axes(tuple(before.spec))))
    if isinstance(arrays[0], jax.ShapeDtypeStruct):
        return jax.tree.map(lambda x: x.update(sharding=after), jax.eval_shape(function, arrays))
    if before and is_on_one_cpu(arrays[0]):
        # NumPy spares a compilation for each shape.
        return jax.device_put(
            function([*map(np.asarray, arrays)], np), after or before, may_alias=False
        )
    return _compiled(function, after)(arrays)


@functools.cache
def _compiled(function: Callable, sharding: NamedSharding | None) -> Callable:
    return jax.jit(function, out_shardings=sharding)
