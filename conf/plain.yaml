# The demo graph, after `graphpipe demo`:  graphpipe partition --config conf/plain.yaml
edges: graphpipe-demo/edges
vertices: graphpipe-demo/vertices
output: graphpipe-demo/output
parts: 16
hub_degree: auto
imbalance: 0.03
