"""Read text, and write a file all at once or not at all."""

import gzip
import io
import os
import secrets
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from .errors import InputError, require_at_most
from .labels import normalised
from .limits import MAX_FILE_BYTES

type PathLike = str | os.PathLike[str]

#: Suffixes that promise a format. Any other, or none, may stand for whatever is written.
_PROMISES = ".csv .tsv .xls .xlsx .json .parquet .html .pdf .png .nc .mixdchlet .gz .zip"


def plain_name(path: Path) -> Path:
    """The path without a final .gz."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read_bytes(path: Path) -> bytes:
    """A file's content, unzipped if it is gzipped. The path - is standard input."""
    if path.is_file():
        require_at_most(f"bytes in {path}", path.stat().st_size, MAX_FILE_BYTES)
    raw = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    try:
        with gzip.open(io.BytesIO(raw)) as file:
            # Measured first, in constant memory, since a small file can unzip to any size.
            require_at_most(f"bytes or more in {path}", file.seek(MAX_FILE_BYTES + 1), MAX_FILE_BYTES)
        return gzip.decompress(raw)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None


def as_text(path: Path, raw: bytes, encoding: str | None = None) -> str:
    if encoding is not None:
        try:
            return normalised(raw.decode(encoding).removeprefix("\ufeff"))
        except (LookupError, UnicodeError) as error:
            raise InputError(f"{path} cannot be read with encoding={encoding!r}: {error}.") from None
    match = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. If it has another encoding, name it, as in "
            "encoding='cp1251' or 'shift_jis' (--encoding)."
        )
    return normalised(str(match))


def read_text(path: Path) -> str:
    return as_text(path, read_bytes(path))


@contextmanager
def reading(path: Path, kind: str | None = None) -> Iterator[None]:
    """Name the file in our errors. With a `kind`, also turn whatever its library raises into one."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        if kind is None:
            raise
        raise InputError(f"{path} is damaged, or is no {kind} file: {str(error)[:200]!r}") from error


def require_suffix(path: PathLike, *suffixes: str) -> None:
    """Refuse a name that promises another format than those that can be written."""
    if (suffix := Path(path).suffix.lower()) in _PROMISES.split() and suffix not in suffixes:
        raise InputError(f"Cannot write {path}: this is not saved as {suffix}. Name it {' or '.join(suffixes)}.")


def require_writable(path: Path, *, folder: bool = False) -> None:
    """Refuse now what would fail later. A `folder` is made when it is needed, with its parents."""
    target = Path(os.path.realpath(path))
    if target.exists() and target.is_dir() != folder:
        raise InputError(f"Cannot write {path}: it is {'not ' * folder}a folder.")
    if not (folder or target.parent.is_dir()):
        raise InputError(f"Cannot write {path}: its folder does not exist.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")
    if folder or target.is_file() or not path.exists():  # a device or a pipe needs no room beside it
        try:
            with tempfile.TemporaryFile(dir=next(filter(Path.is_dir, (target, *target.parents)))):
                pass
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_atomically(path: PathLike, content: bytes | memoryview) -> None:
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
