"""Servers that end with the test run, a fleet of gateways, and a browser."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import requests

HERE = Path(__file__).parent
DEPLOY = HERE.parent.parent / "deploy"
TIMEOUT = 120
NODES = (0, 1)

LANGUAGES = ["en-US,en;q=0.9", "en-GB,en;q=0.5", "de-DE,de;q=0.9,en;q=0.8", "fr-FR,fr;q=0.9", "ja", "pt-BR,pt;q=0.9"]
NAVIGATION = {"Sec-Fetch-Dest": "document", "Sec-Fetch-Mode": "navigate", "Priority": "u=0, i"}
BROWSERS = [
    {
        "User-Agent": "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/131.0.0.0 Safari/537.36",
        "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8",
        "Accept-Encoding": "gzip, deflate, br, zstd",
        "Sec-CH-UA": '"Google Chrome";v="131", "Chromium";v="131", "Not_A Brand";v="24"',
        "Sec-CH-UA-Mobile": "?0",
        "Sec-CH-UA-Platform": '"Windows"',
        "Sec-Fetch-User": "?1",
        "Upgrade-Insecure-Requests": "1",
        "Cache-Control": "max-age=0",
    },
    {
        "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0",
        "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
        "Accept-Encoding": "gzip, deflate, br, zstd",
        "DNT": "1",
        "Sec-GPC": "1",
        "Sec-Fetch-User": "?1",
        "Upgrade-Insecure-Requests": "1",
    },
    {
        "User-Agent": "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Safari/604.1",
        "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
        "Accept-Encoding": "gzip, deflate, br",
    },
    {
        "User-Agent": "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 Chrome/131.0.0.0 Mobile Safari/537.36",
        "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
        "Accept-Encoding": "gzip, deflate, br, zstd",
        "Sec-CH-UA-Mobile": "?1",
        "Sec-Purpose": "prefetch",
    },
]


def wait_until(holds: Callable[[], bool], what: str, seconds: float = TIMEOUT) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def accepts(address: int | Path) -> bool:
    if isinstance(address, Path):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(address)) == 0
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", address)) == 0


class Processes(ExitStack):
    """Runs commands in one directory, and ends its servers on exit."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        # The caller's STAMPEDE_* would outrank the sample, and an http_proxy would take the apps' purges.
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}

    def run(self, *command: str | Path) -> str:
        done = subprocess.run(
            command, cwd=self.directory, env=self.env, capture_output=True, text=True, timeout=5 * TIMEOUT
        )
        assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
        return done.stdout

    def serve(self, name: str, address: int | Path, *command: str | Path) -> None:
        """Returns once the server accepts connections at `address`, a loopback port or a Unix socket."""
        with (self.directory / f"{name}.log").open("w") as log:
            server = subprocess.Popen(
                command, cwd=self.directory, env=self.env, stdout=log, stderr=log, start_new_session=True
            )
        self.callback(self._end, server)
        wait_until(lambda: server.poll() is not None or accepts(address), f"{name} to listen")
        assert server.poll() is None, f"{name} exited:\n{self.log(name)}"

    def log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text()

    @staticmethod
    def _end(server: subprocess.Popen[bytes]) -> None:
        # The group takes in the server's workers. No data is worth a clean stop.
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


class Fleet:
    """Two gateways on one Redis. The site goes by the first one's address, and sends its purges only there."""

    def __init__(self, processes: Processes, sample: str) -> None:
        self._sample = sample
        self.app_port, self._redis, *ports = free_ports(6)
        self.nodes = ports[:2]
        self._admins = ports[2:]
        port = str(self._redis)
        processes.serve("redis", self._redis, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
        self._gateways = processes.enter_context(Processes(processes.directory))
        self.restart()

    def restart(self, *flags: str, keep_cache: bool = False) -> None:
        """With these flags beside the sample."""
        self._gateways.close()
        if not keep_cache:
            self._gateways.run("redis-cli", "-h", "127.0.0.1", "-p", str(self._redis), "flushall")
        for node, admin in zip(self.nodes, self._admins, strict=True):
            self._gateways.serve(
                f"gateway-{node}",
                node,
                os.environ["GATEWAY"],
                f"--config={DEPLOY / self._sample}",
                f"--listen=127.0.0.1:{node}",
                f"--admin=127.0.0.1:{admin}",
                f"--upstream=http://127.0.0.1:{self.app_port}",
                f"--redis=redis://127.0.0.1:{self._redis}",
                *flags,
            )

    def admin(self, target: str, node: int) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://127.0.0.1:{self._admins[node]}{target}", timeout=TIMEOUT)

    @property
    def host(self) -> str:
        return f"127.0.0.1:{self.nodes[0]}"


@dataclass
class Browser:
    """Keeps cookies, follows no redirect, and names the same host to every node."""

    fleet: Fleet
    session: requests.Session = field(default_factory=requests.Session)

    def __post_init__(self) -> None:
        self.session.trust_env = False
        self.session.headers["Host"] = self.fleet.host

    def as_visitor(self, visitor: int) -> "Browser":
        """With a real browser's headers, a language, and analytics cookies of its own."""
        choose = random.Random(visitor)
        self.session.headers.update({**NAVIGATION, **choose.choice(BROWSERS)})
        self.session.headers["Accept-Language"] = choose.choice(LANGUAGES)
        self.session.headers["Referer"] = f"https://search.test/?q={visitor}"
        self.session.cookies.set("_ga", f"GA1.1.{visitor}.1700000000")
        self.session.cookies.set("_fbp", f"fb.1.1700000000.{visitor}")
        return self

    def get(self, target: str, node: int = 0) -> requests.Response:
        return self.send("GET", target, node)

    def send(
        self,
        method: str,
        target: str,
        node: int = 0,
        form: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> requests.Response:
        url = f"http://127.0.0.1:{self.fleet.nodes[node]}{target}"
        return self.session.request(method, url, data=form, headers=headers, allow_redirects=False, timeout=TIMEOUT)


def is_hit(response: requests.Response) -> bool:
    return "; hit" in response.headers.get("Cache-Status", "")


def cache_on_both_nodes(guest: Browser, target: str) -> None:
    assert guest.get(target).status_code == 200
    for node in NODES:
        wait_for_hit(guest, target, node)


def wait_for_hit(guest: Browser, target: str, node: int) -> None:
    wait_until(lambda: is_hit(guest.get(target, node)), f"a hit for {target} on node {node}", seconds=5)


def wait_for_text(guest: Browser, target: str, node: int, text: str) -> None:
    wait_until(lambda: text in guest.get(target, node).text, f"{text!r} at {target} on node {node}", seconds=5)
