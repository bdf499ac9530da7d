"""Runs `kvern serve` on a free port of this machine."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

from programs import ENVIRONMENT, KVERN, Argument


class Server(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def connect(self) -> HTTPConnection:
        return HTTPConnection(self.url.removeprefix("http://"))

    def post(self, route: str, body: object) -> Any:  # noqa: ANN401
        """The JSON of a reply that must be a success."""
        with closing(self.connect()) as connection:
            connection.request("POST", route, json.dumps(body))
            response = connection.getresponse()
            reply = json.load(response)
        assert response.status == 200, reply
        return reply

    def metrics(self) -> dict[str, float]:
        """Each sample, by its name and labels without `kvern_`."""
        with closing(self.connect()) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return {name: float(value) for name, value in re.findall(r"(?m)^kvern_(\S+) (\S+)$", text)}


@contextmanager
def serve(*arguments: Argument) -> Iterator[Server]:
    """A server that has loaded its model, if it is given one."""
    with tempfile.NamedTemporaryFile() as file:
        log, command = Path(file.name), [KVERN, "serve", "--port", "0", *arguments]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file, env=ENVIRONMENT) as process:
            try:
                while not (found := re.search(r"serving .* at (\S+)\n", log.read_text())):
                    if process.poll() is not None:
                        raise RuntimeError(f"the server ended with {process.returncode}:\n{log.read_text()}")
                    time.sleep(0.05)
                yield Server(found[1], process, log)
            finally:
                process.kill()
