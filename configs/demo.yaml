# What `./dev demo` checks: two pipeline stages, each with tensor and two-level context parallelism.
world_size: 16
mesh:
  tp: 2
  cp: 4
  hcp: [2, 2]
  pp: 2
runtime:
  timeout: 2m
