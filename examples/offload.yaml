# Two nodes of two ranks. On one machine: rankmesh run offload.yaml --simulate-nodes -- offload
world_size: 4
cluster:
  ranks_per_node: 2
