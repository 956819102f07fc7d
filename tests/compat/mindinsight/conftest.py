import http.client
import json
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.server import running_server

# The first has every default. The second also shows that the routes follow the base path.
SERVE_FLAGS = {1: [], 2: ["--mindinsight-api", 2, "--base-path", "/team/second"]}


class Api:
    """A real server for each generation."""

    def __init__(self, urls):
        self._urls = urls

    def request(self, path, *, generation=1, method="GET"):
        url = urlsplit(self._urls[generation])
        connection = http.client.HTTPConnection(url.netloc, timeout=30)
        try:
            connection.request(method, url.path + path)
            reply = connection.getresponse()
            assert reply.getheader("Content-Type") == "application/json"
            return reply.status, json.loads(reply.read())
        finally:
            connection.close()

    def ask(self, route, train_id, *, profile="profiler", device_id=0, generation=1):
        arguments = f"train_id={train_id}&profile={profile}&device_id={device_id}"
        path = f"/v1/mindinsight/profile/{route}{'&' if '?' in route else '?'}{arguments}"
        return self.request(path, generation=generation)


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    return [tmp_path_factory.mktemp(name) for name in ("first", "second")]


@pytest.fixture(scope="session")
def api(served, private_cache):
    with ExitStack() as servers:
        yield Api(
            {
                generation: servers.enter_context(running_server(*served, *flags))
                for generation, flags in SERVE_FLAGS.items()
            }
        )


@pytest.fixture
def base(served):
    """The first served folder. All are empty when a test begins."""
    for folder in served:
        shutil.rmtree(folder)
        folder.mkdir()
    return served[0]
