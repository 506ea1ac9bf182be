"""Train on a run's shards with torch. Nothing here needs Spark or Java.

The public names are those in `__all__`, and those of `graphpipe.training.pyg`.
"""

from graphpipe.errors import needing

with needing("torch", "graphpipe.training"):
    from graphpipe.reading.degrees import all_reduce_degrees
    from graphpipe.reading.world import parts_of_rank
    from graphpipe.training.embedding import Embedding
    from graphpipe.training.layerwise.full_graph import FullGraph
    from graphpipe.training.layerwise.inference import infer
    from graphpipe.training.loaders.batch import Batch
    from graphpipe.training.loaders.loaders import LinkLoader, NeighborLoader
    from graphpipe.training.loaders.tasks import Task
    from graphpipe.training.ranking.candidates import rank_all
    from graphpipe.training.ranking.recommending import recommend
    from graphpipe.training.ranking.sampled import rank_sampled
    from graphpipe.training.results import write_results

__all__ = [
    "Batch",
    "Embedding",
    "FullGraph",
    "LinkLoader",
    "NeighborLoader",
    "Task",
    "all_reduce_degrees",
    "infer",
    "parts_of_rank",
    "rank_all",
    "rank_sampled",
    "recommend",
    "write_results",
]
