"""What the tests ask a `vllm serve`."""

import re
import time

from framework_jobs import LIMIT_S
from tiny_models import NEW_TOKENS, PROMPT


def complete(server, count=NEW_TOKENS):
    request = {"prompt": PROMPT, "max_tokens": count, "temperature": 0, "return_token_ids": True}
    return server.ask("/v1/completions", request)


def tokens(server):
    return complete(server)["choices"][0]["token_ids"]


def checksums(server):
    """Returns vLLM's own digest of every parameter of every worker."""
    return server.ask("/weight_checker", {"action": "checksum"})["checksums"]


def ask_workers(server, method):
    """Calls a method of WatchedWorker on every worker."""
    return server.ask("/collective_rpc", {"method": method})["results"]


def is_generating(server):
    return bool(re.search(r"^vllm:num_requests_running\S* [1-9]", server.text("/metrics"), re.M))


def is_paused(server):
    return server.ask("/is_paused")["is_paused"]


def wait_for(condition):
    deadline = time.monotonic() + LIMIT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
