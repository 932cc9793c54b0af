//! One write instant, from request to commit.
//!
//! Under the lock: check the table, claim a time, create the requested file. Then the inflight file, the markers
//! and the data files. Under the lock again: check for conflicts, commit to the metadata table, and publish the
//! completed file, whose existence alone is the commit. Until then, any failure undoes everything.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::claim::HeldClaim;
use super::conflict::{Footprint, check_conflicts, check_no_foreign_work};
use super::markers::{self, MarkerKind};
use super::{Claim, Context, checkpoint, metadata, next_time, partitions, run_tasks, undo};
use crate::error::{Kind, Result, err};
use crate::format::config::key;
use crate::format::options::WATCH_MS;
use crate::format::payload::{CommitMetadata, SCHEMA_KEY};
use crate::format::schema::TableSchema;
use crate::format::{Action, Instant, InstantTime, State};
use crate::storage::{Put, split};
use crate::table::{Snapshot, Table};

/// Marks our commits in their extra metadata.
pub const WRITER_KEY: &str = "lakedeck.version";
/// An unlocked Spark writer that saw our instant pending needs about this long to announce its rollback.
const DEFAULT_WATCH_MS: u64 = 1_500;
/// Another engine that committed this recently is taken to be still at work.
const RECENT_MS: i64 = 15 * 60_000;
pub(super) const LOOK_BACK_COMMITS: usize = 30;

pub struct Transaction<'a> {
    context: &'a Context,
    /// What the change was planned on.
    snapshot: &'a Arc<Snapshot>,
    instant: Instant,
    footprint: Footprint,
    claim: HeldClaim,
}

pub fn check_writable(context: &Context, table: &Table) -> Result<()> {
    context.check_may_change()?;
    check_supported(context, table)
}

/// Refuses a table that a change could not keep whole.
pub fn check_supported(context: &Context, table: &Table) -> Result<()> {
    check_format(context, table).and_then(|()| metadata::check_maintainable(table))
}

/// As `check_supported`, for the work that old versions take too: compaction, and undoing what is pending.
pub fn check_in_place(context: &Context, table: &Table) -> Result<()> {
    check_any_version(context, table).and_then(|()| metadata::check_maintainable(table))
}

/// As `check_supported`, apart from the indexes.
pub fn check_format(context: &Context, table: &Table) -> Result<()> {
    let config = &table.config;
    if config.version.is_writable() || config.is_metadata_table() {
        return check_any_version(context, table);
    }
    let path = crate::text::shell_word(&table.storage.location()).into_owned();
    Err(err!(
        Unsupported,
        "{} has {}={}, which lakedeck only reads and compacts",
        config.name,
        key::VERSION,
        config.version.0
    )
    .hint(format!("once its writers have Hudi 0.14 or later, run: lakedeck upgrade {path} --to 6")))
}

pub fn check_any_version(context: &Context, table: &Table) -> Result<()> {
    context.shares_lock(table)?;
    let config = &table.config;
    if config.is_metadata_table() {
        return Err(err!(Unsupported, "{} is a metadata table, which only changes with its data table", config.name));
    }
    config.check_readable()?;
    if config.is_set(key::DROP_PARTITION_COLUMNS) {
        return Err(err!(
            Unsupported,
            "{} has {}=true, which lakedeck cannot write",
            config.name,
            key::DROP_PARTITION_COLUMNS
        ));
    }
    Ok(())
}

/// The table as it stands, once no other engine's work or concurrent commit is in the way. The caller holds the lock.
pub fn reload_checked(
    context: &Context,
    before: &Table,
    footprint: &Footprint,
    own: Option<&InstantTime>,
) -> Result<Arc<Table>> {
    let now = before.reload()?;
    check_no_foreign_work(context, &now, own.as_slice())?;
    check_conflicts(before, &now, footprint, own)?;
    Ok(now)
}

/// A time that follows everything on the table's timeline and on its metadata table's.
pub fn new_time(context: &Context, table: &Table) -> Result<InstantTime> {
    next_time(context, table, metadata::newest_time(table)?.as_ref())
}

/// Creates an instant's completed file. The caller holds the lock.
pub fn publish(context: &Context, table: &Table, instant: &Instant, content: Vec<u8>) -> Result<Instant> {
    let floor = metadata::newest_time(table)?.max(Some(instant.time.clone()));
    let completion =
        table.config.version.has_completion_times().then(|| next_time(context, table, floor.as_ref())).transpose()?;
    let completed = Instant { state: State::Completed, completion, ..instant.clone() };
    let path = table.instant_path(&completed, State::Completed);
    match table.storage.put(&path, content.clone(), Put::Create) {
        // A call can land and still report failure, and then the commit stands.
        Err(error) if !table.storage.read(&path).is_ok_and(|stored| stored == content) => Err(error),
        // The first layout renames an instant's one file, so any that is left counts as pending.
        _ if table.config.properties.get("hoodie.timeline.layout.version").is_none_or(|layout| layout == "0")
            && !table.config.version.has_milliseconds() =>
        {
            let pending = [State::Inflight, State::Requested].map(|state| table.instant_path(instant, state));
            table.storage.delete_durably(&pending).map(|()| completed)
        }
        _ => Ok(completed),
    }
}

impl<'a> Transaction<'a> {
    /// Requests a new instant and runs `work` in it. `plan` is the requested file's content.
    pub fn run(
        context: &'a Context,
        snapshot: &'a Arc<Snapshot>,
        (action, plan): (Action, Vec<u8>),
        footprint: Footprint,
        work: impl FnOnce(&Self) -> Result<(CommitMetadata, Arc<TableSchema>)>,
    ) -> Result<(Instant, CommitMetadata)> {
        check_writable(context, &snapshot.table)?;
        let lock = context.lock(&snapshot.table)?;
        let table = reload_checked(context, &snapshot.table, &footprint, None)?;
        let instant = Instant::requested(new_time(context, &table)?, action);
        let claim = HeldClaim::take(context, &table, &instant, false)?;
        let requested = table.storage.put(&table.instant_path(&instant, State::Requested), plan, Put::Create);
        drop(lock);
        Self { context, snapshot, instant, footprint, claim }
            .drive(false, |transaction| requested.and_then(|()| work(transaction)))
    }

    /// Runs `work` in a requested plan. On failure the plan stays requested, unless it comes with the claim that made it.
    pub fn run_plan(
        context: &'a Context,
        snapshot: &'a Arc<Snapshot>,
        (instant, held): (&Instant, Option<HeldClaim>),
        footprint: Footprint,
        work: impl FnOnce(&Self) -> Result<(CommitMetadata, Arc<TableSchema>)>,
    ) -> Result<(Instant, CommitMetadata)> {
        context.check_may_change()?;
        check_in_place(context, &snapshot.table)?;
        let lock = context.lock(&snapshot.table)?;
        let table = reload_checked(context, &snapshot.table, &footprint, Some(&instant.time))?;
        let keeps_plan = held.is_none();
        let is_claimed = keeps_plan && Claim::list(context, &table)?.iter().any(|claim| claim.covers(instant));
        if is_claimed
            || table.timeline.find(&instant.time, instant.action).is_none_or(|found| found.state != State::Requested)
        {
            return Err(err!(Conflict, "another process has taken up the {} {}", instant.action.name(), instant.time));
        }
        let claim = held.map_or_else(|| HeldClaim::take(context, &table, instant, true), Ok)?;
        drop(lock);
        Self { context, snapshot, instant: instant.clone(), footprint, claim }.drive(keeps_plan, work)
    }

    pub fn time(&self) -> &InstantTime {
        &self.instant.time
    }

    fn table(&self) -> &Table {
        &self.snapshot.table
    }

    /// Announces every file that the instant may write, and opens their partitions.
    pub fn start(&self, files: &[(String, MarkerKind)], intent: &CommitMetadata) -> Result<()> {
        let table = self.table();
        // Spark's conflict check and its rollback of version 6 logs read the groups from the inflight file.
        let content = if intent.is_service() { Vec::new() } else { intent.encode_for(table.config.version)? };
        table.storage.put(&table.instant_path(&self.instant, State::Inflight), content, Put::Create)?;
        markers::write(table, self.time(), files)?;
        let opened: BTreeSet<&str> = files.iter().map(|(path, _)| split(path).0).collect();
        let ensure = |_, partition: &&str| partitions::ensure(table, partition, self.time());
        run_tasks(self.context, &table.storage, &Vec::from_iter(opened), |_| 0, ensure).map(drop)
    }

    fn drive(
        self,
        keeps_plan: bool,
        work: impl FnOnce(&Self) -> Result<(CommitMetadata, Arc<TableSchema>)>,
    ) -> Result<(Instant, CommitMetadata)> {
        let outcome = work(&self).and_then(|(commit, schema)| self.commit(commit, schema));
        let context = self.context.uncancellable();
        let error = match outcome {
            Ok((completed, commit, before_publishing)) => {
                // What is left of a claim is swept up by the next writer.
                let _ = Claim::release(self.table(), &self.instant);
                self.confirm(&before_publishing).map_err(|error| match error.kind {
                    Kind::Overrun | Kind::AfterCommit => error,
                    _ => err!(AfterCommit, "committed {}, but could not confirm it: {error}", self.time()),
                })?;
                return Ok((completed, commit));
            }
            Err(error) => error,
        };
        let undone = context.lock(self.table()).and_then(|_lock| {
            let table = self.table().reload()?;
            let was_rolled_back = self.is_rolled_back(self.table(), &table)?;
            match table.timeline.find(self.time(), self.instant.action) {
                Some(found) if found.is_completed() => {
                    Err(err!(AfterCommit, "committed {}, but then: {error}", self.time()))
                }
                found => undo(&context, &table, &self.instant, keeps_plan)
                    .map(|()| was_rolled_back || (found.is_none() && error.kind == Kind::NotFound)),
            }
        });
        Err(match undone {
            Ok(true) => self.rolled_back(),
            Ok(false) => error,
            Err(late) if late.kind == Kind::AfterCommit => late,
            Err(_) => error.hint("the next change to the table removes what this one left"),
        })
    }

    fn rolled_back(&self) -> crate::error::Error {
        err!(Overrun, "another engine rolled back the instant {} while it ran", self.time())
            .hint("a writer that takes no lock rolls back whatever is pending; stop it, or give both writers one lock")
    }

    fn commit(
        &self,
        mut commit: CommitMetadata,
        schema: Arc<TableSchema>,
    ) -> Result<(Instant, CommitMetadata, Arc<Table>)> {
        let context = self.context;
        let index_updates = metadata::prepare(context, self.snapshot, self.time(), &commit, &schema)?;
        context.job.check()?;
        let lock = context.lock(self.table())?;
        let table = reload_checked(context, self.table(), &self.footprint, Some(self.time()))?;
        if table.timeline.find(self.time(), self.instant.action).is_none()
            || self.is_rolled_back(self.table(), &table)?
        {
            return Err(self.rolled_back());
        }
        let mut schema = schema;
        if table.timeline.completed_writes().ne(self.table().timeline.completed_writes()) {
            let latest = Snapshot::latest(&table)?.schema()?;
            if self.snapshot.column_ids()?.is_some() {
                // Our files have the columns that they were planned with, and only this commit says which.
                if latest != schema && !commit.is_service() {
                    return Err(err!(Conflict, "the table's columns changed meanwhile"));
                }
            } else if commit.is_service() {
                schema = latest;
            } else if latest != self.snapshot.schema()? && latest != schema {
                return Err(err!(Conflict, "the table's columns changed meanwhile"));
            }
        }
        if !commit.compacted {
            checkpoint::carry(&table, &mut commit)?;
        }
        self.snapshot.carry_column_ids(&table, self.time(), &mut commit)?;
        if !table.config.version.stores_fields() {
            commit.operation_type = "UNKNOWN".into();
        }
        commit.extra_metadata.insert(SCHEMA_KEY.into(), schema.avro_text());
        commit.extra_metadata.insert(WRITER_KEY.into(), env!("CARGO_PKG_VERSION").into());
        metadata::commit(context, &table, self.time(), index_updates)?;

        // An engine that takes no lock may have moved while the metadata table was written.
        let table = reload_checked(context, self.table(), &self.footprint, Some(self.time()))?;
        lock.check_held(context)?;
        if self.claim.heartbeat.has_lapsed(context) {
            return Err(err!(
                Conflict,
                "the heartbeat of {} lapsed, so another writer may be rolling it back",
                self.time()
            ));
        }
        context.job.check()?;
        let completed = publish(context, &table, &self.instant, commit.encode_for(table.config.version)?)?;
        Ok((completed, commit, table))
    }

    fn is_rolled_back(&self, before: &Table, now: &Table) -> Result<bool> {
        for instant in
            now.timeline.iter().filter(|instant| before.timeline.find(&instant.time, instant.action).is_none())
        {
            if now.undone_by(instant)?.contains(self.time()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Looks once more for what an engine without a lock did around the moment of publishing.
    fn confirm(&self, before: &Arc<Table>) -> Result<()> {
        let context = self.context;
        if context.shares_lock(before)? {
            return Ok(());
        }
        if self.instant.action != Action::Compaction && self.has_recent_foreign_commit(before)? {
            std::thread::sleep(Duration::from_millis(
                context.options.value(&before.config, WATCH_MS)?.unwrap_or(DEFAULT_WATCH_MS),
            ));
        }
        let now = before.reload()?;
        if !now.timeline.is_committed(self.time()) || self.is_rolled_back(before, &now)? {
            return Err(self.rolled_back());
        }
        let is_new = |other: &&Instant| {
            other.action.is_write() && other.time < *self.time() && before.timeline.write_at(&other.time).is_none()
        };
        match now.timeline.iter().find(is_new) {
            Some(other) => Err(err!(
                AfterCommit,
                "committed {}, but another engine began {} at the same moment without a lock",
                self.time(),
                other.time
            )
            .hint("check that engine's rows when it has finished, and give both writers one lock")),
            None => Ok(()),
        }
    }

    fn has_recent_foreign_commit(&self, table: &Table) -> Result<bool> {
        for instant in table.timeline.completed_writes().rev().take(LOOK_BACK_COMMITS) {
            let file = table.storage.stat(&table.instant_path(instant, State::Completed))?;
            if file.is_none_or(|file| self.context.world.now_ms() - file.modified_ms > RECENT_MS) {
                break;
            }
            // Searching the bytes is far quicker than decoding thirty commits.
            let content = table.storage.read(&table.instant_path(instant, State::Completed))?;
            if memchr::memmem::find(&content, WRITER_KEY.as_bytes()).is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
