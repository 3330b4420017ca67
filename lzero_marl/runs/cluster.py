"""Starting Ray so that it stays on this machine, or joining a cluster."""

import os
import secrets
import socket
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from lzero_marl.errors import UserError
from lzero_marl.tasks import Family, register
from lzero_marl.tasks.registry import registered
from lzero_marl.utils.process import environment

LOOPBACK, CONNECT_SECONDS, REAL_HOME = "127.0.0.1", 10, "LZERO_MARL_HOME"
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
OPTIONS: dict[str, Any] = {"logging_level": "ERROR", "log_to_driver": False}


class Surroundings(NamedTuple):
    """What a Ray worker needs of the process that the user started."""

    folder: str
    families: list[Family]

    @classmethod
    def here(cls) -> "Surroundings":
        return cls(os.getcwd(), registered())

    def enter(self) -> None:
        with suppress(FileNotFoundError):  # on another machine; only relative paths would miss it
            os.chdir(self.folder)
        if REAL_HOME in os.environ:  # only now, since the worker found Ray's token in the other one
            os.environ["HOME"] = os.environ[REAL_HOME]
        for family in self.families:
            register(family)


@contextmanager
def connected(address: str | None) -> Iterator[ModuleType]:
    """Ray: as this process already has it, or the cluster at `address`, or a new one on loopback alone."""
    with environment(QUIET), ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            home = stack.enter_context(tempfile.TemporaryDirectory())
            stack.callback(ray.shutdown)
            with warnings.catch_warnings(action="ignore"):
                if address is None:
                    _start(ray, Path(home), stack)
                else:
                    _join(ray, address)
        yield ray


def _start(ray: ModuleType, home: Path, stack: ExitStack) -> None:
    """Left alone, Ray listens on every interface, asks a public DNS server for its own address, and asks three
    clouds' metadata services where it runs: once for TPUs, and once unless HOME holds a cluster's config.
    """
    stack.enter_context(environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}))
    constants = ray._private.ray_constants  # which read that variable at import, and Ray may be imported already
    stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
    constants.ENABLE_RAY_CLUSTER = False
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    token = home / ".ray" / "auth_token"  # keeps the machine's other users out
    token.parent.mkdir(0o700)
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    with environment({"HOME": str(home), REAL_HOME: str(Path.home())}):
        alone = {"include_dashboard": False, "resources": {"TPU": 0}, "_node_ip_address": LOOPBACK}
        ray.init("local", **alone, **OPTIONS)


def _join(ray: ModuleType, address: str) -> None:
    host, _, port = address.rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and int(port) < 2**16 and "/" not in host):
        raise UserError(f"A Ray cluster's address is HOST:PORT or auto, not '{address}'.")
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        ray.init(address, **OPTIONS)
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot join a Ray cluster at {address}: {error}") from None
