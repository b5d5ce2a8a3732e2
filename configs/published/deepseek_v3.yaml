# DeepSeek-V3, from section 3.2 of its technical report.
world_size: 2048
mesh:
  pp: 16
  ep: 64
  etp: 1
cluster:
  ranks_per_node: 8
groups:
  tp: {within_node: true}
  ep: {within_node: false}  # The report accepts this: its experts span 8 nodes.
