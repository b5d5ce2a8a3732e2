version: 1
world_size: 32
mesh:
  tp: 2
  cp: 4
  hcp: [2, 2]
  pp: 2
  dp: auto
  order: tp-cp-ep-dp-pp
groups:
  tp: {within_node: true, timeout: 30s, nccl: {is_high_priority_stream: true, max_ctas: 16}}
  prefetch: {axes: [dp, cp]}
  hsdp: {split: dp_cp, sizes: [4, auto]}
  ends: {ranks: [[31, 0]]}
cluster:
  ranks_per_node: 8
runtime:
  device: auto
  timeout: 10m
  checks: [mismatch, nan]
