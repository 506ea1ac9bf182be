"""Let every chunk of edges learn a value of its edges' ends."""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import factorize
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import PackedGraph, dense_id, locate
from graphpipe.blocks.runners import Runner


@dataclass(frozen=True)
class Lookup:
    asked: Dataset
    answers: Dataset

    def ends(
        self, chunk: int, edges: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of the rows and of the columns of some of a chunk's edges."""
        asked = self.asked.load(chunk)
        values = self.answers.replies(chunk, asked["home"])["value"]
        rows, columns = np.split(asked["codes"], 2)
        return values.take(rows[edges]), values.take(columns[edges])

    def drop(self) -> None:
        drop(self.asked, self.answers)


def look_up(runner: Runner, graph: PackedGraph, values: Dataset, name: str) -> Lookup:
    """A chunk asks once per distinct vertex, so a hub's block is no busier than another."""
    requests = runner.dataset(graph.chunks)
    lookup = Lookup(runner.dataset(graph.chunks), runner.dataset(graph.blocks))
    runner.run(_ask, graph.chunks, graph, lookup.asked, requests)
    runner.run(_answer, graph.blocks, requests, values, name, lookup.answers)
    requests.drop()
    return lookup


def _ask(chunk: int, graph: PackedGraph, asked: Dataset, requests: Dataset) -> None:
    edges = graph.edges.load(chunk)
    ids, codes = factorize(dense_id(np.concatenate([edges["row"], edges["column"]])))
    home, position = locate(ids, graph.blocks)
    asked.save(chunk, codes=codes, home=home.astype(np.int32))
    requests.send(chunk, home, graph.blocks, position=position.astype(np.int32))


def _answer(number: int, requests: Dataset, values: Dataset, name: str, answers: Dataset) -> None:
    inbox, bounds = requests.receive_grouped(number)
    answers.send_grouped(number, bounds, value=values.load(number)[name].take(inbox["position"]))
