"""Refuses an unsupported vLLM. A module imports this before any of the names that vLLM may move."""

import rankmesh_vllm

from ..errors import SetupError

if why := rankmesh_vllm.why_unsupported():
    raise SetupError(why)
