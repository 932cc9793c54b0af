//! The real binary among other processes: racing, interrupted, killed and out of disk.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::scenarios::create;
use crate::support::Scratch;

fn table(kind: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sql(".", &create(kind, "")).ok();
    scratch
}

fn input(scratch: &Scratch, name: &str, ids: impl IntoIterator<Item = usize>, ts: usize) {
    scratch.file(
        name,
        ids.into_iter().fold("id,v,ts,p\n".to_string(), |text, id| text + &format!("{id},v{ts},{ts},p{}\n", id % 3)),
    );
}

fn start(scratch: &Scratch, words: &str) -> Child {
    let mut command = scratch.command(&words.split_whitespace().collect::<Vec<_>>());
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Each key's ordering value; a key found twice fails.
fn state(scratch: &Scratch) -> BTreeMap<usize, usize> {
    let rows = scratch.rows("t", "SELECT id, ts FROM t");
    let pairs = rows.iter().map(|row| row.split_once(',').unwrap());
    let state: BTreeMap<usize, usize> = pairs.map(|(id, ts)| (id.parse().unwrap(), ts.parse().unwrap())).collect();
    assert_eq!(state.len(), rows.len(), "a key is duplicated");
    state
}

fn assert_is_tidy(scratch: &Scratch) {
    let is_stray =
        |name: &String| [".temp/", ".heartbeat/", ".aux/lakedeck/", ".tmp"].iter().any(|part| name.contains(part));
    let stray: Vec<String> = scratch.stored_files("t").into_iter().filter(is_stray).collect();
    assert_eq!(stray, [""; 0]);
    scratch.line("index t validate").ok();
}

/// Writers upsert shared and new keys while the commands in `services` run in a loop.
fn race(kind: &str, writers: usize, services: &[&str]) {
    let (scratch, is_over) = (&table(kind), &AtomicBool::new(false));
    let write = |writer: usize| {
        let mut acknowledged = Vec::new();
        for round in 0..6 {
            let (ts, name) = (round * writers + writer, format!("{writer}.csv"));
            let ids = [0, 1, 100 + round, 1000 + ts];
            input(scratch, &name, ids, ts);
            let output = scratch.line(&format!("write t {name}"));
            assert!(matches!(output.status, 0 | 3), "{}", output.stderr);
            acknowledged.extend(ids.map(|id| (id, ts)).into_iter().filter(|_| output.status == 0));
        }
        acknowledged
    };
    let mut acknowledged: Vec<(usize, usize)> = std::thread::scope(|scope| {
        for service in services {
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    let output = scratch.line(service);
                    assert!(matches!(output.status, 0 | 3), "{service}: {}", output.stderr);
                }
            });
        }
        let writers: Vec<_> = (0..writers).map(|writer| scope.spawn(move || write(writer))).collect();
        let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_over.store(true, SeqCst);
        results.into_iter().flat_map(Result::unwrap).collect()
    });
    acknowledged.sort();
    assert!(acknowledged.len() >= writers * 4 * 4, "most writes should get through");
    assert_eq!(state(scratch), BTreeMap::from_iter(acknowledged));
    assert_is_tidy(scratch);
}

#[test]
fn four_writers_lose_nothing_and_duplicate_nothing() {
    ["mor", "cow"].into_iter().for_each(|kind| race(kind, 4, &[]));
}

#[test]
fn writers_a_compactor_and_a_cleaner_keep_every_row() {
    race("mor", 2, &["compact t --yes", "clean t --keep-commits 1 --yes"]);
}

#[test]
fn ctrl_c_leaves_the_table_as_it_was() {
    let scratch = table("cow");
    input(&scratch, "few.csv", 0..3, 1);
    input(&scratch, "many.csv", 0..150_000, 2);
    scratch.line("write t few.csv").ok();
    let before = scratch.stored_files("t");
    let mut child = start(&scratch, "write t many.csv");
    let is_writing = || !scratch.storage("t").list_deep(".hoodie/.temp").unwrap().is_empty();
    while !is_writing() {
        assert!(child.try_wait().unwrap().is_none(), "the write ended before it could be interrupted");
        std::thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: the id is that of our own child, which has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    assert!(!child.wait().unwrap().success());
    assert_eq!(scratch.stored_files("t"), before);
}

fn kill_at_random(kills: usize) {
    let (scratch, mut chance) = (table("mor"), fastrand::Rng::with_seed(9));
    let commands = [
        "write t in.csv",
        "write t in.csv",
        "write t in.csv",
        "compact t --yes",
        "cluster t --sort-by id --yes",
        "clean t --keep-commits 2 --yes",
        "archive t --keep-commits 3 --yes",
    ];
    let (mut model, mut longest, mut killed, mut ts) = (BTreeMap::new(), [Duration::ZERO; 7], 0, 0);
    while killed < kills {
        ts += 1;
        let (ids, choice) = ([chance.usize(..20), chance.usize(20..40), 100 + ts], chance.usize(..commands.len()));
        input(&scratch, "in.csv", ids, ts);
        let (began, mut child) = (Instant::now(), start(&scratch, commands[choice]));
        // Some runs finish, which keeps the table moving and tells how long a run takes.
        if !longest[choice].is_zero() && chance.u8(..4) > 0 {
            std::thread::sleep(longest[choice].mul_f64(chance.f64()));
            child.kill().unwrap();
        }
        let status = child.wait().unwrap().code();
        assert!(matches!(status, None | Some(0)), "{}: {:?}", commands[choice], scratch.line(commands[choice]));
        killed += usize::from(status.is_none());
        longest[choice] = if status.is_some() { began.elapsed() } else { longest[choice] };
        let (mut written, found) = (model.clone(), state(&scratch));
        written.extend(ids.map(|id| (id, ts)).into_iter().filter(|_| commands[choice].starts_with("write")));
        assert!(found == written || (status.is_none() && found == model), "after {} at {ts}", commands[choice]);
        model = found;
    }
    scratch.line("write t in.csv").ok();
    assert_is_tidy(&scratch);
}

#[test]
fn a_few_kills_lose_no_acknowledged_commit() {
    kill_at_random(15);
}

#[test]
fn a_kill_while_a_stale_lock_is_broken_leaves_nothing() {
    let scratch = table("cow");
    input(&scratch, "in.csv", 0..3, 1);
    let (storage, turn) = (scratch.storage("t"), ".hoodie/.aux/lakedeck/gone.break");
    let mut owner = serde_json::to_value(&*lakedeck::process::THIS_PROCESS).unwrap();
    (owner["pid"], owner["serial"]) = (i32::MAX.into(), 0.into());
    storage.put(turn, owner.to_string(), lakedeck::storage::Put::Create).unwrap();
    scratch.line("write t in.csv").ok();
    assert_is_tidy(&scratch);
}

#[test]
#[ignore = "slow"]
fn two_hundred_kills_lose_no_acknowledged_commit() {
    kill_at_random(200);
}

/// Needs a mount namespace, in which the table lives on a small disk that is filled to leave ever more room.
#[test]
#[ignore = "slow"]
fn a_full_disk_loses_no_acknowledged_commit() {
    let scratch = Scratch::new();
    (1..=40).for_each(|round| input(&scratch, &format!("{round}.csv"), 0..2000, round));
    let script = r#"
        mkdir disk; mount -t tmpfs -o size=16m none disk
        "$0" write disk/t 1.csv --key id --ordering ts --partition-by p --type mor > /dev/null
        for round in $(seq 2 40); do
            cat /dev/zero > disk/filler 2> /dev/null || truncate -s -$((round * 6))K disk/filler
            status=0; "$0" write disk/t $round.csv > /dev/null 2>> errors || status=$?
            "$0" compact disk/t --yes > /dev/null 2>> errors || true
            echo $round,$status,$("$0" sql disk/t -c 'SELECT min(ts), max(ts), count(*) FROM t' --format csv | tail -1)
        done
        rm disk/filler; "$0" write disk/t 40.csv > /dev/null; cp -r disk/t t"#;
    let mut shell = std::process::Command::new("unshare");
    let output = shell
        .args(["-rm", "sh", "-ec", script, env!("CARGO_BIN_EXE_lakedeck")])
        .current_dir(scratch.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let (mut committed, mut failures) = (1, 0);
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let numbers: Vec<usize> = line.split(',').map(|number| number.parse().unwrap()).collect();
        if matches!(numbers[1], 0 | 5) {
            committed = numbers[0]
        } else {
            failures += 1
        }
        assert_eq!(numbers[2..], [committed, committed, 2000], "{line}");
    }
    assert!(failures > 3 && committed > 1, "{failures} failures, last commit {committed}");
    assert!(std::fs::read_to_string(scratch.path("errors")).unwrap().contains("No space left"));
    assert_is_tidy(&scratch);
}
