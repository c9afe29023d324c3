"""A long table takes little memory as small codes. Its cells are only spelt out for a block of rows at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Ints

_CSV_ROWS = 2**17
_ROW_GROUP = 2**20  # Arrow's default, so that the file is the one that pandas writes


class Coded(NamedTuple):
    """This is a column whose cells are `labels[codes]`."""

    codes: Ints
    labels: Any  # an array of NumPy or pandas


def narrowed(codes: Ints) -> Ints:
    """Return these numbers, which are 0 or more, in the smallest type that holds them."""
    return codes.astype(np.min_scalar_type(int(codes.max(initial=0))))


@dataclass(frozen=True)
class CodedTable:
    """This holds columns of one length."""

    columns: Mapping[str, Coded]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).codes)

    def to_frame(self, rows: slice = slice(None)) -> pd.DataFrame:
        return pd.DataFrame({name: labels.take(codes[rows]) for name, (codes, labels) in self.columns.items()})

    def blocks(self, size: int | None = None) -> Iterator[pd.DataFrame]:
        """Yield the table in parts of `size` rows. Without rows, it is one empty part."""
        size = size or _CSV_ROWS
        return (self.to_frame(slice(first, first + size)) for first in range(0, len(self) or 1, size))

    def to_parquet(self, file: IO[bytes]) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        tables = (pa.Table.from_pandas(block, preserve_index=False) for block in self.blocks(_ROW_GROUP))
        with ParquetWriter(file, (table := next(tables)).schema) as writer:
            writer.write_table(table)
            for table in tables:
                writer.write_table(table)
