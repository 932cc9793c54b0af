"""Tables on S3 and HDFS, shared with Spark, and on emulators of Azure and Google Cloud Storage."""

import json
import os
import subprocess
import threading
import time

import pytest
from harness import Table, jvm, spark
from tools import ENGINES, fails, lakedeck, rows, s3_request, unique


@pytest.fixture(params=["s3", "hdfs", pytest.param("azure", marks=pytest.mark.slow)])
def store(request):
    found = request.getfixturevalue(request.param)
    return f"{found[0] if request.param == 'hdfs' else found}/{unique('test')}"


@pytest.mark.parametrize("store", ["s3", "hdfs"], indirect=True)
def test_spark_and_lakedeck_take_turns(store, tmp_path):
    table = Table(tmp_path, "mor")
    table.path = f"{store}/t"
    properties = "type = 'mor', primaryKey = 'id', preCombineField = 'ts'"
    plain = "'hoodie.datasource.write.hive_style_partitioning' = 'false'"
    create = f"CREATE TABLE t ({table.schema}) USING hudi PARTITIONED BY (p) TBLPROPERTIES ({properties}, {plain})"
    lakedeck("sql", store, "-c", create)
    table.spark_write([(1, "spark", 1, "a"), (2, "spark", 1, "50% b")])
    table.write([(1, "ours", 2, "a"), (3, "ours", 2, "50% b")])
    table.sql("DELETE FROM t WHERE id = 2")
    table.run("compact", "--yes")
    table.run("clean", "--keep-versions", "1", "--yes")
    table.spark_write([(3, "again", 3, "50% b")])
    table.agree([(1, "ours", 2, "a"), (3, "again", 3, "50% b")])
    table.run("index", "validate")
    assert rows(f"{table.path}/*/*", "SELECT count(*) FROM t") == [(2,)]


def test_large_files_inputs_and_exports(store):
    many = "SELECT value AS id, repeat(concat('x', random()), 4) AS v FROM range(150000)"
    lakedeck("sql", store, "-c", many, "--output", f"{store}/in/a.csv")
    lakedeck("write", f"{store}/t", f"{store}/in/*.csv", "--key", "id", "-o", "hoodie.parquet.compression.codec=none")
    lakedeck("ingest", f"{store}/u", "--watch", f"{store}/in", "--once")
    assert lakedeck("files", f"{store}/t")[0]["base_bytes"] > 8 << 20
    assert rows(store, "SELECT count(*) FROM t JOIN u USING (id, v)") == [(150000,)]


@pytest.mark.slow
def test_our_own_suites(store):
    names = ["scenarios::", "services::", "processes::", "model::", "streams::", "tui::journey_from"]
    # These copy folders, or name local paths inside their SQL.
    local = ["a_copied_tables_plan", "flink_sql"]
    line = ["cargo", "test", "--locked", "--test", "all", "--", *names, *(f"--skip={name}" for name in local)]
    line = [os.environ["TEST_BINARY"], *line[6:]] if "TEST_BINARY" in os.environ else line
    done = subprocess.run(
        line, env=os.environ | {"LAKEDECK_TEST_STORE": store, "LAKEDECK_SEEDS": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0 and " 0 passed" not in done.stdout, done.stdout[-6000:] + done.stderr[-2000:]
    print(done.stdout.splitlines()[-2])


@pytest.mark.slow
def test_sparks_tables_are_read_from_gcs(gcs):
    tables = lakedeck("sql", gcs, "-c", "SHOW TABLES")
    assert len(tables) > 1
    for query in (f"SELECT * FROM {table['name']}" for table in tables):
        assert rows(gcs, query) == rows(ENGINES.parents[2] / "sample-data", query) != []


def test_a_log_that_is_open_for_appending_is_never_read_in_part(hdfs):
    """Hudi appends to its logs on HDFS, and meanwhile the NameNode leaves their last block out of their length."""
    folder = f"{hdfs[0]}/{unique('open')}"
    properties = "type = 'mor', primaryKey = 'id', 'hoodie.table.version' = '6'"
    create = f"CREATE TABLE t (id int, v int) USING hudi TBLPROPERTIES ({properties})"
    lakedeck("sql", folder, "-c", f"{create}; INSERT INTO t VALUES (1, 1); UPDATE t SET v = 2")
    pattern = jvm.org.apache.hadoop.fs.Path(f"{folder}/t/.*.log.*")
    files = pattern.getFileSystem(spark._jsc.hadoopConfiguration())
    [log] = files.globStatus(pattern)
    appending = files.append(log.getPath())
    fails(1, ["kept the file open", "recoverLease"], "sql", folder, "-c", "SELECT v FROM t")
    threading.Timer(1, appending.close).start()
    assert rows(folder, "SELECT v FROM t") == [(2,)]


def test_a_value_that_hdfs_cannot_name_is_a_bad_record(hdfs, tmp_path):
    folder = f"{hdfs[0]}/{unique('colon')}"
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id,p\n1,noon\n2,at 12:00\n")
    ingest = ["ingest", f"{folder}/t", "--watch", tmp_path / "in", "--once", "--partition-by", "p"]
    fails(1, ["row 2", "cannot name a folder"], *ingest)
    lakedeck(*ingest, "--dead-letter", tmp_path / "dead")
    tail = ["tail", f"{folder}/t", "--once", "--position", f"{folder}/position"]
    assert [[row["id"] for row in lakedeck(*tail)] for _ in range(2)] == [[1], []]


def test_only_drafts_of_dead_processes_are_removed(hdfs):
    folder = f"{hdfs[0]}/{unique('drafts')}"
    lakedeck("sql", folder, "-c", "CREATE TABLE t USING hudi AS SELECT 1 AS id")
    old, new = (
        jvm.org.apache.hadoop.fs.Path(f"{folder}/t/.hoodie/.aux/lakedeck/.lakedeck.0-1-1.{n}.tmp") for n in "ab"
    )
    files = old.getFileSystem(spark._jsc.hadoopConfiguration())
    assert files.createNewFile(old) and files.createNewFile(new)
    files.setTimes(old, int(time.time() - 600) * 1000, -1)
    lakedeck("sql", folder, "-c", "INSERT INTO t VALUES (2)")
    assert (files.exists(old), files.exists(new)) == (False, True)


def test_hudis_lease_is_obeyed_and_never_deleted(s3):
    name = unique("lease")
    path, lock = f"{s3}/{name}", f"/lake/{name}/.hoodie/.locks/table_lock.json"
    lakedeck("sql", s3 + "/none", "-c", f"CREATE TABLE t (id int) USING hudi LOCATION '{path}'")
    insert = ["sql", path, "-c", "INSERT INTO t VALUES (1)", "-o", "hoodie.write.lock.wait_time_ms=200"]
    for ahead_ms in [60_000, -1_000]:
        terms = {"expired": False, "validUntil": int(time.time() * 1000) + ahead_ms, "owner": "spark"}
        s3_request("PUT", lock, json.dumps(terms).encode())
        fails(1, ["another engine holds the lock"], *insert) if ahead_ms > 0 else lakedeck(*insert)
    left = s3_request("GET", lock).stdout
    models = jvm.org.apache.hudi.client.transaction.lock.models
    assert models.StorageLockFile.createFromStream(jvm.java.io.ByteArrayInputStream(bytearray(left)), "1").isExpired()


def test_settings_come_from_the_usual_places(s3, hdfs, tmp_path, monkeypatch):
    name, endpoint = unique("settings"), os.environ["AWS_ENDPOINT_URL"]
    create = "CREATE TABLE t USING hudi AS SELECT 1 AS id"
    lakedeck("sql", f"s3://lake/{name}", "-c", create)
    lakedeck("sql", f"hdfs:///lake/{name}", "-c", create, HADOOP_CONF_DIR=hdfs[1])
    change = ["sql", f"{hdfs[0]}/{name}/t", "-c", "DELETE FROM t"]
    fails(1, ["127.0.0.1:8020", "stranger"], *change, HADOOP_USER_NAME="stranger")
    wrong = {"AWS_SECRET_ACCESS_KEY": "hush", "AWS_SESSION_TOKEN": "hush"}
    assert "hush" not in fails(1, [endpoint], "info", f"s3://lake/{name}/t", **wrong)

    for variable in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"]:
        monkeypatch.delenv(variable)
    keys = "aws_access_key_id = lakedeck\naws_secret_access_key = lakedeck-secret"
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(f"[work]\n{keys}\n")
    (tmp_path / ".aws/config").write_text(f"[profile work]\ns3 =\n  max_queue_size = 9\nendpoint_url = {endpoint}\n")
    settings = {"endpoint": endpoint, "access.key": "lakedeck", "bucket.lake.secret.key": "lakedeck-secret"}
    entries = (
        f"<property><name>fs.s3a.{key}</name><value>{value}</value></property>" for key, value in settings.items()
    )
    (tmp_path / "core-site.xml").write_text(f"<configuration>{''.join(entries)}</configuration>")
    for variables in [{"AWS_PROFILE": "work"}, {"HADOOP_CONF_DIR": str(tmp_path)}]:
        assert rows(f"s3://lake/{name}", "SELECT id FROM t", HOME=str(tmp_path), **variables) == [(1,)]
