"""The usual way to update vLLM, on stock torch: gather a tensor, broadcast it, and load it.

This module has the workers' half, as an extension of vLLM's workers. vllm_trainer.py has the other.
"""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

DTYPE = torch.bfloat16


def connect(port: int, rank: int, size: int) -> Any:
    """Returns a Gloo group of the trainer's first rank and all the workers."""
    timeout = timedelta(minutes=5)
    store = dist.TCPStore("127.0.0.1", port, size, rank == 0, timeout)
    return dist.ProcessGroupGloo(store, rank, size, timeout)


class GatheringWorker:
    """`self` is vLLM's worker."""

    def join_trainer(self: Any, port: int, shapes: dict[str, list[int]]) -> None:
        self.trainer = connect(port, 1 + self.rank, 1 + self.parallel_config.world_size)
        self.shapes = shapes

    def load_from_trainer(self: Any) -> None:
        from vllm.config import set_current_vllm_config
        from vllm.model_executor.model_loader import reload

        model = self.model_runner.get_model()
        with set_current_vllm_config(self.vllm_config), torch.no_grad():
            reload.start_reload(model)
            for name, shape in self.shapes.items():
                whole = torch.empty(shape, dtype=DTYPE)
                self.trainer.broadcast(whole, 0).wait()
                model.load_weights([(name, whole)])
            reload.finish_reload(model, self.model_config, self.device)
