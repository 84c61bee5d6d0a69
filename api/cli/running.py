"""What every command does: check the outputs, read, show progress, and print."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from ..data import InputError
from ..inference.runtime import progress
from ..report import export


def run(arguments: Namespace) -> None:
    _check_outputs(arguments)
    home = ".lecture" if arguments.command in ("rates", "changes", "factorize") else ".tables"
    read, work = import_module(home, __package__).COMMANDS[arguments.command]
    data = read(arguments)
    print(f"Read {export.described(data)}\n", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    with _progress_bar():
        text, record = work(arguments, data)
        output = (
            json.dumps({"read": export.input_record(data), **record()}, allow_nan=False, default=str)
            if arguments.json
            else text()
        )
    print(output)


def _check_outputs(arguments: Namespace) -> None:
    """Refuse a bad output path now, not after the work is done."""
    options = vars(arguments)
    inputs = [Path(path) for path in [*arguments.table, *map(options.get, ("fit", "by", "groups", "predict"))] if path]
    inputs += [file for path in inputs if path.is_dir() for file in path.iterdir()]
    outputs = [Path(path) for path in map(options.get, ("output", "save", "report")) if path]
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise InputError("The outputs need different names.")
    for output in outputs:
        if output.is_dir() or not output.parent.is_dir():
            raise InputError(
                f"Cannot write {output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}."
            )
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise InputError(f"{output} is also an input; choose another name for the output.")


@contextmanager
def _progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TimeElapsedColumn(), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)

        def show(label: str, done: int, total: int) -> None:
            bar.tasks[0].total = max(total, done + 1) if total else None
            bar.update(task, description=label, completed=done)

        with progress(show):
            yield
