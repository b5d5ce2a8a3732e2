# GPT 530B, from Megatron-LM's SC21 scripts.
world_size: 2520
mesh:
  tp: 8
  pp: 35
cluster:
  ranks_per_node: 8
groups:
  tp: {within_node: true}
