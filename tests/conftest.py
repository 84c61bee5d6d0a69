import os
from pathlib import Path

import jax
import pytest


@pytest.fixture(scope="session", autouse=True)
def _shared_compilation(tmp_path_factory):
    """The workers compile much the same code, so they share it."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or tmp_path_factory.getbasetemp().parent / "compiled"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session")
def shared_data():
    if "DICEFACTORY_DATA" not in os.environ:
        pytest.skip("DICEFACTORY_DATA does not name the folder of real data")
    return Path(os.environ["DICEFACTORY_DATA"])


@pytest.fixture
def float64():
    """For tests that run a program themselves. All others check that the package needs no such setting."""
    with jax.enable_x64(True):
        yield
