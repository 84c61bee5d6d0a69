"""The `dicefactory` command."""

import io
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from .arguments import build_parser


@contextmanager
def _stopped_at_once() -> Iterator[None]:
    """Let Ctrl-C end the process. Python would wait for compiled code to return, and then for every thread."""
    ours = threading.current_thread() is threading.main_thread()
    if ours := ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@_stopped_at_once()
def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    _keep_compiled_code()
    # Imported only now, so that --help and mistakes in the options answer at once.
    from ..data import InputError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose the result
    try:
        from .running import run

        run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        named = isinstance(error, OSError) and error.filename is not None
        print(f"dicefactory: {f'{error.filename}: {error.strerror}' if named else error}", file=sys.stderr)  # type: ignore[union-attr]
        return 1
    except MemoryError:
        print(
            "dicefactory: out of memory. Take fewer rows, drop rare categories, or use a smaller model.",
            file=sys.stderr,
        )
        return 1
    return 0


def _keep_compiled_code() -> None:
    """Turn on JAX's cache between runs, unless the user has settled it or a program has already loaded JAX."""
    if "jax" in sys.modules:
        return
    from platformdirs import user_cache_path

    # Machines that share a home folder need not share an instruction set.
    folder = user_cache_path("dicefactory") / f"compiled-{platform.node()}"
    with suppress(OSError):
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            os.environ |= {"JAX_COMPILATION_CACHE_DIR": str(folder), "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**28)}
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
