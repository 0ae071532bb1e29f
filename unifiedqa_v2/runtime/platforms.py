"""Which kind of device the user has asked for, found without importing JAX."""

import importlib.util
import os
import pkgutil


def accelerator_is_wanted() -> bool:
    """By JAX_PLATFORMS, which the launchers set, or else by an installed plugin."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return not platforms.startswith("cpu")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    plugins = importlib.util.find_spec("jax_plugins")
    installed = plugins and any(pkgutil.iter_modules(plugins.submodule_search_locations))
    return bool(installed or importlib.util.find_spec("libtpu"))
