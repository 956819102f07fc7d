import http.client
import json
import socket
import threading
import time

import pytest
import uvicorn
from starlette.applications import Starlette

from profiling.compat.mindinsight import mindinsight_routes

PREFIXES = {1: "", 2: "/second"}


class Api:
    """Both generations on one loopback port. Tests choose what it serves through `roots`."""

    def __init__(self, port, roots):
        self.port, self.roots = port, roots

    def request(self, path, *, generation=1, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, PREFIXES[generation] + path)
            reply = connection.getresponse()
            assert reply.getheader("Content-Type") == "application/json"
            return reply.status, json.loads(reply.read())
        finally:
            connection.close()

    def ask(self, route, train_id, *, profile="profiler", device_id=0, generation=1):
        arguments = f"train_id={train_id}&profile={profile}&device_id={device_id}"
        path = f"/v1/mindinsight/profile/{route}{'&' if '?' in route else '?'}{arguments}"
        return self.request(path, generation=generation)


@pytest.fixture(scope="module")
def running_api():
    roots = []
    routes = mindinsight_routes(lambda: roots) + mindinsight_routes(lambda: roots, 2, "second/")
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        yield Api(listener.getsockname()[1], roots)
        server.should_exit = True
        thread.join()


@pytest.fixture
def base(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def api(running_api, base):
    running_api.roots[:] = [base]
    return running_api
