//! The workbench: the real binary in a pseudo-terminal here, and its screens in the other modules.

mod inquiries;
mod lists;
mod pty;
mod screen;
mod screens;
mod screenshots;
mod svg;
mod views;

use std::path::Path;

use self::pty::{CTRL_C, ENTER, ESC, F5, Terminal};
use crate::support::{Scratch, files_in};

const TRIPS: &str = "id,ts,city,rider,fare\n1,1,lima,ana,10.5\n2,1,lima,東京の人,20.0\n3,1,oslo,,7.25\n";
const UPDATES: &str = "id,ts,city,rider,fare\n1,2,lima,updated-rider,11.5\n";

fn with_trips(table: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.file("trips.csv", TRIPS).file("updates.csv", UPDATES);
    scratch.line(&format!("write {table} trips.csv --type mor --key id --ordering ts --partition-by city")).ok();
    scratch.line(&format!("write {table} updates.csv")).ok();
    scratch
}

/// Timeline, a log block's records, a query, a compaction, and out. The table must have a log file.
fn journey(scratch: &Scratch, table: &str) {
    let json = |args: &[&str]| scratch.run(&[args, &["--format", "jsonl"]].concat()).ok().objects();
    let has_logs = |slice: &&serde_json::Value| !slice["log_files"].as_array().unwrap().is_empty();
    let (slices, instants) = (json(&["files", table]), json(&["timeline", table]));
    let slice = slices.iter().find(has_logs).expect("the table has no log file");
    let [partition, file_id] = ["partition", "file_id"].map(|name| slice[name].as_str().unwrap());
    let count = || json(&["sql", table, "-c", "SELECT count(*) AS n FROM t"])[0]["n"].clone();
    let rows = count();

    let mut terminal = Terminal::open(scratch, &[&scratch.location(table)]);
    terminal.sees("merge-on-read").send("3").sees(instants.last().unwrap()["instant"].as_str().unwrap());
    terminal.sees("deltacommit").send("4").sees("live size");
    terminal.enter_row(if partition.is_empty() { "(unpartitioned)" } else { partition }).sees("slices");
    terminal.enter_row(file_id).sees("› group").sees("log size");
    terminal.enter_row("live").sees("› slice").sees("kind");
    terminal.enter_row("log file").sees("offset");
    terminal.enter_row("true").sees("records of the block").sees("row 1 of");
    terminal.send("5SELECT count(*) FROM t").send(F5).sees("1 row").sees(&format!(" {rows} "));
    terminal.send(ESC).sees("i edit").send("c").sees("Apply this plan?").send("y").sees("✓");
    terminal.send("J").sees("$ lakedeck compact").send("q").sees("q quit").send("q").ends_restored();

    assert!(!json(&["files", table]).iter().any(|slice| has_logs(&slice)));
    assert_eq!(count(), rows);
}

#[test]
fn journey_from_timeline_to_compaction() {
    let scratch = with_trips("trips");
    journey(&scratch, "trips");
    assert_eq!(scratch.rows("trips --read-optimized", "SELECT rider FROM t WHERE id = 1"), ["updated-rider"]);
}

#[test]
#[ignore = "compacts the merge-on-read table that LAKEDECK_JOURNEY_TABLE names"]
fn journey_on_given_table() {
    let table = std::env::var("LAKEDECK_JOURNEY_TABLE").expect("set LAKEDECK_JOURNEY_TABLE");
    journey(&Scratch::new(), std::path::absolute(table).unwrap().to_str().unwrap());
}

#[test]
fn the_palette_upgrades_and_syncs() {
    let (scratch, port) = (Scratch::new(), crate::stores::closed_port());
    scratch.file("trips.csv", TRIPS).line("write trips trips.csv --key id --table-version 6").ok();
    let mut terminal = Terminal::open(&scratch, &["trips"]);
    terminal.sees("3 rows").send(":upgrade").send(ENTER).sees("To version").send(ENTER);
    terminal.sees("Apply this plan?").send("y").sees("v8");
    terminal.send(":sync to").send(ENTER).sees("Catalog").send(&format!("thrift://127.0.0.1:{port}")).send(ENTER);
    terminal.sees(&format!("Hive at thrift://127.0.0.1:{port}"));
}

#[test]
fn sql_changes_and_imports_wait_for_a_yes() {
    let scratch = with_trips("lake/trips");
    scratch.file("more.csv", "id,ts,city,rider,fare\n8,1,rome,imported-rider,1\n9,1,rome,bo,2\n");
    let mut terminal = Terminal::open(&scratch, &["lake"]);
    terminal.sees("3 rows").send("5DELETE FROM trips WHERE city = 'lima'").send(F5).sees("Change 2 rows of trips");
    terminal.send("n").sees("not confirmed");
    assert_eq!(scratch.rows("lake", "SELECT id FROM trips"), ["1", "2", "3"]);
    terminal.send(F5).sees("Change 2 rows of trips").send("y").sees("2 deleted (instant");
    terminal.send(ESC).sees("i edit").send("Imore.csv").sees("imported-rider").send(ENTER);
    terminal.sees("2 inserted, 0 updated").send("y").sees("✓ upsert");
    assert_eq!(scratch.rows("lake", "SELECT id FROM trips"), ["3", "8", "9"]);

    terminal.send("Imore.csv\t\t \tcopy\t \tid").send(ENTER).sees("creates a merge-on-read table");
    terminal.send("y").sees("2 tables").sees("lakedeck  copy").send("q").ends_restored();
    assert_eq!(scratch.rows("lake/copy", "SELECT id FROM t"), ["8", "9"]);
}

#[test]
fn read_only_refuses_every_change() {
    let scratch = with_trips("trips");
    let before = files_in(&scratch.path("trips"));
    let mut terminal = Terminal::open(&scratch, &["trips", "--read-only"]);
    terminal.sees("3 rows").send("c").sees("opened with --read-only");
    terminal.send("5DELETE FROM t").send(F5).sees("error:").send(ESC).sees("i edit").send("q").ends_restored();
    assert_eq!(files_in(&scratch.path("trips")), before);
}

#[test]
fn another_writers_commit_appears_and_a_query_can_be_cancelled() {
    let scratch = with_trips("trips");
    let mut terminal = Terminal::open(&scratch, &["trips"]);
    terminal.sees("3 rows");
    scratch.sql("trips", "DELETE FROM t WHERE id = 3").ok();
    terminal.sees("v9 · 2 rows").send("5SELECT sum(value % 7) FROM range(100000000000)").send(F5).sees("◐");
    terminal.send(CTRL_C).sees("○ cancelled").send("\x11").ends_restored();
}

#[test]
fn a_signal_declines_the_plan_and_restores_the_terminal() {
    let scratch = with_trips("trips");
    let before = scratch.timeline("trips");
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGINT] {
        let mut terminal = Terminal::open(&scratch, &["trips"]);
        terminal.sees("3 rows").send("c").sees("Apply this plan?").signal(signal).ends_restored();
    }
    let mut terminal = Terminal::open(&scratch, &["trips"]);
    terminal.sees("3 rows").send("c").sees("Apply this plan?").send("\x11").sees("is still running");
    terminal.send("y").ends_restored();
    assert_eq!(scratch.timeline("trips"), before);
}

#[test]
fn mistakes_are_reported_before_the_screen_is_taken() {
    let scratch = with_trips("trips");
    std::fs::create_dir(scratch.path("empty")).unwrap();
    scratch.line("trips").fails(2, &["needs a terminal", "lakedeck info", "lakedeck sql"]);
    scratch.line("empty").fails(1, &["no Hudi table"]);
    scratch.line("trips --theme neon").fails(2, &["no theme neon", "dark, light"]);
}

#[test]
fn a_newcomer_finds_why_a_key_is_wrong_and_undoes_the_commit() {
    let scratch = with_trips("lake/trips");
    scratch
        .file("wrong.csv", "id,ts,city,rider,fare\n3,9,oslo,,725\n")
        .file("late.csv", "id,ts,city,rider,fare\n4,1,rome,bo,2\n");
    scratch.line("write lake/trips wrong.csv").ok();
    let culprit = scratch.last_instant("lake/trips");
    let mut terminal = Terminal::open_with(&scratch, &["lake"], (80, 24), &[]);
    terminal.sees("2 Data").send("2").follow("filter").send("725").send(ENTER).sees("row 1 of 1");
    terminal.follow("row history").sees("History of key 3").sees("7.25 → 725.0").sees(&culprit);
    terminal.follow("its diff").sees("~1 updated").follow("close").follow("go to commit");
    terminal.sees(&format!("deltacommit {culprit} ·")).follow("rollback").sees("1 updates").follow("confirm").sees("✓");
    assert_eq!(scratch.rows("lake", "SELECT fare FROM t WHERE id = 3"), ["7.25"]);

    // The same mistake, with another commit on top of it.
    scratch.line("write lake/trips wrong.csv").ok();
    scratch.line("write lake/trips late.csv").ok();
    terminal.sees("· 4 rows").send("1").follow("key history").sees("a value of id").send("3").follow("accept");
    terminal.sees("7.25 → 725.0").follow("roll it back").sees("and the 1 commit after it").follow("confirm");
    terminal.sees("Restore trips").follow("confirm").sees("✓").send("\x11").ends_restored();
    assert_eq!(scratch.rows("lake", "SELECT id, fare FROM t"), ["1,11.5", "2,20.0", "3,7.25"]);
    assert!(scratch.timeline("lake/trips").iter().all(|[_, action, _]| action != "savepoint"));
}

#[test]
fn an_external_editor_gets_the_query_and_the_keyboard() {
    let scratch = with_trips("trips");
    scratch.file(
        "editor.sh",
        "echo \"editing $(cat \"$2\")\"; echo $(wc -l < \"$2\") lines so far; read -r more; test -n \"$more\" && echo \"$more\" >> \"$2\"",
    );
    let mut terminal = Terminal::open_with(&scratch, &["trips"], (120, 30), &[("VISUAL", "sh editor.sh --wait")]);
    terminal.sees("3 rows").send("5SELECT 40\x07").sees("editing SELECT 40").send("+ 2 AS answer\r");
    terminal.sees("Results appear here").send(F5).sees(" 42 ");
    // The first editing is still on the terminal's own screen, so the second is told by its prompt.
    terminal.send("\x07").sees("2 lines so far").send(ENTER).sees("the query is unchanged").sees("+ 2 AS answer");
    terminal.send("\x11");
}

#[test]
fn tables_are_remembered_between_runs() {
    let scratch = with_trips("first/trips");
    scratch.line("write second/riders trips.csv --key id").ok();
    std::fs::create_dir(scratch.path("empty")).unwrap();
    Terminal::open(&scratch, &["first"]).sees("3 rows").send("q").ends_restored();
    scratch.line("empty").fails(1, &["no Hudi table", "first/trips"]);
    let mut terminal = Terminal::open(&scratch, &["second"]);
    terminal.sees("3 rows").send("O").sees("~/first/trips").send(ENTER).sees("lakedeck  trips").sees("2 tables");
    terminal.send("5SELECT count(*) * 7 FROM trips JOIN riders USING (id)").send(F5).sees(" 21 ").send(ESC);
    terminal.follow("commands").send("by its path\rempty\r").sees("is not a Hudi table").send("\x11").ends_restored();
}

#[test]
fn the_config_file_sets_keys_and_the_mouse_and_its_mistakes_are_named() {
    let scratch = with_trips("trips");
    let mut terminal = Terminal::open(&scratch, &["trips"]);
    terminal.sees("3 rows").send("\x1b[<0;15;2M\x1b[<0;15;2m").sees("[2 Data]").send("q").ends_restored();

    std::fs::create_dir_all(scratch.path(".config/lakedeck")).unwrap();
    let configured = |text: &str| scratch.file(".config/lakedeck/config.toml", text);
    configured("theme = 'mine.toml'\nmouse = false\nkeys.browsing.quit = 'Z'");
    scratch.file(".config/lakedeck/mine.toml", "[palette]\nground = '#010203'");
    let mut terminal = Terminal::open_with(&scratch, &["trips"], (120, 30), &[("COLORTERM", "truecolor")]);
    let screen = terminal.sees("Z quit").screen();
    assert_eq!(screen.cell(3, 3).unwrap().bgcolor(), vt100::Color::Rgb(1, 2, 3));
    assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
    terminal.follow("quit").ends_restored();
    for (text, words) in [
        ("mouse = true\ntheme = ", ["line 2", "write settings like"]),
        ("colours = 'dark'", ["unknown field `colours`", "`theme`"]),
        ("theme = 'neon'", ["no theme neon", "dark, light"]),
        ("keys.timeline.dif = 'x'", ["timeline.dif is not an action", "did you mean timeline.diff?"]),
        ("keys.timeline.diff = 'ctrl+x'", ["ctrl+x is not a key", "Ctrl-x"]),
        ("keys.editor.older = 'p'", ["p is typed as text", "add Ctrl-"]),
        ("[keys.timeline]\ndiff = 'x'\nmark = 'x'", ["timeline.diff and timeline.mark both have x", "another key"]),
    ] {
        configured(text).line("trips").fails(2, &["config.toml"]).fails(2, &words);
    }
}

#[test]
fn the_manual_lists_the_present_keys() {
    let manual = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/workbench.md")).unwrap();
    let keys = lakedeck::tui::key_reference();
    assert!(manual.ends_with(&keys), "docs/workbench.md must end with:\n{keys}");
}

#[test]
fn a_streaming_query_shows_rows_as_they_land() {
    let scratch = Scratch::new();
    scratch.file("a.csv", "id,name\n1,first").file("b.csv", "id,name\n2,second").line("write t a.csv --key id").ok();
    let mut terminal = Terminal::open(&scratch, &["t", "-o", "read.streaming.enabled=true"]);
    terminal.sees("1 row").send("5SELECT upper(name) FROM t").send(F5).sees("FIRST").sees("streaming");
    scratch.line("write t b.csv").ok();
    terminal.sees("SECOND").send(CTRL_C).sees("stream ended").sees("FIRST").send("\x11").ends_restored();
}
