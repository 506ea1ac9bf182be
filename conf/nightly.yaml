# The demo graph as a nightly job. The DAG adds --output, --run-id and --as-of.
edges: graphpipe-demo/edges
vertices: graphpipe-demo/vertices
output: graphpipe-demo/nightly
parts: 8
previous: latest

max_imbalance: 1.1
max_vertex_change: 20%
max_edge_change: 20%
max_message_change: 30%
