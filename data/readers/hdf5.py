"""The HDF5 library crashes or loops on some damaged files, so another process tries each file first.

That process runs this file as a script. It is kept for the next file, since it takes longer to start than to read one.
"""

import atexit
import faulthandler
import io
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from threading import Lock
from typing import Any

_lock = Lock()
#: By the id of the process that started each, since a fork must not share its parent's.
_readers: dict[int, subprocess.Popen[bytes]] = {}


def require_sound(raw: bytes) -> None:
    """Raise a ValueError unless every attribute and dataset can be read. This process may then open the file."""
    datasets_in(raw, None)


def datasets_in(raw: bytes, wanted: tuple[str, ...] | None) -> dict[str, Any]:
    """The datasets whose paths start in any of the `wanted` ways. With None, all are read and none is returned."""
    with _lock:
        if (reader := _readers.get(os.getpid())) is None or reader.poll() is not None:
            _stop()
            reader = _readers[os.getpid()] = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            )
        assert reader.stdin
        assert reader.stdout
        answer = None
        try:
            with suppress(EOFError):
                pickle.dump((raw, wanted), reader.stdin)
                reader.stdin.flush()
                answer = pickle.load(reader.stdout)
        finally:
            if answer is None:
                _stop()
    if not isinstance(answer, dict):
        raise ValueError(answer or "the HDF5 library crashed or hung on it")
    return answer


@atexit.register
def _stop() -> None:
    if reader := _readers.pop(os.getpid(), None):
        with suppress(OSError), reader:
            reader.kill()


def _datasets(raw: bytes, wanted: tuple[str, ...] | None) -> dict[str, Any]:
    import h5py

    found = {}

    def visit(path: str, node: h5py.HLObject) -> None:
        if wanted is None:
            list(node.attrs.values())
            if isinstance(node, h5py.Dataset):
                node[()]
        elif path.startswith(wanted) and isinstance(node, h5py.Dataset):
            found[path] = node[()]

    with h5py.File(io.BytesIO(raw)) as file:
        visit("/", file)
        file.visititems(visit)
    return found


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        content, paths = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(30 + len(content) / 1e6, exit=True)  # seconds; a sound file needs far less
        try:
            reply = pickle.dumps(_datasets(content, paths))
        except Exception as error:
            reply = pickle.dumps(ascii(error))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()
