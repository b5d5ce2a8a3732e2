# A100 SXM 80GB, with 200 Gb/s of InfiniBand for each GPU.
memory_gib: 79.2
tflops: 312
memory_gb_s: 2039
matmul_efficiency: 0.82
attention_efficiency: 0.62
fp8_speedup: 0
fp4_speedup: 0
gpus_per_node: 8
gpus_per_domain: 8
nvlink_gb_s: 235
network_gb_s: 24
nvlink_latency_us: 3
network_latency_us: 10
