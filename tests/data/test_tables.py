import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kerasgen import data
from kerasgen.data.tables import read_series

pytestmark = pytest.mark.once


@given(
    arrays(float, st.tuples(st.integers(6, 12), st.integers(1, 3)), elements=st.floats(-1e6, 1e6)),
    st.sampled_from([{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"lineterminator": "\r\n"}]),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    st.sampled_from([None, "count", "dates"]),
    st.booleans(),
)
def test_a_table_as_pandas_or_a_spreadsheet_saves_it(
    tmp_path_factory, values, dialect, encoding, index, header
):
    values[2, 0] = np.nan
    table = pandas.DataFrame(values).add_suffix(" °C")
    if index == "dates":
        table.index = pandas.date_range("2020-01-01", periods=len(values))
    if values.shape[1] == 1 and not index:  # No separator shows that a comma is a decimal one.
        dialect = {}
    path = tmp_path_factory.mktemp("table") / "series.csv"
    table.to_csv(path, index=bool(index), header=header, encoding=encoding, **dialect)
    np.testing.assert_allclose(read_series(path), values, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n3,broken\n5,6\n7,9\n", "line 3 has 'broken'"),
        ("name\nAda\nBo\n", "no column of numbers"),
        ("", "Cannot read"),
        ("1,2\n3,4,5\n", "Cannot read"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        data.load(tmp_path / "bad.csv", "signals")
