"""The HDF5 library crashes or loops on some damaged files, so another process reads each file through first.

That process runs this file as a script. It is kept for the next file, since it takes longer to start than to read one.
"""

import atexit
import faulthandler
import io
import os
import subprocess
import sys
from contextlib import suppress
from threading import Lock

_lock = Lock()
#: By the id of the process that started each, since a fork must not share its parent's.
_readers: dict[int, subprocess.Popen[bytes]] = {}


def require_sound(raw: bytes) -> None:
    """Raise a ValueError unless every attribute and dataset can be read."""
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
        answer = b""
        try:
            reader.stdin.writelines([len(raw).to_bytes(8), raw])
            reader.stdin.flush()
            answer = reader.stdout.readline()
        finally:
            if not answer:
                _stop()
    if answer != b"\n":
        raise ValueError(answer.decode().strip() or "the HDF5 library crashed or hung on it")


@atexit.register
def _stop() -> None:
    if reader := _readers.pop(os.getpid(), None):
        with suppress(OSError), reader:
            reader.kill()


def _read_through(raw: bytes) -> None:
    import h5py

    def visit(_: str, node: h5py.HLObject) -> None:
        list(node.attrs.values())
        if isinstance(node, h5py.Dataset):
            node[()]

    with h5py.File(io.BytesIO(raw)) as file:
        visit("/", file)
        file.visititems(visit)


if __name__ == "__main__":
    while size := int.from_bytes(sys.stdin.buffer.read(8)):
        content, complaint = sys.stdin.buffer.read(size), ""
        faulthandler.dump_traceback_later(30 + size / 1e6, exit=True)  # seconds: far more than a sound file needs
        try:
            _read_through(content)
        except Exception as error:
            complaint = ascii(error)
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(f"{complaint}\n".encode())
        sys.stdout.buffer.flush()
