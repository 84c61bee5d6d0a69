"""Tables of counts: the container, its reader and the bundled examples."""

from .counts import Counts, CountsLike, as_counts
from .errors import InputError
from .examples import example
from .reading import read_counts

__all__ = ["Counts", "CountsLike", "InputError", "as_counts", "example", "read_counts"]
