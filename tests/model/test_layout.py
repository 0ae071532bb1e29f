import dataclasses

import pytest

from tests import support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.devices import Machine
from unifiedqa_v2.model.layout import Overrides, inference_layout, training_layout
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.weights import count_parameters


def recipe(size):
    return support.training_config(f"models/{size}.gin", "recipes/unifiedqa_v2.gin")


def machine(devices, gigabytes, slices=1):
    return Machine(platform="gpu", devices=devices, slices=slices, device_bytes=gigabytes * 10**9)


@pytest.mark.parametrize(
    ("size", "parameters", "rows"),
    [
        ("small", 60_506_624, 256),
        ("base", 222_903_552, 128),
        ("large", 737_668_096, 64),
        ("3b", 2_851_598_336, 16),
        ("11b", 11_307_321_344, 8),
    ],
)
def test_the_recipe_has_the_papers_sizes(size, parameters, rows):
    config = recipe(size)
    assert count_parameters(config.architecture) == parameters
    assert (config.batch_size, config.steps, config.schedule.kept_steps) == (
        rows,
        350_000,
        (250_000,),
    )


@pytest.mark.parametrize("size", ["small", "flan_small"])
def test_a_gin_file_describes_its_checkpoint(size):
    config = recipe(size)
    assert open_model(config.initial_checkpoint).config == config.architecture


@pytest.mark.parametrize(
    ("size", "devices", "mesh", "remat"),
    [
        ("small", machine(8, 72), MeshShape(data=8), False),
        ("11b", machine(1, 127), MeshShape(), True),
        ("11b", machine(8, 72), MeshShape(fsdp=8), False),
        ("11b", machine(64, 72, slices=8), MeshShape(data=8, model=8), False),
        ("3b", machine(16, 28, slices=2), MeshShape(data=2, fsdp=8), False),
    ],
)
def test_training_layouts(size, devices, mesh, remat):
    config = recipe(size)
    layout = training_layout(
        config.architecture, devices, Overrides(), rows=config.batch_size, length=512
    )
    assert (layout.mesh, layout.execution.remat, layout.execution.dtype) == (
        mesh,
        remat,
        "bfloat16",
    )


def test_answering_splits_a_model_only_as_far_as_it_must():
    model = recipe("11b").architecture
    assert inference_layout(model, machine(8, 36), Overrides()).mesh == MeshShape(data=8)
    assert inference_layout(model, machine(8, 14), Overrides()).mesh == MeshShape(data=2, model=4)
    with pytest.raises(UserError, match=r"MODEL_PARALLELISM is 3; .* \[1, 2, 4, 8\]"):
        inference_layout(model, machine(8, 36), Overrides(model_parallelism=3))


def test_only_the_data_axis_crosses_between_slices(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Device:
        id: int
        slice_index: int
        platform = device_kind = "gpu"

    monkeypatch.setattr("unifiedqa_v2.model.sharding.Mesh", lambda grid, _: grid)
    grid = make_mesh(MeshShape(2, 2, 2), [Device(n, n % 2) for n in range(8)])
    assert [{device.slice_index for device in part.flat} for part in grid] == [{0}, {1}]
