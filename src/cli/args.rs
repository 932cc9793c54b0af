//! The command line's shape.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::format::InstantTime;

/// A terminal workbench for Apache Hudi tables. Without a command, opens PATH in the workbench.
#[derive(Debug, Parser)]
#[command(name = "lakedeck", version, subcommand_precedence_over_arg = true)]
#[command(
    after_help = "Exit status: 0 done, 1 failed with the table unchanged, 2 usage, 3 lost to a concurrent writer,\n4 a check found a fault, 5 committed but a later step failed."
)]
pub struct Cli {
    /// A table, or a folder of tables [default: the current folder]
    pub path: Option<String>,
    /// The workbench's colours: a built-in theme or a theme file
    #[arg(long, value_name = "NAME")]
    pub theme: Option<String>,
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// How rows are printed [default: table]
    #[arg(long, global = true)]
    pub format: Option<Format>,
    /// Set an option, by Hudi's name for it
    #[arg(short = 'o', long = "option", global = true, value_name = "KEY=VALUE")]
    pub options: Vec<String>,
    /// The memory that work may use before it spills to disk, such as 2GiB [default: half of RAM]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// Refuse every change
    #[arg(long, global = true)]
    pub read_only: bool,
    /// Send the work to a scheduler, such as df://127.0.0.1:50050
    #[arg(long, global = true, value_name = "URL")]
    pub cluster: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Jsonl,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum IndexAction {
    List,
    /// Compare the indexes with storage; exits with 4 if they differ
    Validate,
    Create,
    Drop,
    Rebuild,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Open an SQL prompt
    Shell { path: Option<String> },
    /// Run SQL statements
    Sql(SqlArgs),
    /// Summarise a table
    Info { table: String },
    /// List a table's instants, oldest first
    Timeline {
        table: String,
        /// Include archived instants
        #[arg(long, visible_alias = "archived")]
        all: bool,
    },
    /// List a table's live file slices
    Files {
        table: String,
        /// List them as they were at this time
        #[arg(long, value_name = "TIME", value_parser = time)]
        as_of: Option<InstantTime>,
    },
    /// Show what is in a base file, a log file or an instant's file
    Inspect {
        file: String,
        /// Print the records instead of the footer or the blocks
        #[arg(long)]
        records: bool,
    },
    /// List the rows inserted, updated and deleted between two times
    Diff {
        table: String,
        #[arg(value_parser = time)]
        from: InstantTime,
        /// [default: the latest commit]
        #[arg(value_parser = time)]
        to: Option<InstantTime>,
    },
    /// List every stored version of a key: which won, and why the others lost
    History {
        table: String,
        /// As in _hoodie_record_key
        #[arg(allow_hyphen_values = true)]
        key: String,
    },
    /// Check a table or a folder of tables, and repair it if asked; exits with 4 if a fault remains
    Doctor(DoctorArgs),
    /// Write files to a table, creating it if need be
    Write(WriteArgs),
    /// Keep writing what arrives in a Kafka topic or a folder, each record exactly once
    Ingest(Box<IngestArgs>),
    /// Print a table's rows as they are committed
    Tail(TailArgs),
    /// Create or update a table's entry in Hive's catalog
    Sync(SyncArgs),
    /// Merge logs into new base files, running pending plans first
    Compact(CompactArgs),
    /// Merge small files, and sort them if asked
    Cluster {
        #[command(flatten)]
        service: ServiceArgs,
        #[command(flatten)]
        steps: StepArgs,
        /// Rewrite every file in the order of these columns
        #[arg(long, visible_alias = "sort", value_name = "COLS", value_delimiter = ',')]
        sort_by: Vec<String>,
    },
    /// Delete old file slices [default: keep 10 commits and 24 hours]
    Clean {
        #[command(flatten)]
        service: ServiceArgs,
        /// Keep the last N commits readable
        #[arg(long, value_name = "N")]
        keep_commits: Option<u32>,
        /// Keep the last N hours readable
        #[arg(long, value_name = "N")]
        keep_hours: Option<u32>,
        /// Keep the last N slices of each file group
        #[arg(long, value_name = "N", conflicts_with_all = ["keep_commits", "keep_hours"])]
        keep_versions: Option<u32>,
    },
    /// Move old instants off the active timeline [default: down to 20 commits, once there are over 30]
    Archive {
        #[command(flatten)]
        service: ServiceArgs,
        /// Keep the last N commits active
        #[arg(long, value_name = "N")]
        keep_commits: Option<u32>,
    },
    /// Undo the latest commit or a pending instant, or unschedule a plan
    Rollback {
        #[command(flatten)]
        service: ServiceArgs,
        #[arg(value_parser = instant)]
        instant: InstantTime,
    },
    /// Keep a commit's files from cleaning, so that the table can be restored to it
    Savepoint {
        #[command(flatten)]
        service: ServiceArgs,
        /// [default: the latest commit]
        #[arg(value_parser = instant)]
        instant: Option<InstantTime>,
        /// Delete the savepoint instead
        #[arg(long, requires = "instant")]
        delete: bool,
        /// A note to store with it
        #[arg(long, value_name = "TEXT", conflicts_with = "delete")]
        comment: Option<String>,
    },
    /// List, check, create, drop or rebuild the metadata table's indexes
    Index {
        #[command(flatten)]
        service: ServiceArgs,
        #[arg(value_enum, default_value = "list")]
        action: IndexAction,
        /// files, column_stats, partition_stats, bloom_filters, record_index, or a secondary index's name
        #[arg(required_if_eq_any = [("action", "create"), ("action", "drop")])]
        name: Option<String>,
        /// The column of a secondary index, or the columns to keep statistics of
        #[arg(long, value_name = "COLS", value_delimiter = ',')]
        on: Vec<String>,
    },
    /// Roll back every commit after a savepoint
    Restore {
        #[command(flatten)]
        service: ServiceArgs,
        #[arg(value_parser = instant)]
        instant: InstantTime,
    },
    /// Take a table to a later version, after a backup of .hoodie
    Upgrade {
        #[command(flatten)]
        service: ServiceArgs,
        /// 6 for Hudi 0.14 and later, 8 for 1.0, 9 for 1.1
        #[arg(long, value_name = "VERSION")]
        to: u8,
    },
    /// Run a scheduler or an executor for --cluster
    ClusterNode(super::nodes::NodeArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub service: ServiceArgs,
    /// Read every key too: duplicates, deleted rows that came back, and every index
    #[arg(long)]
    pub deep: bool,
    /// Show each repair, then ask
    #[arg(long)]
    pub fix: bool,
}

#[derive(Debug, Args)]
#[command(group = clap::ArgGroup::new("script").required(true))]
pub struct SqlArgs {
    /// A table, or a folder of tables [default: the current folder]
    pub path: Option<String>,
    /// The statements, separated by semicolons
    #[arg(short = 'c', long = "command", value_name = "SQL", group = "script", allow_hyphen_values = true)]
    pub sql: Option<String>,
    /// A file of statements, or - for standard input
    #[arg(short, long, group = "script")]
    pub file: Option<PathBuf>,
    /// Read the tables as they were: 20210728141108, '2021-07-28 14:11:08.000' or 2021-07-28
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with_all = ["since", "until"])]
    pub as_of: Option<InstantTime>,
    /// Read only the rows changed after this time; 000 or earliest for all
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<InstantTime>,
    /// Read only the rows changed up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<InstantTime>,
    /// Read base files only
    #[arg(long)]
    pub read_optimized: bool,
    /// Write the query's rows to a .csv, .json, .jsonl or .parquet file
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct WriteArgs {
    pub table: String,
    /// Parquet, Avro, CSV, TSV, JSON or JSON Lines: paths, globs, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<String>,
    /// [default: upsert]
    #[arg(long, value_parser = ["upsert", "insert", "bulk-insert", "delete", "overwrite", "overwrite-table"])]
    pub op: Option<String>,
    /// Upsert only the columns that the input has, and keep the stored values of the others
    #[arg(long)]
    pub partial: bool,
    /// Insert rows even if their keys exist
    #[arg(long)]
    pub allow_duplicates: bool,
    /// Delete a row only if the input's ordering value is at least the row's
    #[arg(long)]
    pub ordered_deletes: bool,
    /// Show what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Accepted for symmetry with the services; a write never asks
    #[arg(long, short, hide = true)]
    pub yes: bool,
    #[command(flatten)]
    pub creation: CreationArgs,
}

#[derive(Debug, Args)]
pub struct CreationArgs {
    /// Copy-on-write or merge-on-read [default: cow]
    #[arg(long = "type", value_parser = ["cow", "mor"], ignore_case = true, help_heading = "On creation")]
    pub table_type: Option<String>,
    /// The record key [default: generated keys]
    #[arg(long, value_name = "COLS", help_heading = "On creation")]
    pub key: Option<String>,
    /// The columns whose greater value wins between rows with one key [default: the later write wins]
    #[arg(long, value_name = "COLS", help_heading = "On creation")]
    pub ordering: Option<String>,
    /// The columns that name each row's folder
    #[arg(long, value_name = "COLS", help_heading = "On creation")]
    pub partition_by: Option<String>,
    /// Keep keys unique across partitions: a row whose partition changes moves
    #[arg(long, help_heading = "On creation")]
    pub global_key: bool,
    /// 6, 8 or 9 [default: 9]
    #[arg(long, value_name = "N", help_heading = "On creation")]
    pub table_version: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Payload {
    Json,
    Avro,
    Debezium,
    Canal,
    Maxwell,
}

#[derive(Debug, Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct IngestArgs {
    pub table: String,
    /// Kafka's brokers, as host:port,host:port
    #[arg(long, value_name = "BROKERS", group = "source", requires = "topic")]
    pub kafka: Option<String>,
    #[arg(long, value_name = "NAME", requires = "kafka", conflicts_with = "watch")]
    pub topic: Option<String>,
    /// A folder in which files arrive, of any kind that write takes
    #[arg(long, value_name = "FOLDER", group = "source")]
    pub watch: Option<String>,
    /// What a record is: a row, or a database's change event
    #[arg(long, value_enum, default_value = "json", ignore_case = true)]
    pub payload: Payload,
    /// Stop when everything that is there has been ingested
    #[arg(long)]
    pub once: bool,
    /// The least time between two commits, unless there is a backlog
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub interval: Duration,
    /// Append bad records to this file and go on, instead of stopping
    #[arg(long, value_name = "FILE")]
    pub dead_letter: Option<PathBuf>,
    /// Go on from here, once: earliest, latest, or TOPIC,PARTITION:OFFSET,...
    #[arg(long, value_name = "POSITION")]
    pub checkpoint: Option<String>,
    /// In a folder that is watched for the first time, what to do with files that another folder seems to have had
    #[arg(long, value_name = "CHOICE", requires = "watch", value_parser = ["skip", "ingest"])]
    pub lookalikes: Option<String>,
    /// The tables to take from a change feed that has several; * stands for any text
    #[arg(long, value_name = "DATABASE.TABLE")]
    pub source_table: Option<String>,
    /// A properties file of Kafka client settings, such as those for TLS and SASL
    #[arg(long, value_name = "FILE", requires = "kafka")]
    pub kafka_config: Option<PathBuf>,
    /// Where the schemas of Avro messages are
    #[arg(long, value_name = "URL")]
    pub schema_registry: Option<String>,
    /// [default: upsert]
    #[arg(long, value_parser = ["upsert", "insert", "bulk-insert"])]
    pub op: Option<String>,
    #[command(flatten)]
    pub creation: CreationArgs,
}

#[derive(Debug, Args)]
pub struct TailArgs {
    pub table: String,
    /// Begin after this time; earliest for all rows [default: with the latest commit]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<InstantTime>,
    /// Keep the position in this file, and go on from it if it exists
    #[arg(long, value_name = "FILE")]
    pub position: Option<String>,
    /// Print inserts, updates and deletes as diff does, instead of the written rows
    #[arg(long)]
    pub changes: bool,
    /// Stop when there is nothing more
    #[arg(long)]
    pub once: bool,
    /// How often to look for commits
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub interval: Duration,
}

#[derive(Debug, Args)]
pub struct SyncArgs {
    pub table: String,
    /// The metastore, as thrift://host:9083 [default: as the table's options say]
    #[arg(long, value_name = "URL", group = "catalog")]
    pub metastore: Option<String>,
    /// HiveServer2, as jdbc:hive2://host:10000. The password is read from LAKEDECK_HIVE_PASSWORD
    #[arg(long, value_name = "URL", group = "catalog")]
    pub jdbc: Option<String>,
    /// Print the statements instead
    #[arg(long, group = "catalog")]
    pub print: bool,
    /// [default: the table's own, or default]
    #[arg(long, value_name = "NAME")]
    pub database: Option<String>,
    /// The name in Hive [default: the table's own]
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,
    /// Who logs in to HiveServer2 [default: hive]
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
}

#[derive(Debug, Args)]
pub struct ServiceArgs {
    pub table: String,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Apply the plan without asking
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Debug, Args)]
pub struct StepArgs {
    /// Only put a plan on the timeline, for any engine to run
    #[arg(long, visible_alias = "schedule-only", conflicts_with = "pending")]
    pub schedule: bool,
    /// Only run the plans that are pending, or the one named
    #[arg(long, visible_alias = "run-pending", value_name = "INSTANT", num_args = 0..=1, require_equals = true, value_parser = instant)]
    pub pending: Option<Option<InstantTime>>,
    /// Plan only this partition; may be repeated
    #[arg(long = "partition", value_name = "PATH", conflicts_with = "pending")]
    pub partitions: Vec<String>,
}

#[derive(Debug, Args)]
pub struct CompactArgs {
    #[command(flatten)]
    pub service: ServiceArgs,
    #[command(flatten)]
    pub steps: StepArgs,
    /// Plan only slices with at least this much in logs
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub min_log_size: Option<u64>,
    /// Plan at most this much reading and writing, the largest logs first
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub io_budget: Option<u64>,
    /// Remove a plan that has not begun
    #[arg(long, value_name = "INSTANT", value_parser = instant, conflicts_with_all = ["schedule", "pending"])]
    pub unschedule: Option<InstantTime>,
}

fn time(text: &str) -> Result<InstantTime, String> {
    InstantTime::parse_spelling(text).map_err(|error| error.hint.unwrap_or(error.message))
}

fn instant(text: &str) -> Result<InstantTime, String> {
    InstantTime::parse(text).ok_or_else(|| "give an instant's digits, as lakedeck timeline lists them".into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let length = text.trim_end_matches('s').parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    length.ok_or_else(|| "write a number of seconds, such as 5 or 0.2".into())
}

fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|prefix| unit.trim().to_uppercase().trim_end_matches(['I', 'B']) == *prefix);
    let bytes =
        number.parse::<f64>().ok().zip(power).map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64);
    bytes.ok_or_else(|| "write a size such as 512MiB or 2GiB".into())
}
