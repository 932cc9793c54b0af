//! Ingestion from a watched folder. Kafka is checked against a real broker in `tests/interop/platform`.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::{Output, Scratch};

fn watched() -> Scratch {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("in")).unwrap();
    scratch
}

fn arrives(scratch: &Scratch, name: &str, messages: &[Value]) {
    scratch.file(&format!("in/{name}"), messages.iter().map(|message| format!("{message}\n")).collect::<String>());
}

fn ingest(scratch: &Scratch, flags: &str) -> Output {
    scratch.line(&format!("ingest t --watch in --once {flags}"))
}

#[test]
fn each_file_is_ingested_once_whatever_its_time() {
    let s = watched();
    arrives(&s, "a.jsonl", &[json!({"n": 1, "v": "a"}), json!({"n": 2})]);
    s.file("in/b.csv", "n;v\n3;b").file("in/c.csv.part", "n;v\n9;half").file("in/_SUCCESS", "x");
    ingest(&s, "").ok();
    s.file("in/old.csv", "n,v\n4,moved in");
    let old = std::fs::File::options().write(true).open(s.path("in/old.csv")).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(86_400)).unwrap();
    s.sql("t", "INSERT INTO t VALUES (5, 'by hand')").ok();
    (0..2).for_each(|_| drop(ingest(&s, "").ok()));
    assert_eq!(s.rows("t", "SELECT n, v FROM t"), ["1,a", "2,", "3,b", "4,moved in", "5,by hand"]);
    assert_eq!(s.timeline("t").len(), 3);
}

#[test]
fn two_ingesters_apply_nothing_twice() {
    let s = watched();
    s.sql(".", "CREATE TABLE t (n int) USING hudi").ok();
    (0..4).for_each(|n| arrives(&s, &format!("{n}.jsonl"), &[json!({"n": n})]));
    std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(|| ingest(&s, "").ok()))));
    assert_eq!(s.rows("t", "SELECT n FROM t"), ["0", "1", "2", "3"]);
}

#[test]
fn a_bad_record_stops_the_job_or_becomes_a_dead_letter() {
    let s = watched();
    s.sql(".", "CREATE TABLE t (id int, v int) USING hudi TBLPROPERTIES (primaryKey = 'id')").ok();
    let lines = [
        r#"{"id":1,"v":1}"#,
        r#"{"id":2,"v":"x"}"#,
        "{oops",
        r#"{"stray":1}"#,
        r#"{"id":3,"v":{}}"#,
        "[4]",
        r#"{"id":5,"a b":1}"#,
        r#"{"ID":6}"#,
    ];
    s.file("in/a.jsonl", lines[..7].join("\n"))
        .file("in/b.csv", "id,v\n7,7\n8,y\n9,9\n,1\n")
        .file("in/c.csv", "id\n10");
    ingest(&s, "").fails(1, &["a.jsonl, line 3", "--dead-letter"]);
    assert!(s.rows("t", "SELECT id FROM t").is_empty());
    assert!(ingest(&s, "--dead-letter dead.jsonl").ok().stderr.contains("9 bad records went to dead.jsonl"));
    s.file("in/d.jsonl", lines[7]);
    ingest(&s, "").ok();
    assert_eq!(s.sql("t", "SELECT * EXCEPT (_hoodie_commit_time) FROM t LIMIT 0").ok().stdout.matches(',').count(), 5);
    assert_eq!(s.rows("t", "SELECT id, v FROM t"), ["1,1", "6,", "7,7", "9,9"]);
    let dead = s.run(&["sql", "t", "-c", "SELECT line, value FROM 'dead.jsonl' WHERE line = 3", "--format", "jsonl"]);
    assert_eq!(dead.ok().objects(), [json!({"line": 3, "value": "{oops"})]);
}

/// The same history in each feed: inserts, an update, a changed key, a changed partition, a delete and a return.
fn history() -> Vec<[Value; 2]> {
    let row = |id: i32, v: &str, p: &str| json!({"id": id, "v": v, "ts": 100 - v.len(), "p": p});
    vec![
        [Value::Null, row(1, "a", "x")],
        [Value::Null, row(2, "a", "x")],
        [Value::Null, row(3, "a", "x")],
        [Value::Null, row(4, "a", "x")],
        [row(1, "a", "x"), row(1, "bb", "x")],
        [row(2, "a", "x"), row(20, "a", "x")],
        [row(3, "a", "x"), row(3, "a", "y")],
        [row(4, "a", "x"), Value::Null],
        [Value::Null, row(4, "back", "x")],
        [row(20, "a", "x"), row(21, "a", "x")],
    ]
}

fn event(feed: &str, position: usize, [before, after]: &[Value; 2]) -> Value {
    let kind = if before.is_null() { 0 } else { 1 + usize::from(after.is_null()) };
    let (data, name) = (if kind == 2 { before } else { after }, ["insert", "update", "delete"][kind]);
    let changed = before.as_object().into_iter().flatten().filter(|(name, value)| kind == 1 && after[*name] != **value);
    let old = Some(Value::from_iter(changed.map(|(name, value)| (name.clone(), value.clone())))).filter(|_| kind == 1);
    match feed {
        "debezium" => {
            let source = json!({"db": "shop", "table": "t", "file": "bin.000002", "pos": position * 5, "row": 0});
            json!({"before": before, "after": after, "op": (["c", "u", "d"][kind]), "source": source})
        }
        "canal" => {
            json!({"database": "shop", "table": "t", "type": name.to_uppercase(), "data": [data], "old": old.map(|old| [old]), "isDdl": false})
        }
        _ => json!({"database": "shop", "table": "t", "type": name, "data": data, "old": old}),
    }
}

#[test]
fn change_feeds_apply_in_the_order_of_the_log() {
    let cases = [
        ("debezium", "mor", 10),
        ("debezium", "cow", 4),
        ("canal", "mor", 4),
        ("canal", "cow", 10),
        ("maxwell", "mor", 7),
    ];
    let check = |(feed, kind, first): (&str, &str, usize)| {
        let s = watched();
        let mut events: Vec<Value> = history().iter().enumerate().map(|(at, change)| event(feed, at, change)).collect();
        if feed == "debezium" {
            events[..first].reverse();
        }
        for (part, name) in [(&events[..first], "1.json"), (&events[first..], "2.json")] {
            arrives(&s, name, part);
            let local = if kind == "cow" { "-o hoodie.index.type=SIMPLE" } else { "" };
            ingest(&s, &format!("--payload {feed} --type {kind} --key id --ordering ts --partition-by p {local}")).ok();
        }
        assert_eq!(s.rows("t", "SELECT id, v, p FROM t"), ["1,bb,x", "21,a,x", "3,a,y", "4,back,x"], "{feed} {kind}");
    };
    std::thread::scope(|scope| cases.into_iter().for_each(|case| drop(scope.spawn(move || check(case)))));
}

#[test]
fn feeds_keep_their_declared_types() {
    let s = watched();
    let column = |name: &str, kind: &str, logical: Option<&str>| json!({"field": name, "type": kind, "name": logical, "parameters": {"scale": "2", "connect.decimal.precision": "10"}});
    let columns = [
        column("id", "int32", None),
        column("price", "bytes", Some("org.apache.kafka.connect.data.Decimal")),
        column("day", "int32", Some("io.debezium.time.Date")),
        column("at", "int64", Some("io.debezium.time.MicroTimestamp")),
    ];
    let after = json!({"id": 1, "price": "+y4=", "day": 19_000, "at": 1_700_000_000_000_001i64});
    let schema = json!({"fields": [{"field": "after", "fields": columns}]});
    arrives(&s, "1.json", &[json!({"schema": schema, "payload": {"op": "r", "after": after}}), json!({"ts_ms": 1})]);
    ingest(&s, "--payload debezium --key id").ok();
    let types = json!({"id": "int(11)", "price": "decimal(10,2)", "day": "date", "at": "datetime"});
    let data = json!([{"id": "2", "price": "0.50", "day": "0000-00-00", "at": "2024-01-02 03:04:05"}]);
    arrives(
        &s,
        "2.json",
        &[json!({"type": "INSERT", "data": data, "mysqlType": types}), json!({"type": "ALTER", "isDdl": true})],
    );
    ingest(&s, "--payload canal").ok();
    let rows = ["1,-12.34,2022-01-08,2023-11-14T22:13:20.000001Z", "2,0.50,,2024-01-02T03:04:05Z"];
    assert_eq!(s.rows("t", "SELECT id, price, day, at FROM t"), rows);
}

#[test]
fn what_a_feed_cannot_say_is_refused() {
    let change = |table: &str, op: &str, before: Value, after: Value| json!({"op": op, "before": before, "after": after, "source": {"db": "shop", "table": table}});
    let (none, first) = (Value::Null, change("t", "c", Value::Null, json!({"id": 1, "v": "a", "p": "x"})));
    let cases = [
        (change("other", "c", none.clone(), json!({"id": 9, "v": "a", "p": "x"})), "--source-table"),
        (change("t", "d", json!({"id": 1, "v": null, "p": null}), none.clone()), "--global-key"),
        (
            change("t", "u", none.clone(), json!({"id": 1, "v": "__debezium_unavailable_value", "p": "x"})),
            "REPLICA IDENTITY",
        ),
        (change("t", "t", none.clone(), none.clone()), "truncated"),
        (json!({"id": 1}), "not a Debezium message"),
    ];
    let check = |(second, words): &(Value, &str)| {
        let s = watched();
        arrives(&s, "1.json", &[first.clone(), second.clone()]);
        let flags = "--payload debezium --key id --partition-by p -o hoodie.index.type=SIMPLE";
        ingest(&s, flags).fails(1, &[words]);
        ingest(&s, &format!("{flags} --source-table shop.t --dead-letter dead")).ok();
        assert_eq!(s.rows("t", "SELECT id, v FROM t"), ["1,a"]);
    };
    std::thread::scope(|scope| cases.iter().for_each(|case| drop(scope.spawn(move || check(case)))));
}

#[test]
fn two_folders_feed_one_table() {
    let s = Scratch::new();
    for (n, folder) in ["a", "b", "a", "b"].into_iter().enumerate() {
        std::fs::create_dir_all(s.path(folder)).unwrap();
        s.file(&format!("{folder}/{n}.csv"), format!("n\n{n}")).line(&format!("ingest t --watch {folder} --once")).ok();
    }
    assert_eq!(s.rows("t", "SELECT n FROM t"), ["0", "1", "2", "3"]);
    std::fs::rename(s.path("a"), s.path("moved")).unwrap();
    s.file("moved/4.csv", "n\n4").line("ingest t --watch moved --once").fails(1, &["0.csv", "--lookalikes"]);
    s.line("ingest t --watch moved --once --lookalikes skip").ok();
    std::fs::create_dir(s.path("twin")).unwrap();
    std::fs::hard_link(s.path("b/1.csv"), s.path("twin/1.csv")).unwrap();
    (0..2).for_each(|_| drop(s.line("ingest t --watch twin --once --lookalikes ingest").ok()));
    assert_eq!(s.rows("t", "SELECT n FROM t"), ["0", "1", "1", "2", "3", "4"]);
}

/// A table's columns and settings if it exists, the flags, each run's messages, and the rows or the error's words.
type Case = (&'static str, &'static str, Vec<Vec<Value>>, Result<&'static str, &'static str>);

fn check_feeds(cases: Vec<Case>) {
    let check = |(table, flags, runs, expected): Case| {
        let s = watched();
        if !table.is_empty() {
            s.sql(".", &format!("CREATE TABLE t {table} TBLPROPERTIES (primaryKey = 'id')")).ok();
        }
        for (run, messages) in runs.iter().enumerate() {
            arrives(&s, &format!("{run}.jsonl"), messages);
            let output = ingest(&s, &format!("--key id --payload {flags}"));
            match expected {
                Err(words) if run + 1 == runs.len() => return drop(output.fails(1, &[words])),
                _ => drop(output.ok()),
            }
        }
        let meta =
            "_hoodie_commit_time, _hoodie_commit_seqno, _hoodie_record_key, _hoodie_partition_path, _hoodie_file_name";
        assert_eq!(
            Ok(s.rows("t", &format!("SELECT * EXCEPT ({meta}) FROM t")).join(" ").as_str()),
            expected,
            "{runs:?}"
        );
    };
    std::thread::scope(|scope| cases.into_iter().for_each(|case| drop(scope.spawn(move || check(case)))));
}

fn postgres(op: &str, lsn: u64, row: Value) -> Value {
    json!({"op": op, (if op == "d" { "before" } else { "after" }): row, "source": {"lsn": lsn}})
}

#[test]
fn events_that_say_little_leave_no_wrong_row() {
    const LOCAL: &str = "(id int, n int, p int) USING hudi PARTITIONED BY (p)";
    let row = |n: i32, p: i32| json!({"id": 1, "n": n, "p": p});
    let after_insert = |event: Value| vec![vec![postgres("c", 300, row(1, 1))], vec![event]];
    let mysql = |file: u32, ts_ms: u32, n| json!({"op": "c", "after": row(n, 1), "source": {"file": format!("bin.{file}"), "pos": 4, "ts_ms": ts_ms}});
    let interleaved =
        vec![postgres("c", 9, row(1, 1)), postgres("c", 5, json!({"id": 2})), postgres("r", 0, row(2, 1))];
    let overlapping = [("c", 500, 10, 1), ("r", 0, 11, 2), ("c", 400, 12, 3), ("c", 410, 12, 4)];
    let overlapping = overlapping
        .map(|(op, lsn, ts_ms, n)| json!({"op": op, "after": row(n, 1), "source": {"lsn": lsn, "ts_ms": ts_ms}}));
    let untold = json!({"id": 1, "n": ["__debezium_unavailable_value"]});
    check_feeds(vec![
        (LOCAL, "debezium", after_insert(postgres("u", 400, row(2, 2))), Err("--global-key")),
        (LOCAL, "debezium --global-key", after_insert(postgres("u", 400, row(2, 2))), Ok("1,2,2")),
        (LOCAL, "debezium -o hoodie.index.type=SIMPLE", after_insert(postgres("u", 400, row(2, 1))), Ok("1,2,1")),
        (LOCAL, "debezium", after_insert(postgres("d", 400, row(0, 0))), Err("partition is not known")),
        ("", "debezium --ordering _event_lsn", after_insert(postgres("d", 250, json!({"id": 1}))), Ok("1,1,1,300")),
        ("", "debezium --ordering _event_lsn --type mor", after_insert(postgres("d", 350, json!({"id": 1}))), Ok("")),
        ("", "debezium", vec![interleaved], Ok("1,2,1 2,,")),
        ("", "debezium", vec![overlapping.into()], Ok("1,4,1")),
        (
            LOCAL,
            "maxwell",
            ["insert", "delete"].map(|kind| vec![json!({"type": kind, "data": row(0, 0)})]).into(),
            Ok(""),
        ),
        (
            "",
            "debezium",
            vec![vec![mysql(9, 1, 1), mysql(1, 2, 2), json!({"schema": null, "payload": null})]],
            Ok("1,2,1"),
        ),
        ("", "debezium", vec![vec![mysql(9, 2, 2), mysql(1, 1, 1)]], Ok("1,2,1")),
        ("", "debezium", vec![vec![postgres("u", 1, untold)]], Err("REPLICA IDENTITY")),
    ]);
}

#[test]
fn a_feeds_values_are_kept_or_refused() {
    let debezium = |column: Value, value: Value| {
        let mut columns = [json!({"field": "id", "type": "int32"}), column];
        columns[1]["field"] = "v".into();
        let payload = json!({"op": "c", "after": {"id": 1, "v": value}});
        vec![json!({"schema": {"fields": [{"field": "after", "fields": columns}]}, "payload": payload})]
    };
    let maxwell = |value: Value| vec![json!({"type": "insert", "data": {"id": 1, "v": value}})];
    let canal = json!({"type": "INSERT", "data": [{"id": "1", "v": "h\u{ff}"}], "mysqlType": {"v": "blob"}});
    let days = json!({"type": "array", "items": {"type": "int32", "name": "io.debezium.time.Date"}});
    let bytes = || vec![debezium(json!({"type": "bytes"}), json!("aP8="))];
    let bare = |value: Value| vec![vec![postgres("c", 1, json!({"id": 1, "v": value}))]];
    check_feeds(vec![
        ("", "debezium", bytes(), Ok("1,68ff")),
        ("(id int, v string) USING hudi", "debezium", bytes(), Ok("1,aP8=")),
        ("", "canal", vec![vec![canal]], Ok("1,68ff")),
        ("(id int, v binary) USING hudi", "maxwell", vec![maxwell(json!("aP8="))], Ok("1,68ff")),
        (
            "",
            "debezium",
            vec![debezium(days.clone(), Value::Null), debezium(days, json!([1]))],
            Ok(r#"1,"[""1970-01-02""]""#),
        ),
        (
            "(id int, v int) USING hudi",
            "debezium",
            vec![debezium(json!({"type": "string"}), json!("007"))],
            Err("column v"),
        ),
        ("", "maxwell", vec![maxwell(json!({"a-b": 1})), maxwell(json!([2]))], Ok("1,[2]")),
        ("(id int, v timestamp) USING hudi", "maxwell", vec![maxwell(json!("0000-00-00 00:00:00"))], Ok("1,")),
        ("(id int, v timestamp) USING hudi", "debezium", bare(json!(86_400_000)), Err("schemas.enable")),
        ("(id int, v decimal(9, 2)) USING hudi", "debezium", bare(json!("+123")), Err("schemas.enable")),
    ]);
    let s = watched();
    s.file("in/a.jsonl", r#"{"type":"insert","data":{"id":1,"v":99999999999999.99,"w":0.30000000000000004}}"#);
    ingest(&s, "--key id --payload maxwell").ok();
    assert_eq!(s.rows("t", "SELECT v, w * 2 FROM t"), ["99999999999999.99,0.6000000000000001"]);
}

#[test]
fn a_deeply_nested_value_is_a_bad_record() {
    let (s, nested) = (watched(), "[".repeat(30_000) + &"]".repeat(30_000));
    s.file(
        "in/a.jsonl",
        format!(r#"{{"type":"INSERT","mysqlType":{{"v":"date"}},"data":[{{"id":"1","v":{nested}}}]}}"#),
    );
    ingest(&s, "--key id --payload canal").fails(1, &["line 1", "recursion limit"]);
}
