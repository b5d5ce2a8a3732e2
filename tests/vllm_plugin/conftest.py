"""These tests run the real vLLM on the CPU. `./dev vllm-test` installs it, and runs them."""

import contextlib
import functools

import pytest
import tiny_models
import trainers
import vllm_jobs
from asking_vllm import checksums


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return functools.cache(lambda kind: tiny_models.save(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="session")
def serving(checkpoint):
    """Starts `vllm serve` with our engine, on the weights of seed 0."""

    def start(kind, *flags, engine=vllm_jobs.ENGINE, dtype="float32", **options):
        flags = (*flags, *engine, "--dtype", dtype, "--enable-prompt-tokens-details")
        flags += ("--worker-extension-cls", "watched_worker.WatchedWorker")
        return vllm_jobs.serving(checkpoint(kind), *flags, **options)

    return start


@pytest.fixture(scope="session")
def _shared_server(serving):
    with serving("llama", "--tensor-parallel-size", 2) as server:
        yield server, checksums(server)


@pytest.fixture
def server(_shared_server):
    """A Llama at tp 2. A start takes long, so tests share it, and find any weights in it."""
    server, _ = _shared_server
    start = len(server.output())
    yield server
    print(server.output()[start:])


@pytest.fixture
def ordinary_load(_shared_server):
    """The checksums that `server` had after it had loaded the checkpoint of seed 0."""
    return _shared_server[1]


@pytest.fixture
def start_trainer(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            trainers.started(tmp_path, *arguments, **options)
        )


@pytest.fixture
def trainer(start_trainer):
    return start_trainer()
