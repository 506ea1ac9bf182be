"""Train on a run's shards with torch. Nothing here needs Spark or Java.

The public names are those in `__all__`, and those of `graphpipe.training.pyg`.
"""

from graphpipe.reading.arrays import import_torch

import_torch()

from graphpipe.reading.degrees import all_reduce_degrees  # noqa: E402
from graphpipe.reading.world import parts_of_rank  # noqa: E402
from graphpipe.training.embedding import Embedding  # noqa: E402
from graphpipe.training.layerwise.full_graph import FullGraph  # noqa: E402
from graphpipe.training.layerwise.inference import infer  # noqa: E402
from graphpipe.training.loaders.batch import Batch  # noqa: E402
from graphpipe.training.loaders.loaders import LinkLoader, NeighborLoader  # noqa: E402
from graphpipe.training.ranking.candidates import rank_all  # noqa: E402
from graphpipe.training.ranking.sampled import rank_sampled  # noqa: E402
from graphpipe.training.results import write_results  # noqa: E402

__all__ = [
    "Batch",
    "Embedding",
    "FullGraph",
    "LinkLoader",
    "NeighborLoader",
    "all_reduce_degrees",
    "infer",
    "parts_of_rank",
    "rank_all",
    "rank_sampled",
    "write_results",
]
