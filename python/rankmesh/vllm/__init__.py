"""Sends a trainer's weights into a running vLLM. The trainer does not need to have vLLM installed.

with rankmesh.vllm.WeightSender(model, "http://node2:8000", address="node1:29600") as sender:
    sender.send()
"""

from ._sender import WeightSender
from ._servers import Served, serve

__all__ = ["Served", "WeightSender", "serve"]
