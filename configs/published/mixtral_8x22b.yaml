# Mixtral 8x22B at 16K context, from MoE Parallel Folding (arXiv 2504.14960).
world_size: 128
mesh:
  tp: 2
  cp: 4
  pp: 8
  ep: 8
  etp: 1
cluster:
  ranks_per_node: 8
groups:
  tp: {within_node: true}
