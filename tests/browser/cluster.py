"""A cluster of real processes under `berth dev`, and the people who use it."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

BERTH = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")).resolve() / "debug/berth"
# This only bounds a hang. No test depends on being quicker than some time.
TIMEOUT_S = 120

T = TypeVar("T")


def wait_for(what: str, poll: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + TIMEOUT_S
    while not (found := poll()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return found


def fleet(nodes: int, gpus: int) -> str:
    """A fleet file of identical nodes, named from n1 up, with two cores for each GPU."""
    return f"""
        [[nodes]]
        names = "n[1-{nodes}]"
        sockets = 2
        cores_per_socket = {gpus}
        memory_mib = 65536
        gpus = [{{ type = "h100", count = {gpus} }}]
    """


class Person:
    """Runs `berth` with one certificate."""

    def __init__(self, config: Path, cleanup: ExitStack) -> None:
        self.config = config
        self.cleanup = cleanup
        self.timeout_s = TIMEOUT_S

    def spawn(self, line: str) -> subprocess.Popen[str]:
        """`line` is split as a shell would split it. The process is stopped when the test ends."""
        folder = self.config.parent
        command = [str(BERTH), "--json", f"--timeout={self.timeout_s}", *shlex.split(line)]
        own = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "TZ": "UTC", "BERTH_CONFIG": str(self.config)}
        process = subprocess.Popen(command, cwd=folder, env=own, stdout=subprocess.PIPE, text=True)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.terminate)
        return process

    def output(self, line: str) -> str:
        process = self.spawn(line)
        output, _ = process.communicate()
        assert process.returncode == 0, line
        return output

    def book(self, line: str) -> dict[str, Any]:
        return dict(json.loads(self.output(line)))

    def show(self, allocation: dict[str, Any]) -> dict[str, Any]:
        return self.book(f"show {allocation['id']}")

    def allocations(self) -> list[dict[str, Any]]:
        return list(json.loads(self.output("list --all")))

    def serve_page(self) -> tuple[subprocess.Popen[str], str]:
        process = self.spawn("ui")
        line = next(line for line in process.stdout or [] if '"url"' in line)
        return process, line.split('"')[3]


class Cluster:
    def __init__(self, folder: Path, cleanup: ExitStack, fleet_file: str, replicas: int) -> None:
        self.folder = folder
        self.operator = Person(folder / "client.toml", cleanup)
        (folder / "fleet.toml").write_text(fleet_file)
        dev = self.operator.spawn(f"dev --data . --fleet fleet.toml --replicas {replicas}")
        wait_for("the cluster is ready", lambda: self.operator.config.exists() or dev.poll() is not None)
        assert dev.poll() is None

    def user(self, name: str) -> Person:
        self.operator.output(f"cert issue --dir certs --role user --name {name}")
        controllers = [process["address"] for process in self.processes() if process["role"] == "controller"]
        config = self.folder / f"{name}.toml"
        config.write_text(f"""
            controllers = {controllers}
            ca = "certs/ca.pem"
            cert = "certs/user-{name}.pem"
            key = "certs/user-{name}.key"
        """)
        return Person(config, self.operator.cleanup)

    def processes(self) -> list[dict[str, Any]]:
        return list(json.loads((self.folder / "processes.json").read_text()))

    def leader(self) -> dict[str, Any]:
        address = wait_for("there is a leader", lambda: self.operator.book("cluster status")["leader"])
        return next(process for process in self.processes() if process["address"] == address)

    def signal(self, process: dict[str, Any], number: int) -> None:
        os.kill(process["pid"], number)
