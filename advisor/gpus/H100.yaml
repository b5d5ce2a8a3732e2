# H100 SXM 80GB, with 400 Gb/s of network for each GPU.
memory_gib: 79.1
tflops: 989
memory_gb_s: 3350
matmul_efficiency: 0.648
attention_efficiency: 0.6
fp8_speedup: 1.47
fp4_speedup: 0
gpus_per_node: 8
gpus_per_domain: 8
nvlink_gb_s: 457
network_gb_s: 48
nvlink_latency_us: 3
network_latency_us: 10
