"""Run notebooks, two at a time. Usage: python notebooks/execute.py [--save] [NOTEBOOK ...]"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def execute(path):
    notebook, start = nbformat.read(path, 4), time.perf_counter()
    NotebookClient(notebook, timeout=1200, record_timing=False, extra_arguments=["--log-level=ERROR"]).execute()
    if "--save" in sys.argv:
        nbformat.write(notebook, path)
    # A warning would teach the wrong thing, and would print this machine's paths.
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        if output.get("name") == "stderr":
            raise RuntimeError(f"{path} warns: {output.text}")
    print(f"{Path(path).name}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    paths = [name for name in sys.argv[1:] if name != "--save"] or sorted(Path(__file__).parent.glob("*.ipynb"))
    with ProcessPoolExecutor(2) as pool:
        runs = [pool.submit(execute, path) for path in reversed(paths)]  # the last is the longest
    if failures := [str(run.exception()) for run in runs if run.exception()]:
        sys.exit("\n".join(failures))
