world_size: 3
runtime: {device: cpu, timeout: 60s}
