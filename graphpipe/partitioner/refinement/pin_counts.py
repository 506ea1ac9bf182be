"""Count the messages of a state, and tell the hypernodes where their nets' pins are."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.exchange import Blocks, Kept, Received, Sent, Summed
from graphpipe.blocks.packed import PackedGraph, Vertices
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner.kernels import nets
from graphpipe.partitioner.level import TO_GHOSTS, Csr
from graphpipe.partitioner.refinement.balance import Overload, Priced, overfull
from graphpipe.partitioner.refinement.hypergraph import Hypergraph, Ties, net_roles
from graphpipe.partitioner.state import Assignment, Parts, State


class Terms(NamedTuple):
    """How a round values moves. See `nets.Pins`."""

    worth: np.ndarray
    penalties: np.ndarray
    homes: Parts | None
    migration_cost: float


class BlockPinCounts(NamedTuple):
    """One block's share of a `PinCounts`."""

    assignment: Assignment
    lengths: Received[Values]
    entries: Received[Values]
    owned: Values
    ties: Ties
    roles: int
    terms: Terms

    @property
    def reads_arcs(self) -> bool:
        return True

    def pins(self, csr: Csr) -> nets.Pins:
        worth, penalties, homes, migration_cost = self.terms
        return nets.Pins(
            indptr=csr.indptr,
            columns=csr.columns,
            lengths=self.lengths.rows().value,
            entries=self.entries.rows().value,
            worth=worth,
            homes=homes.part if homes else np.zeros(0, np.int16),
            migration_cost=migration_cost,
            penalties=penalties,
            owned=self.owned.value,
            own_nets=self.ties.own_nets,
            roles=self.roles,
        )

    def candidates(self, csr: Csr, current: np.ndarray, overload: Overload) -> Priced:
        rows, freed = overfull(csr, current, overload)
        has_pins = csr.indptr[rows + 1] > csr.indptr[rows]
        rows, counted_in = rows[has_pins], self.assignment.part
        priced = nets.candidate_moves(
            self.pins(csr), counted_in, rows, current, csr.loads, *overload
        )
        return Priced(rows, freed[has_pins], *priced)


@dataclass(frozen=True)
class PinCounts:
    """Where every net's pins were in one state, sent to the blocks of its pins."""

    state: State
    roles: int
    ties: Blocks[Ties]
    lengths: Blocks[Received[Values]]
    entries: Blocks[Received[Values]]
    owned: Blocks[Values]
    traffic: np.ndarray
    """The messages that each part sends, and those that it receives."""

    @property
    def messages(self) -> int:
        return int(self.traffic[0].sum())

    def each(self, terms: Terms) -> BlockPinCounts:
        lists = self.lengths.each, self.entries.each
        return BlockPinCounts(
            self.state.assignment.each,
            *lists,
            self.owned.each,
            self.ties.only("own_nets"),
            self.roles,
            terms,
        )


@dataclass(frozen=True)
class PinCounter:
    hyper: Hypergraph
    sides: Blocks[Values]
    """Of the nets, by vertex and role."""
    roles: int

    @classmethod
    def of(cls, runner: Runner, graph: PackedGraph, hyper: Hypergraph) -> "PinCounter":
        ends, roles = np.ravel(graph.edge_ends), net_roles(graph).ravel()
        by_type = np.zeros((len(graph.vertex_counts), roles.max() + 1), np.int8)
        by_type[ends[::2], roles[::2]] = 1
        sides = runner.run(_sides, graph.vertices.each, by_type)
        return cls(hyper, sides, by_type.shape[1])

    def count(self, runner: Runner, state: State) -> PinCounts:
        runner.passes += 1
        assignment, pins = state.assignment.each, state.ghosts.each
        csr, fixed = (
            self.hyper.nets.only("indptr", "columns", *TO_GHOSTS),
            self.hyper.ties.only("counts", "parts"),
        )
        counted = runner.run(
            _count_pins, csr, fixed, self.sides.each, assignment, pins, state.parts
        )
        return PinCounts(state, self.roles, self.hyper.ties, *counted)


def _sides(vertices: Vertices, by_type: np.ndarray) -> Kept[Values]:
    return Kept(Values(by_type[vertices.type]))


def _count_pins(
    csr: Csr, fixed: Ties, sides: Values, assignment: Assignment, pins: Received[Parts], parts: int
) -> tuple[Sent[Values], Sent[Values], Kept[Values], Summed[np.ndarray]]:
    """Send each net's number of entries to its pins' blocks, and the entries."""
    lengths, entries = nets.count_pins(
        csr.indptr, csr.columns, pins.rows().part, parts, fixed.counts, fixed.parts
    )
    lengths, entries, owned, traffic = nets.attribute(
        lengths, entries, assignment.part, sides.value, parts
    )
    sent, lists, bounds = nets.take_lists(lengths, entries, csr.send, csr.send_bounds)
    told = Sent(csr.send_bounds, Values(sent)), Sent(bounds, Values(lists))
    return *told, Kept(Values(owned)), Summed(traffic)
