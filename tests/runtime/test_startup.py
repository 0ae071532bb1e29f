"""An accelerator that was asked for is used, or the command says why not."""

import os
import subprocess
import sys

import pytest

from tests import support

BROKEN_PLUGIN = "def initialize(): raise RuntimeError('cuInit failed: the driver is too old')"


def answer(toy_run, expect, *, platforms="", before="", **env):
    command = [sys.executable, "-c", f"{before}\n{support.MAIN}", "answer", "--model", toy_run]
    env = os.environ | {"JAX_PLATFORMS": platforms} | {name: str(x) for name, x in env.items()}
    command += ["-q", "first word?", "-c", "red town"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == expect, done.stderr
    return done.stderr.splitlines()


def test_a_plugin_that_fails_stops_the_command_unless_the_cpu_is_chosen(toy_run, tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/broken.py").write_text(BROKEN_PLUGIN)
    installed = f"import sys; sys.path.append({str(tmp_path)!r})"
    [line] = answer(toy_run, 1, before=installed)
    assert "the driver is too old" in line and "JAX_PLATFORMS=cpu" in line
    assert answer(toy_run, 0, before=installed, platforms="cpu") == [
        "Answering on 1 CPU in float32, with the unifiedqa template"
    ]


@pytest.mark.parametrize("platforms", ["cuda,cpu", "cuda", "tpu,cpu"])
def test_a_platform_that_a_launcher_named_must_start(platforms, toy_run):
    [line] = answer(toy_run, 1, platforms=platforms, CUDA_VISIBLE_DEVICES="")
    assert f"JAX_PLATFORMS={platforms} asks for did not start" in line


def test_a_gpu_without_a_plugin_gets_one_line(toy_run):
    present = "from jax._src import hardware_utils as h; h.has_visible_nvidia_gpu = lambda: True"
    hint, _ = answer(toy_run, 0, before=present)
    assert "NVIDIA GPU" in hint and "[cuda]" in hint


@pytest.mark.parametrize("name", ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION", "X"])
def test_the_gpus_plugin_gets_the_users_memory_fraction_or_else_ours(name):
    program = """
from jaxlib import xla_client
from unifiedqa_v2.cli import main
main.app = lambda _: print(xla_client.generate_pjrt_gpu_plugin_options()["memory_fraction"])
main.main()
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env={name: "0.5"})
    assert float(printed) == (0.9 if name == "X" else 0.5)


def test_the_coordinator_listens_where_the_user_says(monkeypatch):
    import jax

    from unifiedqa_v2.runtime import startup

    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: calls.append(named))
    monkeypatch.setenv("UQA_COORDINATOR", "localhost:9")
    for name in ("COUNT", "INDEX"):
        monkeypatch.setenv(f"UQA_PROCESS_{name}", "1")
    startup._join_processes()
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:7")
    startup._join_processes()
    assert [call["coordinator_bind_address"] for call in calls] == ["localhost:9", "127.0.0.1:7"]


@pytest.mark.parametrize(
    ("variable", "shared"),
    [
        ("UQA_CACHE_DIR", True),
        ("UQA_CACHE_DIR", False),
        pytest.param("JAX_COMPILATION_CACHE_DIR", False, marks=pytest.mark.extra),
    ],
)
def test_processes_keep_compiled_programs_only_where_all_see_them(
    variable, shared, toy_run, tmp_path
):
    def own(index):
        folder = tmp_path / str(0 if shared else index)
        return {variable: str(folder), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    support.run_processes(2, "answer", "--model", toy_run, "-q", "cat?", own=own)
    assert any(path.is_file() for path in tmp_path.rglob("*")) == shared
