"""Pieces of a stored part, which no row or run of empty rows may overfill."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphpipe.format.attributes import SPLIT, Attributes
from graphpipe.stages.changes import stored
from graphpipe.stages.changes.stored import Side, Stored, StoredPiece, StoredType
from graphpipe.storage.location import Location


@given(
    st.lists(st.sampled_from([0, 0, 0, 1, 2, 30]), max_size=25),
    st.integers(1, 9),
    st.integers(0, 25),
)
def test_pieces_hold_every_edge_once(tmp_path_factory, lengths, pieces, owned):
    (folder := tmp_path_factory.mktemp("run") / "part-00000/edges/e/splits").mkdir(parents=True)
    owned, count = min(owned, len(lengths)), sum(lengths)
    hub_rows = owned + 3 * np.arange(len(lengths) - owned)
    arrays = {"indptr": np.cumsum([0, *lengths]), "indices": np.arange(count) % 7}
    for name, array in (
        arrays | {"hub_rows": hub_rows, "splits/b": np.arange(0, count, 3)}
    ).items():
        np.save(folder.parent / name, array)
    kind = StoredType("e", Attributes(splits=["a", "b"]), ["b"], has_repeats=False)
    reader, side, found = (
        Stored(Location.parse(folder.parents[3]), [kind]),
        Side(0, 0, owned, 0),
        [],
    )
    with mock.patch.object(stored, "_AT_ONCE", 2):
        for nth in range(pieces):
            edges, rows, columns = reader.read(StoredPiece(0, False, 0, nth, pieces, (side, side)))
            assert len(edges.column) <= -(-(count + len(lengths)) // pieces)
            ends = np.repeat(rows, edges.lengths), columns[edges.column]
            found += zip(*ends, edges.carried[SPLIT], strict=True)
    rows = np.repeat(np.r_[:owned, hub_rows], lengths)
    assert found == [(row, n % 7, -1 if n % 3 else 1) for n, row in enumerate(rows)]
