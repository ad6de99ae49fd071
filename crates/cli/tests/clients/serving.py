"""The `widerow` program, serving on loopback."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

# Without these, Google's libraries look for a cloud's metadata server.
os.environ.update(NO_GCE_CHECK="true", METADATA_SERVER_DETECTION="none")

BUILD = Path(os.environ["WIDEROW_BUILD"])


def widerow(*arguments, env=None, succeeds=True):
    """Runs the program. Gives its standard output or, if it is to fail, its standard error."""
    command = [BUILD / "widerow", *arguments]
    env = os.environ | (env or {})
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode == 0) == succeeds, done
    return done.stdout if succeeds else done.stderr


def loopback_hosts():
    """The ways, besides 127.0.0.1, to name this machine."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return ["localhost", pytest.param("[::1]", marks=pytest.mark.skip("there is no IPv6"))]
    return ["localhost", "[::1]"]


class Server:
    def __init__(self, directory, protocol, *options, env=None, address="0"):
        self.address = address
        self.db, self.log = directory / "db", directory / "log"
        self.protocol, self.options, self.env = protocol, options, os.environ | (env or {})
        self.start()

    def start(self):
        ports = [f"--{self.protocol}", self.address, "--metrics", "0"]
        command = [BUILD / "widerow", "--db", self.db, "serve", *ports, *self.options]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.host, self.metrics = (self.process.stdout.readline().split()[-1] for _ in range(2))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        assert "panicked" not in self.log.read_text()
