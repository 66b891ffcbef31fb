"""How a causal layer is run one value at a time, with each activation computed once."""

from typing import Any, NamedTuple, Protocol

from kerasgen.backend import Tensor


class RowStart(NamedTuple):
    columns: Any  # What the rows above give each pixel: tensors of `(width, batch, features)`.
    left: Any  # The state to the left of the first pixel.


class Stepper(Protocol):
    """A layer's weights, arranged for sampling in float32. All state is passed in and returned.

    Rows are `(width, batch, features)`, and pixels `(batch, features)`.
    """

    def first_rows(self, batch: Tensor, width: int) -> Any:
        """The state above the image."""

    def start_row(self, rows: Any, bias: Tensor) -> RowStart:
        """Do the work that depends on earlier rows alone. `bias` is a row that conditions it."""

    def step(self, column: Any, left: Any, inputs: Tensor, group: int) -> tuple[Tensor, Any]:
        """One colour's output, from this pixel's inputs so far, and a note for `end_pixel`."""

    def end_pixel(self, left: Any, inputs: Tensor, notes: list[Any]) -> tuple[Any, Any]:
        """The next `left`, and what `end_row` needs from this pixel."""

    def end_row(self, rows: Any, records: Any) -> Any:
        """The next `rows`."""
