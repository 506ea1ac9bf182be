"""Take values from wherever vertices are back to the id counts' buckets, which know their ids."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Received, Sent, send
from graphpipe.stages.degrees.counts import SLOT_BITS
from graphpipe.storage.location import Location


class Slotted(NamedTuple):
    position: np.ndarray
    values: dict[str, np.ndarray]


class Bucket(NamedTuple):
    node_type: int
    degrees: pa.Table
    """Its rows of its type's degree frame."""
    extended: Location
    """Its file of a new frame."""

    def extend(self, inbox: Received[Slotted]) -> pa.Table:
        """Write and return the bucket's rows, with a column for each value."""
        table = self.degrees
        position, values = inbox.rows()
        for column, value in values.items():
            by_slot = np.empty(len(table), value.dtype)
            by_slot[position] = value
            table = table.append_column(column, pa.array(by_slot))
        parquet.write(self.extended, table)
        return table


def to_buckets(slots: np.ndarray | None, buckets: int, **values: np.ndarray) -> Sent[Slotted]:
    assert slots is not None
    return send(slots >> SLOT_BITS, buckets, Slotted(slots & (2**SLOT_BITS - 1), values))
