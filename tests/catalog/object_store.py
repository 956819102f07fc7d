"""S3 as moto plays it on loopback. Nothing here can reach another host or real credentials."""

import functools
import logging
import os
from contextlib import contextmanager

import boto3
import pytest
from moto.server import ThreadedMotoServer

from profiling.catalog import buckets


def settings_for(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_SESSION_TOKEN": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def forget_clients(patch):
    patch.setattr(buckets, "_store", functools.cache(buckets._store.__wrapped__))


@contextmanager
def pointed_at(endpoint):
    """For this process and those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in settings_for(endpoint).items():
            patch.setenv(name, value)
        forget_clients(patch)
        yield


@contextmanager
def running_s3():
    """Yields a client."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    try:
        with pointed_at(endpoint):
            yield boto3.Session().client("s3", endpoint_url=endpoint)
    finally:
        server.stop()


def upload(client, folder, url):
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    client.create_bucket(Bucket=bucket)
    for path in folder.rglob("*"):
        if path.is_file():
            key = f"{prefix}/{path.relative_to(folder).as_posix()}".lstrip("/")
            client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())
    return url
