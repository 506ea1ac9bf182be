"""Describe a finished run."""

from collections.abc import Mapping
from typing import Any

from graphpipe.attributes import TRAIN, Attributes
from graphpipe.encoding.encode import Encoded
from graphpipe.metrics import imbalance
from graphpipe.partitioner.goal import Goal
from graphpipe.schema import Schema
from graphpipe.shards.layout import part_name
from graphpipe.shards.writer import Shards

_NOUNS = {"vertices": "vertices", "edges": "stored edges"}


def describe_shards(
    schema: Schema,
    id_types: Mapping[str, str],
    attributes: Mapping[str, Attributes],
    encoded: Encoded,
    shards: Shards,
    passes: int,
) -> dict[str, Any]:
    """Return the manifest's entries for the types, the metrics and the files.

    `attributes` has those of node types and of edge types, whose names cannot clash.
    """
    totals = {name: int(column.sum()) for name, column in shards.parts.items()}
    return {
        "parts": len(shards.files),
        "direction": schema.direction,
        "hub_degree": encoded.hub_degree,
        "node_types": {
            name: {
                "count": offsets[-1],
                "offsets": offsets,
                "id_type": id_types[name],
                "label": attributes[name].describe_label(),
                **attributes[name].describe(),
            }
            for name, offsets in zip(schema.nodes, shards.offsets.tolist(), strict=True)
        },
        "edge_types": {
            edge.name: {
                "src": edge.src,
                "relation": edge.relation,
                "dst": edge.dst,
                "count": count,
                "undirected": edge.undirected,
                "reverse_of": edge.reverse_of,
                **attributes[edge.name].describe(),
            }
            for edge, count in zip(schema.edge_types, encoded.graph.edge_counts, strict=True)
        },
        "metrics": {
            **{key: totals[key] for key in ("vertices", "edges", "hubs", "cut_edges", "messages")},
            "vertex_imbalance": imbalance(shards.parts["vertices"]),
            "edge_imbalance": imbalance(shards.parts["edges"]),
            "train_imbalance": imbalance(shards.parts[TRAIN]),
            "passes": passes,
        },
        "files": {
            part_name(part): dict(sorted(files.items())) for part, files in enumerate(shards.files)
        },
    }


def balance_warnings(
    schema: Schema, goal: Goal, shards: Shards, method: str, heaviest: tuple[str, int] | None
) -> list[str]:
    """Say which balanced quantities exceed `--imbalance`, and why.

    `heaviest` names the vertex that keeps the most edges, if they alone overfill a part.
    """
    warnings = []
    for name, limit in zip(schema.quantities, goal.limits, strict=True):
        loads = shards.loads(schema, name)
        if name not in schema.balance or imbalance(loads) <= 1 + goal.imbalance + 1e-12:
            continue
        if loads.max() <= limit:
            cause = f"{loads.sum():,} cannot be shared more evenly among {goal.parts:,} parts."
        elif method != "label-propagation":
            cause = f"The method {method} does not hold parts to a limit."
        elif name == "edges" and heaviest:
            remedy = "Lower --hub-degree" if goal.split_hubs else "Pass --hub-degree auto"
            cause = (
                f"Balance is impossible: the hub {heaviest[0]} alone keeps {heaviest[1]:,} edges, "
                f"and a part's limit is {limit:,}. {remedy}, or lower --parts."
            )
        else:
            cause = "No move of a whole vertex improves it. Lower --parts or --hub-degree."
        warnings.append(
            f"The fullest part has {imbalance(loads):.3f} times the mean of "
            f"{_NOUNS.get(name, f'{name} vertices')}, above {1 + goal.imbalance:g}. {cause}"
        )
    return warnings
