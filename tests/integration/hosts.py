"""Hosts on one machine: each has a network, a name and an /etc/hosts of its own."""

import contextlib
import os
import shutil
import subprocess

import pytest


def require_root(*programs):
    if os.geteuid() != 0:
        pytest.skip("it needs root, to make network namespaces")
    for program in ("ip", "unshare", "nsenter", *programs):
        if not shutil.which(program):
            pytest.skip(f"it needs {program}; see tests/integration/debian_packages.txt")
    if (
        subprocess.run(
            ["unshare", "--net", "--uts", "--mount", "true"], capture_output=True
        ).returncode
        != 0
    ):
        pytest.skip("this root may not make namespaces")


class Host(contextlib.ExitStack):
    """Its own name resolves to loopback, as Debian has it. What was started on it ends with it."""

    def __init__(self, name, folder, others=""):
        super().__init__()
        hosts_file = folder / f"{name}.hosts"
        hosts_file.write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n{others}")
        set_up = 'hostname "$1"; mount --bind "$2" /etc/hosts; ip link set lo up; echo up; exec cat'
        self._prefix = []
        holder = self.start(
            "unshare",
            "--net",
            "--uts",
            "--mount",
            "sh",
            "-ec",
            set_up,
            "sh",
            name,
            hosts_file,
            stdin=subprocess.PIPE,
        )
        assert holder.stdout.readline() == "up\n"
        self.pid = holder.pid
        self._prefix = [
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--uts",
            "--mount",
            f"--wd={folder}",
        ]

    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        process = self.enter_context(
            subprocess.Popen([*self._prefix, *map(str, command)], **options)
        )
        self.callback(process.terminate)
        return process

    def run(self, *command, **options):
        return finish(self.start(*command, **options))

    def join(self, other, interface, own_address, other_address):
        self.run(
            "ip",
            "link",
            "add",
            interface,
            "type",
            "veth",
            "peer",
            "name",
            interface,
            "netns",
            other.pid,
        )
        for host, address in [(self, own_address), (other, other_address)]:
            host.run("ip", "address", "add", f"{address}/24", "dev", interface)
            host.run("ip", "link", "set", interface, "up")


def finish(process, succeeds=True):
    output = process.communicate(timeout=180)[0]
    assert (process.returncode == 0) == succeeds, output
    return output
