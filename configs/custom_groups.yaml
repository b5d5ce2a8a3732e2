# Options for a built-in group, and the three ways to define your own.
world_size: 8
mesh:
  tp: 2
  cp: 2
groups:
  tp: {within_node: true, timeout: 30s, nccl: {is_high_priority_stream: true, max_ctas: 16}}
  prefetch: {axes: [dp, cp]}
  hsdp: {split: dp_cp, sizes: [2, auto]}
  ends: {ranks: [[7, 0]]}
