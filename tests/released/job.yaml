version: 1
world_size: 4
mesh: {cp: 2, hcp: [2, 1]}
groups:
  hsdp: {split: world, sizes: [2, auto]}
runtime: {device: cpu, timeout: 1m}
