"""Tables of counts: the container, its reader and the bundled examples."""

from .counts import Counts, CountsLike, as_counts
from .delimited import read_counts
from .errors import InputError
from .examples import example

__all__ = ["Counts", "CountsLike", "InputError", "as_counts", "example", "read_counts"]
