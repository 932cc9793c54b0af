//! `tail`, and queries that follow a table.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use lakedeck::job::Job;
use lakedeck::scan::{Position, Scan, Start};
use parking_lot::Mutex;

use crate::lab::{Lab, Row, row, rows_in};
use crate::scenarios::create;
use crate::support::Scratch;

fn read_on(lab: &Lab, position: &mut Position) -> Vec<Row> {
    let increment = position.next(&lab.table(), &Job::default()).unwrap();
    let source = increment.source().unwrap();
    *position = increment.position;
    let batches = Scan::plan(&source, source.schema.clone(), Vec::new(), false, &Job::default()).unwrap().read();
    batches.flat_map(|batch| rows_in(&batch.unwrap())).collect()
}

#[test]
fn a_commit_that_finishes_late_is_read_once() {
    for (kind, version) in [("mor", 9), ("mor", 6), ("cow", 6)] {
        let lab = Lab::new(kind, version, "");
        lab.upsert(&[row(1, "a", 1)]);
        let position = Arc::new(Mutex::new(Position::at(&lab.table(), &Start::Latest).unwrap()));
        assert_eq!(read_on(&lab, &mut position.lock()), [row(1, "a", 1)]);
        let (other, shared, has_paused) = (lab.clone(), position.clone(), AtomicBool::new(false));
        let slow = lab.hooked(move |call| {
            if call.path.ends_with("MARKERS0") && !has_paused.swap(true, SeqCst) {
                for ts in 0..10 {
                    let quick = (2, "quick".to_string(), ts, "q".to_string());
                    other.upsert(std::slice::from_ref(&quick));
                    assert_eq!(read_on(&other, &mut shared.lock()), [quick]);
                }
            }
            Ok(())
        });
        slow.upsert(&[row(1, "slow", 2)]);
        assert_eq!(read_on(&lab, &mut position.lock()), [row(1, "slow", 2)]);
        if kind == "mor" {
            lab.compact().unwrap();
        }
        assert_eq!(read_on(&lab, &mut position.lock()), []);
    }
}

#[test]
fn tail_resumes_from_its_position_across_compaction_and_archival() {
    for kind in ["cow", "mor"] {
        let s = Scratch::new();
        let insert = |id: i32| drop(s.sql("t", &format!("INSERT INTO t VALUES ({id}, 'v', 1, 'p')")).ok());
        let tail = |flags: &str| {
            let rows = s.line(&format!("tail t --once --format jsonl {flags}")).ok().objects();
            let mut ids: Vec<String> =
                rows.iter().map(|row| row.get("change").unwrap_or(&row["id"]).to_string()).collect();
            ids.sort();
            ids.join(" ")
        };
        s.sql(".", &create(kind, "")).ok();
        assert_eq!(tail("--position at"), "");
        (1..=2).for_each(insert);
        assert_eq!(
            [tail(""), tail("--since earliest"), tail("--position at"), tail("--position at")],
            ["2", "1 2", "1 2", ""]
        );
        (3..=7).for_each(insert);
        s.line("cluster t --sort-by id --yes").ok();
        s.line("archive t --keep-commits 2 --yes").ok();
        assert_eq!(tail("--position at"), "3 4 5 6 7");
        s.sql("t", "DELETE FROM t WHERE id = 1").ok();
        assert_eq!(tail("--position at --changes"), "\"delete\"");
        s.file("in.csv", "id\n1").line("write elsewhere/t in.csv").ok();
        s.line("tail elsewhere/t --once --position at").fails(1, &["not a position"]);
        s.file("other", "{}").line("tail t --once --position other").fails(1, &["not a position"]);
    }
}

#[test]
fn a_streaming_table_keeps_giving_rows() {
    let s = Scratch::new();
    let declare = |name: &str, more: &str| {
        format!(
            "CREATE TABLE {name} (uuid STRING, age INT) WITH ('connector' = 'hudi', 'path' = '{}' {more});",
            s.location("t")
        )
    };
    let insert = |uuid: &str| {
        s.sql(
            ".",
            &format!(
                "{} INSERT INTO people VALUES ('{uuid}', 1)",
                declare("people", ", 'table.type' = 'MERGE_ON_READ'")
            ),
        )
        .ok()
    };
    ["k1", "k2"].into_iter().for_each(|uuid| drop(insert(uuid)));
    let streaming = |more: &str| {
        declare("s", &format!(", 'read.streaming.enabled' = 'true', 'read.streaming.check-interval' = '0' {more}"))
    };

    let script = format!("{} SELECT upper(uuid) AS u FROM s WHERE uuid <> 'k3' LIMIT 2", streaming(""));
    let mut child = s
        .command(&["sql", ".", "-c", &script, "--format", "csv"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.by_ref().take(2).collect::<Vec<_>>(), ["u", "K2"]);
    ["k3", "k4"].into_iter().for_each(|uuid| drop(insert(uuid)));
    assert_eq!(lines.collect::<Vec<_>>(), ["K4"]);
    assert!(child.wait().unwrap().success());

    let from_start = streaming(", 'read.streaming.start-commit' = '20210901151206'");
    assert_eq!(s.rows(".", &format!("{from_start} SELECT uuid FROM s LIMIT 4")), ["k1", "k2", "k3", "k4"]);
    s.sql(".", &format!("{from_start} SELECT count(*) FROM s")).fails(1, &["never end", "hudi_query"]);
    assert_eq!(s.rows(".", &format!("{from_start} SELECT count(*) FROM hudi_query('s', 'snapshot')")), ["4"]);
}

#[test]
fn changes_go_on_after_a_cleaned_overwrite_is_archived_and_delete_a_moved_row_first() {
    let s = Scratch::new();
    let write = |row: &str, flags: &str| {
        drop(s.file("in.csv", format!("id,p\n{row}")).line(&format!("write t in.csv {flags}")).ok())
    };
    let tail = || {
        let rows = s.line("tail t --once --changes --position at --format jsonl").ok().objects();
        rows.iter().map(|row| format!("{} {}", row["change"], row["partition"]).replace('"', "")).collect::<Vec<_>>()
    };
    write("9,z", "--key id --partition-by p --global-key");
    write("8,z", "--op overwrite-table");
    ["7,z", "1,b"].into_iter().for_each(|row| write(row, ""));
    s.line("clean t --keep-commits 1 --yes").ok();
    assert_eq!(tail(), ["insert b"]);
    (0..4).for_each(|_| write("1,a", ""));
    s.line("archive t --keep-commits 2 --yes").ok();
    assert_eq!(tail(), ["delete b", "insert a"]);
}

#[test]
#[cfg(target_os = "linux")]
fn no_position_is_saved_for_rows_that_were_not_printed() {
    let s = Scratch::new();
    s.file("in.csv", "id\n1").line("write t in.csv").ok();
    for format in ["json", "jsonl", "csv", "table"] {
        let line = ["tail", "t", "--once", "--position", format, "--format", format];
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(s.command(&line).stdout(full).stderr(Stdio::null()).status().unwrap().code(), Some(1));
        assert!(s.run(&line).ok().stdout.contains(".parquet"), "{format}");
    }
}
