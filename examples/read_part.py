"""Average a value over the in-neighbours stored in one part: python examples/read_part.py DIR"""

import sys

import graphpipe

run = graphpipe.open(sys.argv[1])
part = run.part(0)
matrix = part.sparse_csr()
values = run.degree_tensor[part.global_ids()].float()
means = (matrix @ values) / (matrix @ values.new_ones(len(values))).clamp(min=1)
for vertex, mean in zip(part.ids()[:5].to_pylist(), means.tolist(), strict=False):
    print(f"{vertex}: its sources here have {mean:.1f} out-edges on average")
