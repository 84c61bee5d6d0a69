"""The `dicefactory` command."""

import io
import os
import sys
from collections.abc import Sequence

from .arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    # Imported only now, so that --help and mistakes in the options answer at once.
    from ..data import InputError
    from . import commands

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose the result
    try:
        commands.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        named = isinstance(error, OSError) and error.filename is not None
        print(f"dicefactory: {f'{error.filename}: {error.strerror}' if named else error}", file=sys.stderr)  # type: ignore[union-attr]
        return 1
    except KeyboardInterrupt:
        print("dicefactory: interrupted", file=sys.stderr)
        return 130
    return 0
