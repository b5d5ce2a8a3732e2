"""Times recovery, from the kill of one of 16 ranks until all have finished the interrupted step.

usage: recovery.py CONTENDER...

torchft listens on every interface, so run this in a network namespace that has only loopback.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RANKS = 16
HERE = Path(__file__).parent
LIGHTHOUSE = "127.0.0.1:29510"


def under_rankmesh(program: list[str]) -> int:
    spec = [str(HERE / "any_size.yaml"), f"--world-size={RANKS}", "--set=runtime.spares=1"]
    subprocess.run(["rankmesh", "run", *spec, "--", *program], stdout=sys.stderr, check=True)
    return RANKS


def under_torchrun(program: list[str]) -> int:
    options = f"--standalone --local-addr=127.0.0.1 --nproc-per-node={RANKS} --max-restarts=1"
    subprocess.run(["torchrun", *options.split(), "--no-python", *program], check=True)
    return RANKS


def under_torchft(program: list[str]) -> int:
    """Shortens the heartbeat timeout of torchft's coordinator, the lighthouse, from its 5 s."""
    ensure = HERE.parent / "third_party/environments/ensure"
    packages = subprocess.check_output([ensure, "torchft"], text=True).strip()
    variables = os.environ | {
        "PYTHONPATH": packages,
        "TORCHFT_LIGHTHOUSE": f"http://{LIGHTHOUSE}",
        "WORLD_SIZE": str(RANKS),
    }
    options = f"--bind={LIGHTHOUSE} --min_replicas={RANKS - 1} --heartbeat_timeout_ms=500"
    command = [f"{packages}/bin/torchft_lighthouse", *options.split(), "--quorum_tick_ms=10"]
    started = [subprocess.Popen(command, env=variables)]
    try:
        for rank in range(RANKS):
            started.append(subprocess.Popen(program, env=variables | {"RANK": str(rank)}))
        for process in started[1:]:
            process.wait(timeout=300)
    finally:
        for process in started:
            process.kill()
            process.wait()
    return RANKS - 1


# Each runs the program as a job, and returns how many ranks should finish it.
LAUNCHERS = {"rankmesh": under_rankmesh, "torchrun": under_torchrun, "torchft": under_torchft}


def time_to_resume(contender: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = [sys.executable, str(HERE / "recovering_rank.py"), contender, folder]
        survivors = LAUNCHERS[contender](program)
        events, times = zip(
            *(line.split() for line in Path(folder, "log").read_text().splitlines()), strict=True
        )
    if events != ("killed", *["resumed"] * survivors):
        sys.exit(f"{contender} did not recover: {events}")
    return max(map(float, times)) - float(times[0])


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    print("SAMPLES", json.dumps({name: [time_to_resume(name)] for name in sys.argv[1:]}))
