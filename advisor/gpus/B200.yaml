# HGX B200, with 400 Gb/s of network for each GPU.
memory_gib: 178.3
tflops: 2250
memory_gb_s: 7700
matmul_efficiency: 0.471
attention_efficiency: 0.41
fp8_speedup: 1.66
fp4_speedup: 2.4
gpus_per_node: 8
gpus_per_domain: 8
nvlink_gb_s: 800
network_gb_s: 48
nvlink_latency_us: 3
network_latency_us: 10
