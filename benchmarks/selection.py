"""How often does the default `compare` pick the true family and size? Usage: selection.py [NUMBER ...]"""

import sys
import time

from problems import problem

import dicefactory as dice


def main(numbers):
    wins = 0
    for number in numbers:
        truth, depth, counts = problem(number)
        start = time.perf_counter()
        result = dice.compare(counts)
        wins += result.best.model.name == truth
        print(
            f"{number:2} {counts.shape[1]:3} categories, {depth:7} {truth:19} -> {result.best.model.name:19} "
            f"p = {result.probabilities.iloc[0]:.2f}, decided: {result.decided}, {time.perf_counter() - start:.0f} s",
            flush=True,
        )
    print(f"The truth won {wins} of {len(numbers)}.")


if __name__ == "__main__":
    main([int(number) for number in sys.argv[1:]] or range(50))
