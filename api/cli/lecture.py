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
    if (path := arguments.table[0]).startswith("example:"):
        require_choice("The example", path.removeprefix("example:"), ["coal", "lambda"])
        return as_throws(datasets.coal() > 0) if path.endswith("coal") else datasets.phage_lambda()
    faces = arguments.faces
    faces = list(map(int, faces)) if faces and all(map(str.isdecimal, faces)) else faces
    faces = faces[0] if faces and len(faces) == 1 and isinstance(faces[0], int) else faces
    return read_sequence(path, faces=faces, column=arguments.column, **_reading(arguments))


def _changes(arguments: Namespace, throws: Throws) -> Outcome:
    from ..inference.changes.changes import change_points
    from ..inference.changes.frequentist import likelihood_ratio_test

    alpha = arguments.alpha if arguments.alpha[1:] else arguments.alpha[0]
    result = change_points(
        throws, arguments.max_changes, arguments.method, alpha=alpha, known=arguments.known or 1.0, seed=arguments.seed
    )
    test = likelihood_ratio_test(throws, seed=arguments.seed) if arguments.test else None
    text = repr(result).split("\n", 2)[2] + (f"\n\n{test!r}" if test else "")
    return (
        lambda: text,
        lambda: export.changes_record(result, test),
        lambda: _write(arguments, result, result.positions().to_frame()) if arguments.output else None,
    )


def _read_ratings(arguments: Namespace) -> Ratings:
    if not arguments.matrix:
        return as_ratings(read_ratings(arguments.table, columns=arguments.columns, **_reading(arguments)))
    if arguments.table[1:]:
        raise InputError("A matrix is one file.")
    return matrix_ratings(read_matrix(arguments.table[0], **_reading(arguments)))


def _factorize(arguments: Namespace, ratings: Ratings) -> Outcome:
    from ..inference.factors.factorize import factorize

    if arguments.predict and arguments.top:
        raise InputError("Give --predict or --top, not both.")
    pairs = read_pairs(arguments.predict, arguments.encoding) if arguments.predict else None
    options = {name: getattr(arguments, name) for name in ("source_df", "draws", "seed")}
    result, frame = factorize(ratings, arguments.rank, arguments.method, **options), None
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
