world_size: 4
runtime: {spares: 1, timeout: 60s}
