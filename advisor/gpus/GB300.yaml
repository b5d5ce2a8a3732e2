# GB300 NVL72, with 800 Gb/s of network for each GPU.
memory_gib: 276.5
tflops: 2500
memory_gb_s: 8000
matmul_efficiency: 0.767
attention_efficiency: 0.5
fp8_speedup: 1.7
fp4_speedup: 3.02
gpus_per_node: 4
gpus_per_domain: 72
nvlink_gb_s: 800
network_gb_s: 96
nvlink_latency_us: 3
network_latency_us: 10
