"""How often does the default `compare` find the true structure? Usage: selection.py [NUMBER ...]"""

import sys
import time
from collections import Counter

from problems import N_CLEAR, N_WEAK, problem

import dicefactory as dice

#: The verdicts that are right where the signal is weak.
SIMPLER = {"clusters": {"blob"}, "factors": {"blob"}, "both": {"blob", "clusters", "factors"}}


def main(numbers):
    tally = Counter()
    for number in numbers:
        truth, start, weak = problem(number), time.perf_counter(), number >= N_CLEAR
        result = dice.compare(truth.counts)
        right = {truth.structure} | (SIMPLER[truth.structure] if weak else set())
        outcome = "right" if result.structure in right else "wrong" if result.structure else "undecided"
        tally["weak" if weak else "clear", outcome] += 1
        print(
            f"{number:2} {outcome:9} {truth.structure:8} -> {result.structure!s:8} "
            f"{time.perf_counter() - start:3.0f} s; {truth.description}; "
            f"outliers {truth.outliers} -> {list(result.outliers)}",
            flush=True,
        )
    print(dict(tally))


if __name__ == "__main__":
    main([int(number) for number in sys.argv[1:]] or range(N_CLEAR + N_WEAK))
