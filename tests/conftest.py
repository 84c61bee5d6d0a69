import os
from pathlib import Path

import jax
import pytest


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
