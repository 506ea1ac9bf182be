"""The graph's node and edge types, in one fixed order, as the settings define them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphpipe.errors import InputError
from graphpipe.format.attributes import TRAIN
from graphpipe.limits import MAX_TYPES
from graphpipe.settings.models import (
    ANALYTICS,
    OWNERS,
    EdgeSource,
    NodeSource,
    RefreshSettings,
    Settings,
    Source,
)

_PER_PART = 100


@dataclass(frozen=True)
class EdgeType:
    src: str
    relation: str
    dst: str
    source: int
    """The edge source whose rows it stores."""
    undirected: bool
    reverse_of: str | None = None

    @property
    def name(self) -> str:
        return f"{self.src}__{self.relation}__{self.dst}"

    def node_type(self, side: str) -> str:
        """Return the node type that has `in` or `out` degrees in this edge type."""
        return self.dst if side == "in" else self.src


@dataclass(frozen=True)
class Schema:
    """The frozen plan of a run, which every stage is given."""

    settings: Settings
    nodes: dict[str, NodeSource]
    sources: list[EdgeSource]
    edge_types: list[EdgeType]
    """The first is the first source's own type, and so on. Reverse types follow them."""
    balance: list[str]

    @property
    def keeps_cut(self) -> bool:
        """Only the vertex tables are read."""
        return isinstance(self.settings, RefreshSettings)

    @property
    def may_balance_types(self) -> bool:
        """The settings leave it open what is balanced, and there are several node types."""
        searches = self.settings.method not in ("hash", "assignment")
        return searches and not self.settings.balance and len(self.nodes) > 1

    @property
    def node_types(self) -> list[str]:
        return list(self.nodes)

    @property
    def quantities(self) -> list[str]:
        """What is counted per part: vertices, edges, and whatever else is balanced."""
        return list(dict.fromkeys(["vertices", "edges", *self.balance]))

    def with_large_types(self, counts: Mapping[str, int]) -> "Schema":
        """Also balance the node types that can give every part a good many vertices."""
        large = [name for name in self.nodes if counts[name] >= _PER_PART * self.settings.parts]
        balance = list(dict.fromkeys([*self.balance, *large * self.may_balance_types]))
        return replace(self, balance=balance)

    def given(self, **settings: object) -> "Schema":
        """Change settings that have no say in the types."""
        return replace(self, settings=self.settings.model_copy(update=settings))

    def is_optional(self, quantity: str) -> bool:
        """Say if it is balanced only where all can be met."""
        is_usual = quantity in ("vertices", "edges") or self.counts_training(quantity)
        return self.may_balance_types and not is_usual

    def counts_training(self, quantity: str) -> bool:
        return quantity == TRAIN and any(source.split for source in self.nodes.values())

    def splits_when_staged(self, node_type: str) -> bool:
        """Say if a type's splits are in its staged table. Otherwise they follow from the ids."""
        source = self.nodes[node_type]
        narrowed = self.settings.split_labelled_only and source.label and source.split
        return isinstance(source.split, str) or bool(narrowed)

    def ends(self, edge_type: EdgeType) -> tuple[str, str]:
        """Return the node types of the rows and of the columns."""
        ends = edge_type.dst, edge_type.src
        return ends if self.settings.direction == "in" else (ends[1], ends[0])

    @classmethod
    def of(cls, settings: Settings, *, opened: bool = False) -> "Schema":
        """Until the tables are `opened`, any of them may turn out to have a split column."""
        if settings.method == "label-propagation" and settings.driver_edges < settings.parts:
            raise InputError(
                "The driver must hold at least a vertex per part. Raise --driver-edges."
            )
        keeps_cut = isinstance(settings, RefreshSettings)
        if settings.previous and not keeps_cut and settings.method != "label-propagation":
            raise InputError(f"The method {settings.method} takes no start. Leave out --previous.")
        sources = sorted(settings.edges, key=lambda source: source.type)
        forward = [
            EdgeType(*source.type, number, settings.undirected and source.type[0] == source.type[2])
            for number, source in enumerate(sources)
        ]
        edge_types = forward + [
            EdgeType(edge.dst, source.reverse, edge.src, edge.source, edge.undirected, edge.name)
            for edge, source in zip(forward, sources, strict=True)
            if source.reverse
        ]
        nodes = _nodes(settings.nodes, {end for edge in forward for end in (edge.src, edge.dst)})
        _check_times(sources)
        _check_assignments(settings.method, nodes)
        _check_analytics(settings, nodes)
        _check_transforms(settings, nodes, opened)
        _check_names("edge", [edge.name for edge in edge_types])
        _check_names("node", list(nodes))
        balance = _balance(settings, nodes, opened and not keeps_cut)
        return cls(settings, nodes, sources, edge_types, balance)


def _nodes(listed: dict[str, NodeSource], used: set[str]) -> dict[str, NodeSource]:
    for name, source in listed.items():
        if name not in used and (source.table is None or used - set(listed)):
            raise InputError(
                f"No edge type has the node type {name!r}; they have {', '.join(sorted(used))}. "
                "Correct the name. To keep a type with no edges, give it a table and list "
                "all types."
            )
        given = source.model_dump(exclude_defaults=True).keys() - {*OWNERS, "transforms"}
        if source.table is None and given - {"split" if isinstance(source.split, dict) else ""}:
            raise InputError(
                f"The node type {name!r} has settings but no vertex table. Give it one."
            )
        if source.time_unit and not source.time:
            raise InputError(f"The node type {name!r} has a time unit. Name its time's column.")
    return {name: listed.get(name, NodeSource()) for name in sorted(used | set(listed))}


def _check_times(sources: list[EdgeSource]) -> None:
    for source in sources:
        if source.time_split and (source.split or not source.time):
            remedy = "Leave out its other split" if source.split else "Name its column in --time"
            raise InputError(f"{source.name} has a --time-split. {remedy}.")
        if source.time_unit and not source.time:
            raise InputError(f"{source.name} has a --time-unit. Name its column in --time.")


def _check_assignments(method: str, nodes: dict[str, NodeSource]) -> None:
    for name, source in nodes.items():
        if source.assignment is not None and method != "assignment":
            raise InputError(f"An assignment sets the owners. Leave out --method {method}.")
        if source.assignment is None and (method == "assignment" or source.assignment_where):
            raise InputError(f"The node type {name!r} has no assignment. Give every type one.")


def _check_analytics(settings: Settings, nodes: dict[str, NodeSource]) -> None:
    if ("distances" in settings.analytics) != bool(settings.landmarks):
        raise InputError("Give --landmarks and distances in --analytics together, or neither.")
    taken = {name.lower() for source in nodes.values() for name in source.features or []}
    if twice := taken & {ANALYTICS[name] for name in settings.analytics}:
        raise InputError(f"{min(twice)} is both a feature and one of --analytics. Leave one out.")


def _check_transforms(settings: Settings, nodes: dict[str, NodeSource], opened: bool) -> None:
    scores = [ANALYTICS[name] for name in settings.analytics]
    sources: dict[str, Source] = {**{source.name: source for source in settings.edges}, **nodes}
    for name, source in sources.items():
        more = scores if name in nodes else []
        known = [*(source.features or []), *more]
        may_be_found = source.features is None and name in nodes and not opened
        for column, steps in source.transforms.items():
            if column not in known and not (may_be_found and column == "features"):
                raise InputError(
                    f"{column} has a transform, but is not among the features of {name}: "
                    f"{', '.join(known) or 'there are none'}. List it there too."
                )
            if column in more and "category" in steps:
                raise InputError(f"{column} comes from --analytics, and cannot be a category.")


def _check_names(kind: str, names: list[str]) -> None:
    if len(names) > MAX_TYPES:
        raise InputError(f"There are {len(names)} {kind} types, and the most is {MAX_TYPES}.")
    # Types name folders, and some filesystems ignore letter case.
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise InputError(
                f"The {kind} type {name} is defined {count} times. Rename or merge them."
            )


def _balance(settings: Settings, nodes: dict[str, NodeSource], opened: bool) -> list[str]:
    usual = ["vertices", "edges", *([TRAIN] if any(n.split for n in nodes.values()) else [])]
    known = list(dict.fromkeys([*usual, *([] if opened else [TRAIN]), *nodes]))
    wanted = settings.balance or usual
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(f"Cannot balance {unknown[0]!r}. Choose among {', '.join(known)}.")
    return [name for name in known if name in wanted]
