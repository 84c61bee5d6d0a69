"""Real rates and sequences. `example` has the tables of counts."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd

from .errors import InputError
from .files import PathLike
from .readers.flat.grids import read_table
from .readers.sequences import read_sequence
from .throws import Throws

_FOLDER = Path(__file__).parent / "examples"
_KIDNEY_URL = (
    "https://raw.githubusercontent.com/robinryder/BDA-kidney/"
    "a9a59a25111243b49cb3ee2aa9da52fdb0a35fde/KidneyCancerClean.csv"
)
_KIDNEY_SHA256 = "e91233379946e949c0a7dcd3c7b0a662cf4db7b7784bcabcdd1dca385fb0b996"


def north_carolina() -> pd.DataFrame:
    """Sudden infant ``deaths`` and ``births`` in 100 counties in 1974–78, and again in 1979–84 (Cressie 1993).

    >>> int(north_carolina()["deaths"].sum())
    667
    """
    return read_table(_FOLDER / "north_carolina.csv").set_index("county")


def north_carolina_shapes() -> dict[str, list[np.ndarray]]:
    """Each county's outlines, as arrays of (longitude, latitude)."""
    shapes = json.loads((_FOLDER / "north_carolina.json").read_bytes())
    return {county: [np.array(ring) for ring in rings] for county, rings in shapes.items()}


def kidney_cancer(path: PathLike | None = None) -> pd.DataFrame:
    """Kidney cancer ``deaths`` and ``person_years`` of white men in each US county, 1980–89.

    The table is Robin Ryder's copy (MIT licence) of the one in Gelman et al., *Bayesian Data Analysis*, 2.7. It is
    downloaded once and cached, unless `path` names a copy of ``KidneyCancerClean.csv``. Either way its hash is checked.
    """
    if path is None:
        import pooch  # slow to import

        try:
            path = pooch.retrieve(_KIDNEY_URL, _KIDNEY_SHA256, path=pooch.os_cache("dicefactory"))
        except (OSError, ValueError) as error:
            raise InputError(f"Could not fetch {_KIDNEY_URL}; pass the path of a copy. ({error})") from error
    elif hashlib.sha256(Path(path).read_bytes()).hexdigest() != _KIDNEY_SHA256:
        raise InputError(f"{path} is not a copy of {_KIDNEY_URL}: its hash differs.")
    table = read_table(path).set_index("Location").rename_axis("county")
    totals = {
        name: table[column] + table[f"{column}.2"] for name, column in (("deaths", "dc"), ("person_years", "pop"))
    }
    return pd.DataFrame({"state": table["state"].str.title(), "fips": table["fips"].map("{:05}".format), **totals})


def coal() -> pd.Series:
    """The number of British coal-mining disasters in each year from 1851 to 1962 (Jarrett 1979)."""
    return read_table(_FOLDER / "coal.csv").set_index("year")["disasters"]


def phage_lambda() -> Throws:
    """The 48,502 bases of phage lambda (NCBI RefSeq NC_001416)."""
    return read_sequence(_FOLDER / "lambda.fa.gz")
