"""Time whole processes, each with nothing compiled yet, beside their peers in the same run.

Usage: DICEFACTORY_DATA=FOLDER python benchmarks/speed.py [twins] [protein] [network] [bigrams] [compare]

The peers are Debian's: apt-get install r-bioc-dirichletmultinomial hmmer-examples
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dicefactory as dice

EASEL = Path("/usr/share/doc/hmmer/examples/easel/miniapps/esl-mixdchlet.gz")


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output)


def python(code):
    return run(sys.executable, "-c", f"import dicefactory as dice\n{code}")


def command(*arguments):
    return run(sys.executable, "-m", "dicefactory", *arguments, "--json")


def data(name):
    return Path(os.environ["DICEFACTORY_DATA"]) / name


def twins(scratch):
    ours = python(
        "counts = dice.example('twins')\n"
        "for size in range(1, 8): print(dice.fit(dice.DirichletMixture(size), counts, 'evidence').log_evidence)"
    )
    counts = dice.example("twins")
    counts.to_frame().to_csv(scratch / "twins.csv")
    peer = run(
        "Rscript",
        "-e",
        "suppressMessages(library(DirichletMultinomial));"
        f"x <- as.matrix(read.csv('{scratch}/twins.csv', row.names=1));"
        "for (k in 1:7) { f <- dmn(x, k, seed=1); cat(mixturewt(f)$pi, fitted(f), '\\n') }",
    )
    print(f"Twins, 1 to 7 components: {ours}; dmn {peer}; {peer.seconds / ours.seconds:.1f} times as fast")
    for size, (value, line) in enumerate(zip(ours.output.split(), peer.output.splitlines(), strict=True), 1):
        numbers = np.array(line.split(), float)
        params = {"weight": numbers[:size], "concentration": numbers[size:].reshape(size, -1)}
        theirs = dice.from_params(dice.DirichletMixture(size), params).score(counts).sum()
        print(f"  {size}: log evidence {float(value):,.1f}; at dmn's fit {theirs:,.1f}")


def protein(scratch):
    ours = command("fit", data("protein/train.csv.gz"), "-m", "mixture:9", "--objective", "evidence")
    counts, easel = dice.read_counts(data("protein/train.csv.gz")), scratch / "esl-mixdchlet"
    np.savetxt(scratch / "counts.txt", counts.to_frame(), fmt="%d")
    easel.write_bytes(gzip.decompress(EASEL.read_bytes()))
    easel.chmod(0o755)
    peer = run(easel, "fit", "-s", 1, 9, 20, scratch / "counts.txt", scratch / "mixture.txt")
    numbers = np.loadtxt(scratch / "mixture.txt", skiprows=1)
    theirs = dice.from_params(dice.DirichletMixture(9), {"weight": numbers[:, 0], "concentration": numbers[:, 1:]})
    print(f"Protein, 9 components: {ours}; esl-mixdchlet {peer}; {peer.seconds / ours.seconds:.1f} times as fast")
    per_column = json.loads(ours.output)["log_evidence"] / len(counts)
    print(f"  a column: {per_column:.4f}; Easel {theirs.score(counts).mean():.4f}")


def network(scratch):
    counts = dice.read_counts(data("protein/train.csv.gz"))
    near = np.flatnonzero(abs(counts.totals - 177) < 25)
    chosen = counts[np.random.default_rng(0).choice(near, 60, replace=False)]
    chosen.to_frame().to_csv(scratch / "columns.csv")
    for objective in ("map", "evidence"):
        ours = command("fit", scratch / "columns.csv", "-m", "network:13", "--objective", objective)
        converged = json.loads(ours.output)["converged"]
        print(f"13 latents, 60 columns of {chosen.totals.mean():.0f}, {objective}: {ours}; converged: {converged}")


def bigrams(scratch):
    ours = python(f"""
import gzip, re, numpy as np, scipy.sparse
text = gzip.open({str(data("text/pride_and_prejudice.txt.gz"))!r}, "rt", encoding="utf-8").read().lower()
words = np.unique(re.findall(r"[a-z]+(?:'[a-z]+)?", text), return_inverse=True)[1]
counts = scipy.sparse.coo_array((np.ones(len(words) - 1), (words[:-1], words[1:])), (words.max() + 1,) * 2)
fit = dice.fit(dice.Dirichlet(), counts, "evidence")
print(f"alpha {{float(fit.params['alpha']):.2f}}, log evidence {{fit.log_evidence:.2f}}")""")
    print(f"Word bigrams: {ours}; {ours.output.strip()}")


def compare(scratch):
    for name in ("toy1", "twins", "pfam"):
        ours = command("compare", f"example:{name}")
        print(f"compare example:{name}: {ours}; {json.loads(ours.output)['verdict']}")


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (twins, protein, network, bigrams, compare)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name](Path(folder))
