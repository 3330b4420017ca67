"""Runs a test's function in a network namespace that has only loopback, and says what it tried to reach."""

import fcntl
import os
import runpy
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

# A process namespace too, so that nothing outlives the test.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


def run_sealed(function):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux user namespaces")
    command = [*UNSHARE, sys.executable, __file__, function.__code__.co_filename, function.__name__]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "RAY_worker_niceness": "0"}
    env = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=480)
    assert done.returncode == 0, done.stdout[-6000:]


def attempts_to_leave():
    """The kernel counts every connection or datagram that has no route, which here is all but loopback."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


def listening():
    sockets = psutil.net_connections("inet")
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN or each.type == socket.SOCK_DGRAM}


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
    runpy.run_path(sys.argv[1])[sys.argv[2]]()
