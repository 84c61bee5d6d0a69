"""The default comparison of real tables. Usage: DICEFACTORY_DATA=FOLDER tables.py [--folds K] NAME ...

NAME is a file in the folder's tables/. With --folds the verdict is cross-validated; on Twins a person's samples stay
together.
"""

import os
import time
from argparse import ArgumentParser
from pathlib import Path

import dicefactory as dice

if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("names", nargs="+")
    parser.add_argument("--folds", type=int)
    arguments = parser.parse_args()
    for name in arguments.names:
        counts, start = dice.read_counts(Path(os.environ["DICEFACTORY_DATA"]) / "tables" / name), time.perf_counter()
        people = counts.rows.str.extract(r"TS(\d+)", expand=False) if arguments.folds and "twins" in name else None
        result = dice.compare(counts, folds=arguments.folds, groups=people)
        print(f"{name}: {time.perf_counter() - start:.0f} s\n{result}", flush=True)
