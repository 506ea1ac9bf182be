"""Aggregation in a run's vertex order, beside a random one: python benchmarks/locality.py DIR"""

import sys
import timeit

import torch

import graphpipe

WIDTH = 64


def shuffled(matrix: torch.Tensor) -> torch.Tensor:
    entries, order = matrix.to_sparse_coo(), torch.randperm(len(matrix))
    moved = torch.sparse_coo_tensor(
        order[entries.indices()], entries.values(), matrix.shape, check_invariants=True
    )
    return moved.coalesce().to_sparse_csr()


def seconds(matrix: torch.Tensor) -> float:
    x = torch.randn(len(matrix), WIDTH)
    return min(timeit.repeat(lambda: matrix @ x, number=1, repeat=7))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    run = graphpipe.open(sys.argv[1])
    matrices = [run.part(number).sparse_csr() for number in range(min(run.num_parts, 4))]
    ours, random = sum(map(seconds, matrices)), sum(seconds(shuffled(m)) for m in matrices)
    print(f"{len(matrices)} parts: {ours * 1e3:.0f} ms as stored, {random * 1e3:.0f} ms shuffled")


if __name__ == "__main__":
    main()
