"""The commands on tables of counts."""

import json
import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from ..data import Counts, InputError, example, read_counts
from ..data.errors import optional
from ..data.files import read_text, write_atomically
from ..inference.comparing.rule import COMPLEXITY
from ..inference.text import table_text
from ..models import Mixture, Model
from ..models.specs import COMMAND_NAMES
from ..report import export
from .arguments import READING

#: What a command found: its text and its JSON, each made only if it is asked for.
type Outcome = tuple[Callable[[], str], Callable[[], dict[str, Any]]]

_SHORT_OPTIONS = {"hidden": "n_hidden", "df": "latent_df"}


def _read(arguments: Namespace) -> Counts:
    for module in arguments.modules:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"Cannot import {module}: {error}. Install it, or put its folder on PYTHONPATH.") from None
    first, *others = arguments.table
    if others or not first.startswith("example:"):
        counts = read_counts(arguments.table, **{name: getattr(arguments, name) for name in READING.split()})
    elif arguments.transpose is not None:
        raise InputError("The examples are the right way round already; leave out --transpose.")
    else:
        counts = example(first.removeprefix("example:"))
    counts = counts if arguments.rank is None else counts.summed_to(arguments.rank)
    return counts if arguments.min_rows is None else counts.without_rare(arguments.min_rows)


def _compare(arguments: Namespace, counts: Counts) -> Outcome:
    from ..inference.comparing.compare import compare

    if arguments.by and (arguments.output or arguments.save or arguments.report):
        raise InputError("With --by there is no single best fit to save or report; leave out -o, --save and --report.")
    passed_on = ("preset", "method", "loo", "folds", "sensitivity", "seed", "effort", "folder")
    options = {name: getattr(arguments, name) for name in passed_on}
    options |= {name: _labels(getattr(arguments, name), counts) for name in ("by", "groups")}
    models = arguments.model and list(map(parse_model, arguments.model))
    prior, address = dict(map(_parse_weight, arguments.prior)), arguments.scheduler
    cluster = optional("distributed", "dask").Client(address, timeout=10) if address else nullcontext()
    with cluster as executor:
        result = compare(counts, models, prior=prior, executor=executor, **options)
    if arguments.output:
        result.best.save(arguments.output)
    if arguments.save:
        result.save(arguments.save)
    if arguments.report:
        from ..report.page import write_report

        write_report(result, arguments.report)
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
    from ..inference.comparing.result import Comparison
    from ..inference.fitting.result import Fit
    from ..inference.saving.load import load

    if not isinstance(fit := load(arguments.fit), Fit | Comparison):
        raise InputError(
            f"{arguments.fit} holds another kind of result than a fit or a comparison of models of counts."
        )
    name = fit.model.name if isinstance(fit, Fit) else "the comparison's posterior"
    summary: dict[str, Any] = {"model": name}
    if arguments.command == "score":
        scores = fit.score(counts)
        frame = scores.to_frame()
        summary |= {"total": scores.sum(), "mean": scores.mean(), "error": scores.attrs["error"]}
        error = f" ± {summary['error']:.2g}" if summary["error"] else ""
        closing = (
            f"{name[0].upper()}{name[1:]}: {summary['total']:,.3f}{error} nats in all, {summary['mean']:,.4f} a row."
        )
    else:
        frame, closing = fit.predict(counts), f"Posterior mean probabilities under {name}."
    if arguments.output:
        write_atomically(arguments.output, export.to_csv(frame).encode())

    def text() -> str:
        return (
            closing if arguments.output else f"{table_text(frame, '.4f' if 'total' in summary else '.4g')}\n\n{closing}"
        )

    return text, lambda: summary | export.frame_record(frame)


def parse_model(text: str) -> Model:
    """[mixture:C:]NAME[:SIZE][,OPTION=VALUE ...], where NAME is any that a model registered."""
    form = r"(?:mixture:(\d+)(?::|(?=,)|$))?([a-z][\w-]*)?(?::(\d+))?((?:,\w+=[^,=]+)*)"
    match = re.fullmatch(form, text.lower())
    if match is None or not (match[1] or match[2]) or (match[2] or "dirichlet") not in COMMAND_NAMES:
        raise InputError(
            f"{text!r} is not a model. The names are {', '.join(COMMAND_NAMES)}; "
            "as in dirichlet, network:2, mixture:4 or mixture:4:scatter:2."
        )
    n_components, name, size, listed = match.groups()
    pairs = (option.split("=") for option in listed.split(",")[1:])
    options = {_SHORT_OPTIONS.get(key, key): _parse_value(value) for key, value in pairs}
    options |= {"latent_df": float(options["latent_df"])} if isinstance(options.get("latent_df"), int) else {}
    options |= {"n_latents": int(size)} if size else {}
    make = COMMAND_NAMES[name or "dirichlet"]
    if unknown := set(options) - set(signature(make).parameters):
        raise InputError(f"{text!r} is not a model: {name or 'dirichlet'} has no option {min(unknown)!r}.")
    return Mixture(make(**options), int(n_components)) if n_components else make(**options)


def _parse_value(text: str) -> Any:
    """A number, true or false; or else a word."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _parse_weight(text: str) -> tuple[str, float]:
    model, _, weight = text.rpartition("=") if "=" in text else (text, "", "")
    name = model if model in COMPLEXITY else parse_model(model).name
    try:
        return name, float(weight)
    except ValueError:
        raise InputError(f"--prior takes NAME=WEIGHT, as in clusters=0.5 or mixture:4=0.5, not {text!r}.") from None


def _labels(source: str | None, counts: Counts) -> Any:
    if source is None or source in counts.row_metadata:
        return source
    return [line.strip() for line in read_text(Path(source)).splitlines() if line.strip()]


COMMANDS = {"compare": (_read, _compare), "fit": (_read, _fit), "score": (_read, _rows), "predict": (_read, _rows)}
