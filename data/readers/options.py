"""The answers that settle an ambiguous table."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import require_choice


@dataclass(frozen=True)
class Options:
    """`read_counts` describes each of them."""

    transpose: bool | None = None
    header: bool | None = None
    metadata: Sequence[str | int] | None = None
    totals: bool | None = None
    blanks: str | None = None
    repeats: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    weighted: bool = False
    sheet: str | None = None
    rank: str | None = None

    def __post_init__(self) -> None:
        require_choice("blanks", self.blanks or "zero", ["zero"])
        require_choice("repeats", self.repeats or "sum", ["sum", "keep"])
        require_choice("thousands", self.thousands or "", [",", ".", ""])
        if self.metadata is not None:
            columns = [self.metadata] if isinstance(self.metadata, str | int) else list(self.metadata)
            object.__setattr__(self, "metadata", columns)
