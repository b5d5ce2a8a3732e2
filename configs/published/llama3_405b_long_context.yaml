# Llama 3 405B at long context, from table 4 of the Llama 3 paper.
world_size: 16384
mesh:
  tp: 8
  cp: 16
  pp: 16
  order: tp-cp-pp-dp
cluster:
  ranks_per_node: 8
groups:
  tp: {within_node: true}
