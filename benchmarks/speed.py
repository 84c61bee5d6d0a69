"""Time each feature beside its peer. Usage: DICEFACTORY_DATA=FOLDER python benchmarks/speed.py [NAME ...]

Every job is a fresh process with no compiled code. A library call is then repeated in its process, and a command is
run again with the code that it cached. The slow peers use one core, so they go last, side by side, by CPU time.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
EASEL = Path("/usr/share/doc/hmmer/examples/easel/miniapps/esl-mixdchlet.gz")
DATA = Path(os.environ["DICEFACTORY_DATA"])
# Each library case, and its peer's, from cases.py.
CALLS = {
    "read": "read_pandas",
    "twins": None,
    "bigrams": None,
    "score": "score_stock",
    "predict": "predict_stock",
    "marginal": None,
    "nuts": "nuts_stock",
    "svi": "svi_stock",
    "rates": "rates_scipy",
    "one_change": None,
    "phage": "phage_ruptures",
    "columns_300k": None,
    "columns_3m": None,
}
COMMANDS = {
    "help": "--help",
    "protein": "fit {}/protein.csv -m mixture:9 --objective evidence",
    "weighted": "fit {}/weighted.csv -m mixture:9 --objective evidence",
    "network": "fit {}/sixty.csv -m network:13,learn_priors=false",
    "mothur": f"fit {DATA}/tables/kozich_mouse.shared.gz -m scatter:4,learn_priors=false",
    "rates_command": "rates example:north_carolina",
    "changes_command": "changes example:coal",
    "compare_toy": "compare example:toy1",
    "compare_twins": "compare example:twins",
    "compare_protein": "compare {}/protein.csv",
}
ONCE = {
    "twins",
    "marginal",
    "columns_300k",
    "columns_3m",
    "weighted",
    "mothur",
    "compare_twins",
    "compare_protein",
    "phage_ruptures",
    "nuts_stock",
}
CALL = """
import json, sys, time, pathlib, cases
call, times = getattr(cases, sys.argv[1])(pathlib.Path(sys.argv[2])), []
for _ in range(int(sys.argv[3])):
    start, quality = time.perf_counter(), call()
    times.append(time.perf_counter() - start)
print(json.dumps([times, str(quality)]))
"""


def run(*command, cache=None):
    """Seconds, CPU seconds, peak megabytes and the output."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "PYTHONDONT"))}
    environment |= {"XDG_CACHE_HOME": str(cache)} if cache else {}
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment, cwd=HERE
    ) as process:
        output, errors = process.stdout.read(), process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(errors)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output


def time_call(name, folder):
    n_calls = 1 if name in ONCE else 8 if name.startswith("read") else 2
    whole, cpu, megabytes, output = run(sys.executable, "-c", CALL, name, folder, n_calls)
    (first, *again), quality = json.loads(output)
    warm = f"{np.median(again):.2f} s" if again else "not run"
    print(
        f"{name}: process {whole - sum(again):.1f} s, first call {first:.2f} s, warm {warm}; "
        f"{cpu / whole:.1f} cores, {megabytes:,.0f} MB; {quality}",
        flush=True,
    )
    return whole - sum(again)


def time_command(name, folder):
    command = [sys.executable, "-m", "dicefactory", *COMMANDS[name].format(folder).split(), "--json"]
    cold, cpu, megabytes, output = run(*command, cache=folder / name)
    cached = "not run" if name in ONCE else f"{run(*command, cache=folder / name)[0]:.2f} s"
    record = {} if name == "help" else json.loads(output)
    quality = {key: record[key] for key in ("log_evidence", "converged", "verdict") if key in record}
    print(
        f"{name}: cold {cold:.2f} s, cached {cached}; {cpu / cold:.1f} cores, {megabytes:,.0f} MB; {quality}",
        flush=True,
    )
    return cold


def slow_peer(name, ours, folder):
    import dicefactory as dice

    if name == "twins":
        script = (
            "suppressMessages(library(DirichletMultinomial));"
            f"x <- as.matrix(read.csv('{folder}/twins.csv', row.names=1));"
            "for (k in 1:7) { f <- dmn(x, k, seed=1); cat(mixturewt(f)$pi, fitted(f), '\\n') }"
        )
        _, seconds, megabytes, output = run("Rscript", "-e", script)
        fits = []
        for size, line in enumerate(output.splitlines(), 1):
            weight, u = np.split(np.array(line.split(), float), [size])
            fits.append(
                dice.from_params(dice.DirichletMixture(size), {"weight": weight, "concentration": u.reshape(size, -1)})
            )
    else:
        (program := folder / f"esl-{name}").write_bytes(gzip.decompress(EASEL.read_bytes()))
        program.chmod(0o755)
        _, seconds, megabytes, _ = run(program, "fit", "-s", 1, 9, 20, folder / f"{name}.txt", folder / f"{name}.out")
        fits = [dice.load(folder / f"{name}.out")]
    scores = [round(fit.score(dice.read_counts(folder / f"{name}.csv")).sum(), 1).item() for fit in fits]
    print(
        f"{name}, peer: {seconds:.0f} s, {megabytes:,.0f} MB; ours is {seconds / ours:.1f} times as fast; {scores}",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder, times = Path(scratch), {}
        run(sys.executable, "-c", f"import cases, pathlib; cases.write_inputs(pathlib.Path({scratch!r}))")
        for name in sys.argv[1:] or [*CALLS, *COMMANDS]:
            times[name] = (time_call if name in CALLS else time_command)(name, folder)
            if CALLS.get(name):
                time_call(CALLS[name], folder)
        print("The slow peers follow.", flush=True)
        with ThreadPoolExecutor(2) as pool:
            slow = [name for name in ("protein", "twins", "weighted") if name in times]
            list(pool.map(lambda name: slow_peer(name, times[name], folder), slow))
