"""Read text, and write a file all at once or not at all."""

import gzip
import os
import secrets
import zlib
from pathlib import Path

import charset_normalizer

from .errors import InputError


def plain_name(path: Path) -> Path:
    """The path without a final .gz."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read_text(path: Path) -> str:
    """A file's text, unzipped if its name ends in .gz."""
    raw = path.read_bytes()
    if plain_name(path) != path:
        try:
            raw = gzip.decompress(raw)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is not a whole gzip file: {error}") from None
    match = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise InputError(f"{path} is not a text file.")
    return str(match)


def write_atomically(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """Replace `path` by `content`. If anything fails, an existing file is left as it was."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        target.write_bytes(content)
        return
    partial = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
