import os
from pathlib import Path

import jax
import pytest

import dicefactory as dice


@pytest.fixture(scope="session", autouse=True)
def _shared_compilation(tmp_path_factory):
    """The workers compile much the same code, so they share it."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or tmp_path_factory.getbasetemp().parent / "compiled"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="module", autouse=True)
def _room_for_compiled_code():
    """Each compiled kernel takes memory maps, and Linux allows a process only 65,530 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()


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


@pytest.fixture(scope="session")
def two_clusters():
    """A factory whose two clusters stand well apart."""
    params = {"weight": [0.6, 0.4], "concentration": [[20, 8, 2, 2], [3, 3, 9, 15]]}
    return dice.from_params(dice.DirichletMixture(2), params)


@pytest.fixture(scope="session")
def clustered(two_clusters):
    return two_clusters.simulate([60] * 120)
