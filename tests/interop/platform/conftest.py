"""The servers, each started when a test first needs it."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
import urllib.request

import pytest
from tools import AZURE, ENGINES, GOOGLE, create_container, listens, s3_request


def holds(check):
    with contextlib.suppress(Exception):
        return check()


@contextlib.contextmanager
def server(name, port, is_ready, factory, prepare=lambda _: None):
    """With RUNNING_SERVERS, a folder, a server that was started by hand in its subfolder is used."""
    if "RUNNING_SERVERS" in os.environ and listens(port):
        yield os.path.join(os.environ["RUNNING_SERVERS"], name)
        return
    assert not listens(port), f"the port {port} is taken"
    folder = factory.mktemp(name)
    prepare(folder)
    with open(folder / "log", "w") as log:
        process = subprocess.Popen([ENGINES / f"{name}.sh", folder], stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 600
        while not (listens(port) and holds(lambda: is_ready(folder))):
            assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.3)
        yield str(folder)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(autouse=True)
def fresh_spark():
    """The catalog may be Hive's, which has not started yet."""


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    def has_bucket(_):
        holds(lambda: s3_request("PUT", "/lake"))
        return s3_request("PUT", "/lake/ready", b"yes")

    with server("s3", 8333, has_bucket, tmp_path_factory):
        yield "s3a://lake"


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    with server("hdfs", 8020, lambda folder: (folder / "ready").exists(), tmp_path_factory) as folder:
        yield "hdfs://127.0.0.1:8020/lake", folder


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    with server("azure", 10100, lambda _: True, tmp_path_factory):
        os.environ.update(AZURE)
        yield f"abfs://{create_container()}@lakedeck.dfs.core.windows.net"


@pytest.fixture
def gcs(tmp_path_factory):
    """Holds the sample tables."""

    def fill(folder):
        shutil.copytree(ENGINES.parents[2] / "sample-data", folder / "buckets/lake")

    with server("gcs", 4443, lambda _: True, tmp_path_factory, fill):
        os.environ.update(GOOGLE)
        yield "gs://lake"


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with server("kafka", 9092, lambda _: listens(9095), tmp_path_factory) as folder:
        yield folder


@pytest.fixture(scope="session")
def hive(tmp_path_factory):
    with server("hive", 10000, lambda _: True, tmp_path_factory):
        yield


@pytest.fixture(scope="session")
def trino(hive, tmp_path_factory):
    def has_started(_):
        return b'"starting":false' in urllib.request.urlopen("http://127.0.0.1:8080/v1/info").read()

    with server("trino", 8080, has_started, tmp_path_factory):
        yield
