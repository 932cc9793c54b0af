"""Syncing to a real Hive, and reading our files through it."""

import re

import pytest
from harness import jvm, spark
from tools import attempt, fails, lakedeck, trino_rows, unique

MODES = {
    "hms": ["--metastore", "thrift://127.0.0.1:9083"],
    "jdbc": ["--jdbc", "jdbc:hive2://127.0.0.1:10000", "--user", "lakedeck"],
}
LOGIN = {"LAKEDECK_HIVE_PASSWORD": "lakedeck-secret"}
COLUMNS = """id int, name string, price decimal(10,2), version bigint, ratio double, flag boolean, day date,
    ts timestamp, raw binary, tags array<string>, attrs map<string,int>, point struct<x:int,y:string>, dt string"""


def hive_rows(*statements):
    """Through Hive's own JDBC driver. Each statement's rows, as text."""
    login = jvm.java.util.Properties()
    login.setProperty("user", "lakedeck")
    login.setProperty("password", "lakedeck-secret")
    connection, results = jvm.org.apache.hive.jdbc.HiveDriver().connect(MODES["jdbc"][1], login), []
    for sql in statements:
        statement, lines = connection.createStatement(), []
        found = statement.getResultSet() if statement.execute(sql) else None
        while found and found.next():
            lines.append("|".join(str(found.getString(at + 1)) for at in range(found.getMetaData().getColumnCount())))
        results.append(sorted(lines))
    connection.close()
    return results


def create(folder, name, kind, columns, partitions, more=""):
    properties = f"type = '{kind}', primaryKey = 'id', 'hoodie.table.version' = '6' {more}"
    statement = f"CREATE TABLE {name} ({columns}) USING hudi PARTITIONED BY ({partitions}) TBLPROPERTIES ({properties})"
    lakedeck("sql", folder, "-c", statement, **LOGIN)
    return folder / name


@pytest.mark.parametrize("mode, kind", [("hms", "cow"), ("jdbc", "mor")])
def test_the_entry_follows_the_table(hive, tmp_path, mode, kind):
    database = unique("shop")
    path = create(tmp_path, "orders", kind, "id int, v string, a string, b int", "a, b")
    name = f"{database}.orders{'_rt' if kind == 'mor' else ''}"

    def change(statement):
        lakedeck("sql", path, "-c", statement)
        done = attempt("sync", path, *MODES[mode], "--database", database, **LOGIN)
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "created, added 3" in change(
        "INSERT INTO t VALUES (1, 'a', 'x', 1), (2, 'a', 'o''k;', 2), (3, 'a', NULL, 3)"
    )
    assert "up to date" in change("UPDATE t SET v = 'b' WHERE id = 1")
    assert "changed the columns" in change("ALTER TABLE t ADD COLUMNS (more struct<date:int>)")
    assert "dropped 1" in change("ALTER TABLE t DROP PARTITION (b = 3)")
    assert "added 1" in change("INSERT INTO t (id, v, a, b) VALUES (4, 'c', 'x', 4)")
    found = spark.sql(f"SELECT id, v, a, b, more FROM {name}").collect()
    assert sorted(map(tuple, found)) == [(1, "b", "x", 1, None), (2, "a", "o'k;", 2, None), (4, "c", "x", 4, None)]
    partitions, read = hive_rows(f"SHOW PARTITIONS {name}", f"SELECT id, v, a, b FROM {name}")
    assert partitions == ["a=o%27k;/b=2", "a=x/b=1", "a=x/b=4"]
    assert read == ["1|b|x|1", "2|a|o'k;|2", "4|c|x|4"]

    other = create(tmp_path / "..", unique("other"), kind, "id int, a string", "a")
    fails(1, ["stands for"], "sync", other, *MODES[mode], "--database", database, "--name", "orders", **LOGIN)


@pytest.mark.parametrize("mode, kind, suffix", [("hms", "cow", ""), ("jdbc", "mor", "_ro")])
def test_the_entry_matches_hudis_own(hive, tmp_path, mode, kind, suffix):
    database, path = unique("shop"), create(tmp_path, "orders", kind, COLUMNS, "dt")
    lakedeck("sql", path, "-c", "INSERT INTO t (id, dt) VALUES (1, '2022/09')")
    lakedeck("sync", path, *MODES[mode], "--database", database, "--name", "ours", **LOGIN)
    script = attempt("sync", path, "--print", "--database", database, "--name", "printed").stdout
    hive_rows(*script.split(";\n")[:-1])
    settings = {"mode": mode, "metastore.uris": MODES["hms"][1], "jdbcurl": MODES["jdbc"][1], "table": "theirs"}
    settings |= {"username": "lakedeck", "password": "lakedeck-secret", "database": database, "partition_fields": "dt"}
    options = {f"hoodie.datasource.hive_sync.{key}": value for key, value in settings.items()}
    options |= {"hoodie.datasource.meta.sync.enable": "true", "hoodie.embed.timeline.server": "false"}
    options |= {"hoodie.write.table.version": "6", "hoodie.write.auto.upgrade": "false"}
    frame = spark.read.format("hudi").load(str(path))
    frame.drop(*frame.columns[:5]).write.format("hudi").mode("append").options(**options).save(str(path))

    def normal(lines):
        # Who wrote the entry, and when, differs by nature. So do the spaces in its JSON.
        varies = re.compile("CREATE EXTERNAL|_time|Time|_by'|writer_version|create.version|bucketing_version")
        kept = [line for line in lines if not varies.search(line) or "_hoodie_" in line]
        return sorted(line.replace(" COMMENT ''", "").replace(" ", "").rstrip(",)") for line in kept)

    names = [f"{database}.{name}{suffix}" for name in ["theirs", "ours", "printed"]]
    theirs, ours, printed = map(normal, hive_rows(*(f"SHOW CREATE TABLE {name}" for name in names)))
    assert ours == theirs and printed == theirs


def test_a_table_syncs_itself_after_each_commit(hive, tmp_path):
    name = unique("third")
    sync = "'hive_sync.enable' = 'true', 'hive_sync.mode' = 'jdbc', 'hive_sync.username' = 'lakedeck'"
    sync += f", 'hive_sync.jdbc_url' = '{MODES['jdbc'][1]}'"
    path = create(tmp_path, name, "cow", "id int, p string", "p", f", {sync}")
    insert = ["sql", path, "-c"]
    told = fails(
        5, ["commit stands", "refused"], *insert, "INSERT INTO t VALUES (1, 'a')", LAKEDECK_HIVE_PASSWORD="hush"
    )
    assert "hush" not in told
    lakedeck(*insert, "INSERT INTO t VALUES (2, 'b')", **LOGIN)
    assert hive_rows(f"SELECT id, p FROM {name}") == [["1|a", "2|b"]]


@pytest.mark.slow
@pytest.mark.parametrize("kind, suffix", [("cow", ""), ("mor", "_ro")])
def test_trino_reads_our_files(trino, tmp_path, kind, suffix):
    name = unique("trips")
    path = create(tmp_path, name, kind, "id int, v string, price decimal(10,2), p string", "p")
    changes = "INSERT INTO t VALUES (1, 'a', 1.5, 'x'), (2, 'a', 2, 'y'), (3, 'a', 3, 'y');"
    lakedeck("sql", path, "-c", changes + "UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 3")
    if kind == "mor":
        lakedeck("compact", path, "--yes")
    lakedeck("sync", path, *MODES["hms"])
    found = trino_rows(f"SELECT id, v, price, p FROM hudi.default.{name}{suffix} ORDER BY id")
    assert found == [[1, "b", "1.50", "x"], [2, "a", "2.00", "y"]]
