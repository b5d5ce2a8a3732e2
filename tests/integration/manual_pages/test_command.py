"""The examples of docs/command.md."""

FILES = {
    "model_config.yaml": "model: {tensor_model_parallel_size: 2}",
    "llama3_70b.toml": "[parallelism]\ntensor_parallel_degree = 8",
}
