"""CSV files of measurements: a row per moment, and a column per channel."""

import io
import json
from pathlib import Path

import numpy as np

from kerasgen.files import PathLike


def read_series(path: PathLike) -> np.ndarray:
    """The numeric columns as `(length, channels)`, with NaN for empty cells.

    A header is optional. Columns of dates or other text, and a first one that only counts the
    rows, are left out.
    """
    import pandas

    raw = Path(path).read_bytes()
    text = "\n".join(raw.decode(json.detect_encoding(raw), "replace").splitlines()).strip("\n")
    separator = next((mark for mark in ";\t" if mark in text.partition("\n")[0]), ",")
    try:
        options = {"header": None, "dtype": str, "skip_blank_lines": False}
        cells = pandas.read_csv(io.StringIO(text), sep=separator, **options)
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as a table: {error}") from None
    if separator != ",":  # Spreadsheets then write a decimal comma.
        cells = cells.replace(",", ".", regex=True)
    numbers = cells.apply(pandas.to_numeric, errors="coerce").to_numpy(float)
    is_text = np.isnan(numbers) & cells.notna().to_numpy()
    is_numeric = np.isfinite(numbers[1:]).sum(axis=0) > is_text[1:].sum(axis=0)
    # A header has text above numbers or, from pandas, nothing above the index.
    first = int(
        is_text[0, is_numeric].any()
        or (cells.shape[1] > 1 and cells.isna().iat[0, 0] and is_numeric[0] and numbers[1, 0] == 0)
    )
    for row, column in np.argwhere(is_text[first:] & is_numeric)[:1]:
        raise ValueError(
            f"In {path}, line {first + row + 1} has {cells.iat[first + row, column]!r} among "
            "numbers. Leave a missing value empty."
        )
    if not is_numeric.any():
        raise ValueError(f"{path} has no column of numbers. Expected a row per moment.")
    series = numbers[first:, is_numeric]
    steps = np.diff(series[:, 0])
    only_counts = is_numeric[0] and series.shape[1] > 1 and steps.min(initial=np.inf) > 0
    is_even = only_counts and np.allclose(steps, np.median(steps), rtol=0.01)
    return series[:, int(is_even) :]
