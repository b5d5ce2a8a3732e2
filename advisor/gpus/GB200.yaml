# GB200 NVL72, with 400 Gb/s of network for each GPU.
memory_gib: 184
tflops: 2500
memory_gb_s: 8000
matmul_efficiency: 0.623
attention_efficiency: 0.43
fp8_speedup: 1.6
fp4_speedup: 2.65
gpus_per_node: 4
gpus_per_domain: 72
nvlink_gb_s: 800
network_gb_s: 48
nvlink_latency_us: 3
network_latency_us: 10
