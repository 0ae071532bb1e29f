import os
import pathlib

import hypothesis
import pytest

# Google's libraries otherwise look for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["JAX_PLATFORMS"] = "cpu"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """The folder of real samples, with data/ and bench/ inside. They are not ours to ship."""
    if not os.environ.get("UQA_SAMPLES"):
        pytest.skip("UQA_SAMPLES is not set")
    return pathlib.Path(os.environ["UQA_SAMPLES"])
