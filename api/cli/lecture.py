"""The commands on rates, sequences and ratings."""

from argparse import Namespace
from typing import Any

import pandas as pd

from ..data import InputError, Ratings, Throws, as_ratings, as_throws, datasets, read_rates, read_ratings, read_sequence
from ..data.errors import require_choice
from ..data.files import write_atomically
from ..data.ratings import matrix_ratings
from ..data.readers.ratings import read_matrix, read_pairs
from ..inference.text import table_text
from ..report import export
from .tables import Outcome

_SERIES = {"coal": datasets.coal, "nile": datasets.nile, "lambda": datasets.phage_lambda}


def _write(arguments: Namespace, result: Any, frame: pd.DataFrame) -> None:
    if arguments.output and arguments.output.lower().endswith(".csv"):
        write_atomically(arguments.output, export.to_csv(frame).encode())
    elif arguments.output:
        result.save(arguments.output)


def _reading(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("header", "thousands", "encoding", "sheet")}


def _read_rates(arguments: Namespace) -> pd.DataFrame:
    if (path := arguments.table[0]).startswith("example:"):
        require_choice("The example", path.removeprefix("example:"), ["north_carolina"])
        return datasets.north_carolina()[["deaths", "births"]]
    return read_rates(path, arguments.events, arguments.trials, failures=arguments.failures, **_reading(arguments))


def _rates(arguments: Namespace, table: pd.DataFrame) -> Outcome:
    from ..inference.rates.rates import rates

    try:
        prior: Any = tuple(map(float, arguments.prior.split(","))) if "," in arguments.prior else arguments.prior
    except ValueError:
        raise InputError(f"A given prior is ALPHA,BETA, as in 2,30, not {arguments.prior!r}.") from None
    options = {name: getattr(arguments, name) for name in ("level", "threshold", "plug_in")}
    result = rates(table.iloc[:, 0], table.iloc[:, 1], prior, **options)
    return (
        lambda: result.summary(None if arguments.all else 10),
        lambda: export.rates_record(result),
        lambda: _write(arguments, result, result.to_frame()),
    )


def _read_throws(arguments: Namespace) -> Throws:
    faces = arguments.faces
    faces = list(map(int, faces)) if faces and all(map(str.isdecimal, faces)) else faces
    faces = faces[0] if faces and len(faces) == 1 and isinstance(faces[0], int) else faces
    if (path := arguments.table[0]).startswith("example:"):
        require_choice("The example", name := path.removeprefix("example:"), _SERIES)
        if arguments.exposure:
            raise InputError("The examples have no column of exposures.")
        return as_throws(_SERIES[name](), faces)
    if arguments.exposure and (not arguments.column or path == "-"):
        raise InputError("--exposure needs a file, and --column to name its column of counts.")
    throws = read_sequence(path, faces=faces, column=arguments.column, **_reading(arguments))
    if not arguments.exposure:
        return throws
    return throws.with_exposure(read_sequence(path, column=arguments.exposure, **_reading(arguments)).values)


def _changes(arguments: Namespace, throws: Throws) -> Outcome:
    from ..inference.changes.changes import change_points
    from ..inference.changes.frequentist import likelihood_ratio_test

    try:
        prior = {name: float(value) for name, value in (each.split("=") for each in arguments.segment_prior)}
    except ValueError:
        raise InputError("--segment-prior takes settings such as mean=1 shape=1.") from None
    options = {name: getattr(arguments, name) for name in ("model", "alpha", "known", "start", "seed")}
    if arguments.alpha and not arguments.alpha[1:]:
        options["alpha"] = arguments.alpha[0]
    if arguments.faces:
        options["faces"] = list(throws.faces)
    elif arguments.table[0] == "example:coal" and not (arguments.model or arguments.alpha or arguments.known):
        options["model"] = "poisson"  # its counts are small enough to pass for faces
    result = change_points(throws, arguments.max_changes, arguments.method, segment_prior=prior, **options)
    test = likelihood_ratio_test(throws, model=result.model, seed=arguments.seed) if arguments.test else None
    return (
        lambda: repr(result).split("\n", 1)[1] + (f"\n\n{test!r}" if test else ""),
        lambda: export.changes_record(result, test),
        lambda: _write(arguments, result, result.positions().to_frame()) if arguments.output else None,
    )


def _read_ratings(arguments: Namespace) -> Ratings:
    if not arguments.matrix:
        return as_ratings(read_ratings(arguments.table, columns=arguments.columns, **_reading(arguments)))
    if arguments.table[1:]:
        raise InputError("A matrix is one file.")
    return matrix_ratings(read_matrix(arguments.table[0], **_reading(arguments)))


def _factors(arguments: Namespace, ratings: Ratings) -> Any:
    from ..inference.factors.factorize import factorize
    from ..inference.factors.result import Factorization

    if not arguments.fold_into:
        options = {name: getattr(arguments, name) for name in ("source_df", "draws", "seed")}
        return factorize(ratings, arguments.rank, arguments.method, **options)
    from ..inference.saving.load import load

    if not isinstance(fitted := load(arguments.fold_into), Factorization):
        raise InputError(f"--fold-into needs a saved factorization, and {arguments.fold_into} is not one.")
    return fitted.fold_in(ratings)


def _factorize(arguments: Namespace, ratings: Ratings) -> Outcome:
    if arguments.predict and arguments.top:
        raise InputError("Give --predict or --top, not both.")
    pairs = read_pairs(arguments.predict, arguments.encoding) if arguments.predict else None
    result, frame = _factors(arguments, ratings), None
    if pairs is not None or arguments.top:
        frame = result.top(arguments.top) if pairs is None else result.predict(*pairs)

    def text() -> str:
        if frame is None or (arguments.output or "").lower().endswith(".csv"):
            return repr(result)
        shown = frame.reset_index().set_index(frame.index.names[0])
        return f"{result!r}\n\n{table_text(shown, dict.fromkeys(('mean', 'sd', 'lower', 'upper'), '.4g'))}"

    return (
        text,
        lambda: export.factors_record(result, frame),
        lambda: _write(arguments, result, result.row_factors if frame is None else frame),
    )


COMMANDS = {
    "rates": (_read_rates, _rates),
    "changes": (_read_throws, _changes),
    "factorize": (_read_ratings, _factorize),
}
