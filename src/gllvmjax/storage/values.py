"""Python values as JSON, with their arrays kept beside it. Only the kinds that are listed here can come back."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gllvmjax.storage.schema import RecordType, get_arguments, read_attributes

_NUMERIC = "biufmM"  # NumPy's kinds that are nothing but their bytes
_AS_TEXT: dict[str, tuple[type | tuple[type, ...], Callable[[str], Any]]] = {
    "timestamp": ((datetime, np.datetime64), pd.Timestamp),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "duration": ((timedelta, np.timedelta64), pd.Timedelta),
    "decimal": (Decimal, Decimal),
}


class Encoder:
    def __init__(self, records: Mapping[str, RecordType]) -> None:
        """`records` are the dataclasses and named tuples that may occur, by their names in the file."""
        self._records = {record.python_type: (name, record.attributes) for name, record in records.items()}
        self.arrays: list[np.ndarray] = []

    def __call__(self, value: Any) -> Any:
        if type(value) in self._records:
            name, attributes = self._records[type(value)]
            return {"record": [name, {key: self(item) for key, item in read_attributes(value, attributes).items()}]}
        if value is None or value is pd.NA or value is pd.NaT:
            return None
        for tag, (kinds, _) in _AS_TEXT.items():
            if isinstance(value, kinds):
                return {tag: str(value)}
        match value:
            case bool() | int() | str():
                return value
            case float():
                return float(value) if math.isfinite(value) else {"float": str(value)}
            case np.generic() if value.dtype.kind in "biuf":
                return self(value.item())
            case list() | range():
                return [self(item) for item in value]
            case tuple():
                return {"tuple": self(list(value))}
            case Mapping():
                return {"dict": [self(list(item)) for item in value.items()]}
            case pd.Interval():
                return {"interval": self([value.left, value.right, value.closed])}
            case pd.Period():
                return {"period": [str(value), value.freqstr]}
            case pd.DataFrame():
                columns = [self._column(column) for _, column in value.items()]
                return {"table": [self(value.index), self(value.columns), columns]}
            case pd.Series():
                return {"series": [self._column(value), self(value.index), self(value.name)]}
            case pd.RangeIndex():
                return {"range_index": self([value.start, value.stop, value.step, value.name])}
            case pd.MultiIndex():
                return {"multi_index": [self(value.get_level_values(k)) for k in range(value.nlevels)]}
            case pd.Index():
                return {"index": [self._column(value), self(value.name)]}
            case pd.api.extensions.ExtensionArray():
                return self._column(pd.Series(value))
        if sparse.issparse(value):
            rows = sparse.csr_array(value)
            return {"sparse": self([rows.data, rows.indices, rows.indptr, rows.shape])}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        raise ValueError(f"A {type(value).__name__} cannot be saved. Use numbers, text, dates, arrays or tables.")

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind not in _NUMERIC:
            return {"objects": [self(array.ravel().tolist()), list(array.shape)]}
        self.arrays.append(array)
        return {"array": [len(self.arrays) - 1, array.dtype.str, list(array.shape)]}

    def _column(self, column: pd.Series | pd.Index) -> Any:
        dtype, values = column.dtype, column.array
        if isinstance(dtype, pd.CategoricalDtype):
            return {"factor": [self(values.codes), self(dtype.categories), bool(dtype.ordered)]}
        if isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC:
            return self._array(column.to_numpy())
        if isinstance(dtype, pd.SparseDtype):
            return self._array(values.to_dense())
        if isinstance(dtype, pd.DatetimeTZDtype):  # raises now, rather than on loading, for a zone without a name
            _parse_zoned_dtype(str(dtype))
        codes, distinct = pd.factorize(column.to_numpy(dtype=object))
        return {"coded": [self(codes.astype(np.int32)), self(distinct.tolist()), str(dtype)]}


class Decoder:
    def __init__(self, records: Mapping[str, RecordType], read_array: Callable[[int], bytes]) -> None:
        self._records, self._read_array = records, read_array

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in _AS_TEXT:
            return _AS_TEXT[tag][1](content)
        if tag == "record":
            python_type, attributes = self._records[content[0]]
            return python_type(**get_arguments({name: self(value) for name, value in content[1].items()}, attributes))
        match tag, self(content):
            case "float", text:
                return float(text)
            case "tuple", items:
                return tuple(items)
            case "dict", pairs:
                return dict(pairs)
            case "interval", [left, right, closed]:
                return pd.Interval(left, right, closed)
            case "period", [text, frequency]:
                return pd.Period(text, frequency)
            case "array", [number, str(dtype), shape] if np.dtype(dtype).kind in _NUMERIC:
                return np.frombuffer(self._read_array(number), dtype).reshape(shape).copy()
            case "objects", [items, shape]:
                return _objects(items).reshape(shape)
            case "sparse", [data, indices, pointers, shape]:
                matrix = sparse.csr_array((data, indices, pointers), shape)
                matrix.check_format()
                return matrix
            case "factor", [codes, categories, ordered]:
                return pd.Categorical.from_codes(codes, categories, ordered)
            case "coded", [codes, distinct, str(dtype)]:
                cells = _objects([*distinct, np.nan])[codes]
                # "str" is what pandas 3 infers for text, and pandas 2 lacks.
                column = pd.Series(cells) if dtype == "str" else _convert_cells(cells, dtype)
                return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
            case "table", [index, names, columns]:
                table = pd.DataFrame({k: pd.Series(own, dtype=own.dtype) for k, own in enumerate(columns)})
                return table.set_axis(index).set_axis(names, axis=1) if columns else pd.DataFrame(index=index)
            case "series", [values, index, name]:
                return pd.Series(values, index, values.dtype, name)
            case "range_index", [start, stop, step, name]:
                return pd.RangeIndex(start, stop, step, name=name)
            case "multi_index", levels:
                return pd.MultiIndex.from_arrays(levels)
            case "index", [values, name]:
                return pd.Index(values, values.dtype, name=name, tupleize_cols=False)
        raise ValueError(f"an entry of the kind {tag!r} is not understood")


def _convert_cells(cells: np.ndarray, dtype: str) -> pd.Series:
    column = pd.Series(cells, dtype=object)
    if dtype.startswith("datetime64[") and "," in dtype:
        return pd.to_datetime(column, utc=True).astype(_parse_zoned_dtype(dtype))
    return column.astype(dtype)


def _parse_zoned_dtype(text: str) -> pd.DatetimeTZDtype:
    """dateutil prints a zone as tzfile('<path>'), tzutc() or tzoffset(<name>, <seconds>), which pandas cannot parse."""
    unit, _, name = text.removeprefix("datetime64[").removesuffix("]").partition(", ")
    zone: Any = "UTC" if name == "tzutc()" else name
    if match := re.fullmatch(r"tzfile\('(?:.*zoneinfo[\\/]+)?(.*)'\)", name):
        zone = match[1]
    elif match := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", name):
        zone = timezone(timedelta(seconds=int(match[1])))
    try:
        return pd.DatetimeTZDtype(unit, zone)
    except (LookupError, ValueError) as error:
        raise ValueError(
            f"The time zone {name} has no portable name. Convert it, as with .dt.tz_convert('UTC')."
        ) from error


def _objects(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items))
