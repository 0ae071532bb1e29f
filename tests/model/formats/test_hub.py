"""Models by name, from a mock of the Hub. It needs no PyTorch, so it runs at any versions."""

import errno
import io
import json
import os
import pathlib
import pickle
import sys
import threading
import types
import zipfile
from unittest import mock

import pytest
import safetensors.numpy
from huggingface_hub import constants, file_download

from tests import support
from tests.model.formats.mock_hub import COMMIT, MockHub
from unifiedqa_v2.errors import Outage, UserError
from unifiedqa_v2.model.formats.hub import STANDARD_VOCABULARY
from unifiedqa_v2.model.formats.huggingface.writing import write_huggingface
from unifiedqa_v2.model.loading import RELEASED, open_model
from unifiedqa_v2.model.weights import EMBEDDING

REPOSITORY = RELEASED["v2-small"]
BIN, INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"


def torch_save(arrays):
    """The zip file that `torch.save` makes of float32 tensors."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})

    class Tensor:
        def __init__(self, name, array):
            storage = types.SimpleNamespace(
                id=("storage", torch.FloatStorage, name, "", array.size)
            )
            self.fields = (storage, 0, array.shape, tuple(step // 4 for step in array.strides))

        def __reduce__(self):
            return utils._rebuild_tensor_v2, self.fields

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return value.id if isinstance(value, types.SimpleNamespace) else None

    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        modules = mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": utils})
        with modules, archive.open("archive/data.pkl", "w") as file:
            Pickler(file, 2).dump({name: Tensor(name, array) for name, array in arrays.items()})
        for name, array in arrays.items():
            archive.writestr(f"archive/data/{name}", array.tobytes())
    return content.getvalue()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    write_huggingface(support.random_model(support.TOY_CONFIG), folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def released(original):
    """The files of a repository like the authors', which has no safetensors."""
    weights = torch_save(safetensors.numpy.load(original["model.safetensors"]))
    return {name: original[name] for name in ("config.json", "spiece.model")} | {BIN: weights}


@pytest.fixture
def hub(released):
    with MockHub() as server:
        server.repositories[REPOSITORY] = released
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def load(hub, original, tmp_path):
    """Has `uqa` export a model, which must be the original. Gives what `uqa` said."""

    def run(model="v2-small", expect=0, **variables):
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "UQA_RETRY_SECONDS": "60"}
        env |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache")}
        env |= {"HF_TOKEN": "", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        # As some mirrors ask for.
        env |= {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
        out = tmp_path / f"export-{len(list(tmp_path.iterdir()))}"
        export = ["export", "--model", model, "--format", "hf", "--out", out]
        hub.requests.clear()
        said = support.uqa(*export, expect=expect, env=env | variables, cwd=tmp_path).stderr
        for name in [] if expect else ["model.safetensors", "spiece.model"]:
            assert (out / name).read_bytes() == original[name]
        assert "Traceback" not in said
        return said

    return run


@pytest.fixture
def cache(tmp_path):
    """Fills the cache as `hf download` does, with no record of the files that do not exist."""

    def fill(files, repository=REPOSITORY):
        folder = tmp_path / "cache" / f"models--{repository.replace('/', '--')}"
        (folder / "snapshots" / COMMIT).mkdir(parents=True)
        (folder / "refs").mkdir()
        (folder / "refs/main").write_text(COMMIT)
        for name, content in files.items():
            (folder / "snapshots" / COMMIT / name).write_bytes(content)

    return fill


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def tokenizer_json(original):
    pieces = support.random_model(support.TOY_CONFIG).vocabulary.processor
    assert pieces.serialized_model_proto() == original["spiece.model"]
    listed = [[pieces.id_to_piece(number), 0] for number in range(len(pieces))]
    return {"tokenizer.json": json.dumps({"model": {"vocab": listed}}).encode()}


def test_a_released_model_is_downloaded_once(hub, load):
    load()
    assert hub.downloads() == ["config.json", BIN, "spiece.model"]
    load()
    assert not hub.requests


@pytest.mark.parametrize("offline", ["0", "1"])
def test_a_cache_that_another_tool_filled_needs_no_network(offline, hub, load, cache, released):
    # As after --include "*.json" "*.bin" "*.model", of a repository that has both formats.
    cache(released | {"model.safetensors.index.json": b'{"weight_map": {"a": "absent"}}'})
    load(HF_HUB_OFFLINE=offline)
    assert not hub.requests


def test_a_cached_tokenizer_json_needs_no_network(hub, load, cache, released, original):
    cache(without(released, "spiece.model") | tokenizer_json(original))
    cache({"spiece.model": original["spiece.model"]}, STANDARD_VOCABULARY)
    load()
    assert not hub.requests


def test_cached_weights_are_not_downloaded_in_another_format(hub, load, cache, released, original):
    cache(without(released, "spiece.model") | tokenizer_json(original))
    hub.repositories[REPOSITORY] = released | original
    load()
    assert hub.downloads() == ["spiece.model"]


def test_missing_shards_are_downloaded(hub, load, cache, released, original):
    weights = safetensors.numpy.load(original["model.safetensors"])
    shard_of = {name: f"{number % 2}.bin" for number, name in enumerate(weights)}
    files = without(released, BIN) | {INDEX: json.dumps({"weight_map": shard_of}).encode()}
    for shard in ("0.bin", "1.bin"):
        files[shard] = torch_save({n: weights[n] for n in weights if shard_of[n] == shard})
    hub.repositories[REPOSITORY] = files
    cache(without(files, "1.bin"))
    assert "no whole copy, with HF_HUB_OFFLINE" in load(expect=2, HF_HUB_OFFLINE="1")
    load()
    assert hub.downloads() == ["1.bin"]


def test_a_mirrors_bare_404_is_a_missing_file(hub, load, cache, released):
    cache(without(released, BIN))
    hub.faults["HEAD"] = [404, 404]
    load()
    assert hub.downloads() == [BIN]


def test_an_outage_is_waited_out(hub, load):
    hub.faults = {"HEAD": [503, "hang up"], "GET": [None, 403, "cut off", None, 500]}
    assert "trying again" in load()
    assert hub.faults == {"HEAD": [], "GET": []}


@pytest.mark.parametrize(("method", "fault"), [("HEAD", 503), ("HEAD", "hang up"), ("GET", 500)])
def test_an_outage_that_lasts_is_no_mistake(method, fault, hub, load, cache, released):
    cache(without(released, "spiece.model"))
    hub.faults[method] = [fault] * 100
    last_line = load(expect=1, UQA_RETRY_SECONDS="0.25").splitlines()[-1]
    name = "spiece.model" if method == "GET" else "added_tokens.json"
    assert last_line.startswith(f"uqa: {name} of {REPOSITORY} cannot be downloaded")
    assert hub.requests.count((method, name)) == 2


@pytest.mark.parametrize(
    ("name", "faults", "offline", "requests", "reason"),
    [
        ("allenai/unifiedqa-t5-smal", [], "0", 1, "Hugging Face has no such model"),
        ("allenai/on-a-mirror", [404, 404], "0", 2, "has no config.json"),
        ("v2-smal", [503], "0", 0, "the short names are v1-small"),
        ("runs/mien", [503], "0", 1, "Hugging Face cannot be asked"),
        ("v2-small", [], "1", 0, "HF_HUB_OFFLINE"),
    ],
)
def test_a_mistake_does_not_wait(name, faults, offline, requests, reason, hub, load, tmp_path):
    (tmp_path / "runs").mkdir()
    hub.faults["HEAD"] = list(faults)
    [line] = load(name, expect=2, HF_HUB_OFFLINE=offline).splitlines()
    assert "there is no such folder" in line
    assert reason in line
    assert len(hub.requests) == requests


def test_a_folder_named_like_the_owner_does_not_hide_a_repository(load, tmp_path):
    (tmp_path / "allenai").mkdir()
    load(REPOSITORY)


def test_a_failing_disk_is_not_taken_for_damage(released, tmp_path, monkeypatch):
    for name, content in released.items():
        (tmp_path / name).write_bytes(content)
    failures, really_open = [errno.EIO, errno.ESTALE], pathlib.Path.open

    def open_or_fail(path, *arguments, **options):
        if path.name == BIN and failures:
            raise OSError(number := failures.pop(), os.strerror(number))
        return really_open(path, *arguments, **options)

    monkeypatch.setattr(pathlib.Path, "open", open_or_fail)
    monkeypatch.setenv("UQA_RETRY_SECONDS", "0")
    with pytest.raises(Outage, match="Stale"):
        open_model(tmp_path)
    monkeypatch.setenv("UQA_RETRY_SECONDS", "1")
    assert open_model(tmp_path).config == support.TOY_CONFIG
    assert not failures


@pytest.mark.parametrize("sharded", [False, True])
def test_a_model_opens_without_its_weights_until_one_is_read(
    sharded, hub, released, tmp_path, monkeypatch
):
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    # Older releases of the library copy it into the second module.
    for module in (constants, file_download):
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    weights, name = released.pop(BIN), "part.bin" if sharded else BIN
    if sharded:
        released[INDEX] = json.dumps({"weight_map": {"shared.weight": name}}).encode()
    with pytest.raises(UserError, match=r"has no part\.bin" if sharded else "has neither"):
        open_model("v2-small", download=False)

    released[name] = weights
    model = open_model("v2-small", download=False)
    assert (model.config, model.bytes_to_download) == (support.TOY_CONFIG, len(weights))
    assert name not in hub.downloads()
    assert model.weight(EMBEDDING).shape == (64, 24) and name in hub.downloads()
    assert not open_model("v2-small", download=False).bytes_to_download
