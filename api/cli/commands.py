"""What each command does."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data import Counts, InputError, example, read_counts
from ..data.files import read_text, write_atomically
from ..inference.runtime import progress
from ..inference.text import table_text
from ..models import DensityNetwork, Dirichlet, DirichletMixture, Model, Multinomial
from ..report import export

#: What a command found: its text and its JSON, each made only if it is asked for.
type Outcome = tuple[Callable[[], str], Callable[[], dict[str, Any]]]


def run(arguments: Namespace) -> None:
    _check_output(arguments)
    counts = _read(arguments)
    print(f"Read {counts!r}\n", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    with _progress_bar():
        text, record = {"compare": _compare, "fit": _fit, "score": _rows, "predict": _rows}[arguments.command](
            arguments, counts
        )
        output = (
            json.dumps({"read": export.counts_record(counts), **record()}, allow_nan=False)
            if arguments.json
            else text()
        )
    print(output)


def _read(arguments: Namespace) -> Counts:
    first, *others = arguments.table
    if others or not first.startswith("example:"):
        options = {name: getattr(arguments, name) for name in ("transpose", "alphabet", "weighting", "max_gaps")}
        return read_counts(arguments.table, **options)
    if arguments.transpose is not None:
        raise InputError("The examples are the right way round already; leave out --transpose.")
    return example(first.removeprefix("example:"))


def _compare(arguments: Namespace, counts: Counts) -> Outcome:
    from ..inference.comparing.compare import compare

    if arguments.by and arguments.output:
        raise InputError("With --by there is no single best fit to save; leave out -o.")
    result = compare(
        counts,
        arguments.model and [parse_model(text) for text in arguments.model],
        method=arguments.method,
        prior=dict(map(_parse_weight, arguments.prior)),
        by=_labels(arguments.by, counts),
        loo=arguments.loo,
        folds=arguments.folds,
        groups=_labels(arguments.groups, counts),
        sensitivity=arguments.sensitivity,
        seed=arguments.seed,
        effort=arguments.effort,
    )
    if arguments.output:
        result.best.save(arguments.output)
    return result.__repr__, lambda: (export.groups_record if arguments.by else export.comparison_record)(result)


def _fit(arguments: Namespace, counts: Counts) -> Outcome:
    from ..inference.fitting.fit import fit

    result = fit(parse_model(arguments.model), counts, arguments.objective, arguments.seed, effort=arguments.effort)
    if arguments.output:
        result.save(arguments.output)
    if not arguments.errors:
        return result.__repr__, lambda: export.fit_record(result)
    return (
        lambda: f"{result!r}\n\n{table_text(result.to_frame(), '.4g')}",
        lambda: export.fit_record(result) | {"errors": export.dataset_record(result.errors)},
    )


def _rows(arguments: Namespace, counts: Counts) -> Outcome:
    from ..inference.fitting.storage import load

    fit = load(arguments.fit)
    summary: dict[str, Any] = {"model": fit.model.name}
    if arguments.command == "score":
        scores = fit.score(counts)
        frame = scores.to_frame()
        summary |= {"total": scores.sum(), "mean": scores.mean(), "error": scores.attrs["error"]}
        error = f" ± {summary['error']:.2g}" if summary["error"] else ""
        closing = f"{fit.model.name}: {summary['total']:,.3f}{error} nats in all, {summary['mean']:,.4f} a row."
    else:
        frame, closing = fit.predict(counts), f"Posterior mean probabilities under {fit.model.name}."
    if arguments.output:
        write_atomically(arguments.output, export.to_csv(frame).encode())

    def text() -> str:
        return (
            closing if arguments.output else f"{table_text(frame, '.4f' if 'total' in summary else '.4g')}\n\n{closing}"
        )

    return text, lambda: summary | export.frame_record(frame)


def parse_model(text: str) -> Model:
    plain = {"multinomial": Multinomial, "dirichlet": Dirichlet}
    sized: dict[str, Callable[[int], Model]] = {"mixture": DirichletMixture, "network": DensityNetwork}
    if text.lower() in plain:
        return plain[text.lower()]()
    if (match := re.fullmatch(r"([a-z]+):(\d+)", text.lower())) and match[1] in sized:
        return sized[match[1]](int(match[2]))
    raise InputError(f"{text!r} is not a model. Use multinomial, dirichlet, mixture:C or network:H, as in mixture:4.")


def _parse_weight(text: str) -> tuple[str, float]:
    model, _, weight = text.partition("=")
    name = parse_model(model).name
    try:
        return name, float(weight)
    except ValueError:
        raise InputError(f"--prior takes MODEL=WEIGHT, as in mixture:4=0.5, not {text!r}.") from None


def _labels(source: str | None, counts: Counts) -> Any:
    if source is None or source in counts.row_metadata:
        return source
    return [line.strip() for line in read_text(Path(source)).splitlines() if line.strip()]


def _check_output(arguments: Namespace) -> None:
    """Refuse a bad output path now, not after the work is done."""
    if not arguments.output:
        return
    output = Path(arguments.output)
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(
            f"Cannot write {output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}."
        )
    inputs = [Path(path) for path in [*arguments.table, *map(vars(arguments).get, ("fit", "by", "groups"))] if path]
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
