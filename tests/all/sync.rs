//! What can be seen of Hive sync without Hive. The rest is in `tests/interop/platform`.

use crate::stores::closed_port;
use crate::support::Scratch;

#[test]
fn printed_statements_keep_values_as_text() {
    let s = Scratch::new();
    s.file("in.csv", "id,a,b\n1,it's;${x},1\n2,gone,2")
        .line("write t in.csv --key id --partition-by a,b --type mor")
        .ok();
    s.sql("t", "ALTER TABLE t DROP PARTITION (a = 'gone')").ok();
    let script = s.line("sync t --print --database shop").ok().stdout;
    for part in [
        "CREATE EXTERNAL TABLE IF NOT EXISTS `shop`.`t_ro`",
        "`t_rt`",
        "`b` bigint)",
        r"PARTITION (`a`='it\'s\073\044{x}', `b`='1')",
    ] {
        assert!(script.contains(part), "{part} is not in {script}");
    }
    assert!(!script.contains("gone"));
    s.line("sync t").fails(2, &["--metastore"]);
}

#[test]
fn a_failed_sync_leaves_the_commit_and_shows_no_password() {
    let (s, port) = (Scratch::new(), closed_port());
    let options = format!(
        "-o hive_sync.enable=true -o hive_sync.jdbc_url=jdbc:hive2://127.0.0.1:{port}/default;password=hush -o hive_sync.password=hush"
    );
    s.file("in.csv", "id\n1");
    for flags in [format!("--key id {options}"), String::new()] {
        let output = s
            .line(&format!("write t in.csv {flags}"))
            .fails(5, &["sync failed", &format!("127.0.0.1:{port}"), "commit stands"]);
        assert!(!output.stderr.contains("hush"));
    }
    assert_eq!(s.timeline("t").len(), 2);
    let holds_password = |name: &String| memchr::memmem::find(&s.storage("t").read(name).unwrap(), b"hush").is_some();
    assert!(!s.stored_files("t").iter().any(holds_password));
}

#[test]
fn two_folders_never_become_one_partition() {
    let s = Scratch::new();
    let plain = "-o hoodie.datasource.write.hive_style_partitioning=false";
    s.file("in.csv", "id,p\n1,a/b\n2,a-b").line(&format!("write t in.csv --key id --partition-by p {plain}")).ok();
    s.line("sync t --print").fails(1, &["a-b and a/b", "UPDATE"]);
    s.sql("t", "UPDATE t SET p = 'a-b' WHERE id = 1; ALTER TABLE t DROP PARTITION (p = 'a/b')").ok();
    s.line("sync t --print").ok();
}
