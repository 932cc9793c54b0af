"""Kafka and S3 on loopback: how fast a topic is ingested, and how soon a distant table opens."""

import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from measure import HERE, change, creation, fresh, lakedeck, library, markdown, mebibytes, read, seconds

COMMITS, PARTITIONS, DELAY_SECONDS, S3_PORT, KAFKA_PORT = 1_000, 200, 0.030, 8333, 9092


@contextlib.contextmanager
def server(name: str, port: int, work: Path) -> Iterator[None]:
    folder = fresh(work, name)
    folder.mkdir(parents=True)
    with (folder / "log").open("w") as log:
        script = HERE.parent / f"tests/interop/engines/{name}.sh"
        process = subprocess.Popen([script, folder], stdout=log, stderr=log, start_new_session=True)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.5)
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)


def relay(source: socket.socket, target: socket.socket, delay: float) -> None:
    """Every byte arrives late, without holding up those behind it."""
    waiting: queue.Queue[tuple[float, bytes]] = queue.Queue()

    def deliver() -> None:
        with contextlib.suppress(OSError):
            while (item := waiting.get())[1]:
                time.sleep(max(0, item[0] - time.monotonic()))
                target.sendall(item[1])
            target.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            waiting.put((time.monotonic() + delay, data))
    waiting.put((0, b""))


def slow_port() -> int:
    listener = socket.create_server(("127.0.0.1", 0), backlog=256)

    def accept() -> None:
        while True:
            client, store = listener.accept()[0], socket.create_connection(("127.0.0.1", S3_PORT))
            for source, target, delay in [(client, store, DELAY_SECONDS), (store, client, 0)]:
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=relay, args=(source, target, delay), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def distant(work: Path) -> list[list[str]]:
    folder, name = work / "commits", uuid.uuid4().hex
    if not folder.exists():
        folder.mkdir(parents=True)
        properties = "type = 'mor', primaryKey = 'id', 'hoodie.archive.automatic' = 'false'"
        script = [f"CREATE TABLE t (id int, p int) USING hudi PARTITIONED BY (p) TBLPROPERTIES ({properties})"]
        script += [f"INSERT INTO t VALUES ({number}, {number % 10})" for number in range(COMMITS)]
        lakedeck("sql", folder, "-c", ";".join(script))
    os.environ.update(AWS_ACCESS_KEY_ID="lakedeck", AWS_SECRET_ACCESS_KEY="lakedeck-secret", AWS_REGION="us-east-1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true")
    library("upload", folder, f"lake/{name}", f"http://127.0.0.1:{S3_PORT}")
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{slow_port()}")
    table = f"s3://lake/{name}/t"
    first = read(lambda: lakedeck("sql", table, "-c", "SELECT * FROM t LIMIT 1"))
    count = read(lambda: lakedeck("sql", table, "-c", "SELECT count(*) FROM t"))
    assert count.rows == [[COMMITS]]
    steps = {
        "`info`": read(lambda: lakedeck("info", table)),
        "`timeline`": read(lambda: lakedeck("timeline", table)),
        "The first row": first,
        "A count": count,
    }
    wide, rows = f"s3://lake/{name}/wide", work / "wide.csv"
    rows.write_text("id,p\n" + "".join(f"{number},{number % PARTITIONS}\n" for number in range(10 * PARTITIONS)))
    commands: dict[str, list[object]] = {
        "A load": ["write", wide, rows, "--type", "mor", "--key", "id", "--partition-by", "p"],
        "An upsert": ["write", wide, rows],
        "A sum": ["sql", wide, "-c", "SELECT sum(id) FROM t"],
        "A compaction": ["compact", wide, "--yes"],
    }
    for step, words in commands.items():
        steps[f"{step} of {PARTITIONS} small partitions"] = lakedeck(*words)
    return [[f"{step}, on S3", seconds(run.seconds), "", mebibytes(run.peak_bytes)] for step, run in steps.items()]


def ingested(work: Path, rows: int) -> list[list[str]]:
    topic, brokers = uuid.uuid4().hex, {"bootstrap.servers": f"127.0.0.1:{KAFKA_PORT}"}
    admin, producer = AdminClient(brokers), Producer(brokers | {"linger.ms": "50"})
    admin.create_topics([NewTopic(topic, 4, 1)])[topic].result()
    for number in range(rows):
        trip = {"uuid": str(uuid.uuid4()), "ts": number, "rider": f"rider-{number % 9973}", "fare": number % 997 / 7}
        producer.produce(topic, json.dumps(trip | {"driver": f"driver-{number % 503}", "city": f"city_{number % 8}"}))
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    table, lines = fresh(work, "ingested"), []
    for kind in ["mor", "cow"]:
        words = [
            "ingest",
            fresh(work, "ingested"),
            "--kafka",
            *brokers.values(),
            "--topic",
            topic,
            "--once",
            *creation(kind),
        ]
        run = change(table, lambda: lakedeck(*words))  # noqa: B023
        assert lakedeck("sql", table, "-c", "SELECT count(*) FROM ingested").rows == [[rows]]
        lines.append(
            [
                f"Ingest {rows:,} JSON messages, {kind}",
                seconds(run.seconds),
                f"{rows / run.seconds:,.0f}",
                mebibytes(run.peak_bytes),
            ]
        )
    return lines


def report(work: Path, rows: int) -> str:
    with server("kafka", KAFKA_PORT, work):
        lines = ingested(work, rows // 5)
    with server("s3", S3_PORT, work):
        lines += distant(work)
    return markdown(["Step", "Time", "Rows a second", "Peak memory"], lines)
