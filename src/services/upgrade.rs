//! Takes a table to a later version.
//!
//! Replacing the properties is the one step that upgrades. Before it the table is whole in its old form, and after it
//! in its new. A record of the upgrade stays until the old files are gone and the indexes are built again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Applied, Plan, Preview, reload_unmoved};
use crate::error::{Result, Within, err, optional};
use crate::format::archive::{ArchivedInstant, Stored};
use crate::format::config::LAKEDECK_FOLDER;
use crate::format::config::{PROPERTIES_PATH, key};
use crate::format::merge_rule::MergeRule;
use crate::format::metadata::{DEFINITIONS_PATH, Definition, FILES, FOLDER};
use crate::format::payload::*;
use crate::format::{Action, Instant, State, TableConfig, Version};
use crate::listing::Listing;
use crate::storage::{Put, join};
use crate::table::{Snapshot, Table};
use crate::text::count;
use crate::write::{self, Context, metadata};

const RECORD_PATH: &str = ".hoodie/.aux/lakedeck.upgrade";
const BACKUPS: &str = ".hoodie/.backup";
/// Locks and signs of life mean nothing in a copy.
const NOT_BACKED_UP: [&str; 6] =
    [BACKUPS, LAKEDECK_FOLDER, ".hoodie/.locks", ".hoodie/lock", ".hoodie/.heartbeat", ".hoodie/.temp"];

#[derive(Default, Serialize, Deserialize)]
struct Record {
    from: u8,
    backup: String,
    old_archive: String,
    indexes: Vec<(String, Definition)>,
}

pub struct Upgrade {
    table: Arc<Table>,
    upgraded: TableConfig,
    /// Of an upgrade that stopped.
    begun: Option<Record>,
}

impl Upgrade {
    /// `None` if the table has that version, and no upgrade is left to finish.
    pub fn plan(context: &Context, table: &Arc<Table>, to: Version) -> Result<Option<Self>> {
        let config = &table.config;
        if !to.is_writable() || to.0 < config.version.0 {
            return Err(err!(
                Usage,
                "{} has version {}, and cannot be taken to {}",
                config.name,
                config.version.0,
                to.0
            )
            .hint("choose 6, 8 or 9; lakedeck does not downgrade"));
        }
        let stored = optional(table.storage.read(RECORD_PATH))?;
        let begun = stored
            .map(|content| serde_json::from_slice(&content).within(table.storage.locate(RECORD_PATH)))
            .transpose()?;
        if to == config.version {
            return Ok(begun.map(|begun| Self { table: table.clone(), upgraded: config.clone(), begun: Some(begun) }));
        }
        write::check_any_version(context, table).and_then(|()| metadata::check_rebuildable(table))?;
        write::check_no_foreign_work(context, table, &[])?;
        let snapshot = Snapshot::of_storage(table)?;
        let is_named =
            |path: &String| config.partition_fields.first().is_some_and(|field| path.starts_with(&format!("{field}=")));
        let described = table.assuming(key::HIVE_STYLE, snapshot.partitions()?.iter().any(is_named))?;
        let upgraded = write::describe_upgraded(context, &Snapshot::of_storage(&described)?, to)?;
        Ok(Some(Self { table: table.clone(), upgraded, begun }))
    }

    /// Old logs can hold deletes that later releases cannot read, and version 8 merges and names logs differently.
    pub fn needs_compaction(&self) -> Result<bool> {
        let (snapshot, config) = (Snapshot::of_storage(&self.table)?, &self.table.config);
        let is_moving = config.version != self.upgraded.version && !config.version.has_completion_times();
        let has_plan = self.table.timeline.pending().any(|instant| instant.action == Action::Compaction);
        Ok(is_moving && (has_plan || snapshot.slices()?.iter().any(|slice| !slice.logs.is_empty())))
    }

    /// Copies `.hoodie` and records the upgrade, unless a run that stopped has. It comes before the compaction.
    pub fn begin(&mut self, context: &Context) -> Result<()> {
        let (table, storage) = (&self.table, &self.table.storage);
        let _lock = context.lock(table)?;
        reload_unmoved(table)?;
        if table.config.version == self.upgraded.version
            || self.begun.as_ref().is_some_and(|begun| begun.from == table.config.version.0)
        {
            return Ok(());
        }
        if let Some(earlier) = self.begun.take() {
            finish(context, table, &earlier)?;
            return Err(err!(Conflict, "an earlier upgrade had to be finished first"));
        }
        let backup = format!("{BACKUPS}/v{}-{}", table.config.version.0, write::new_time(context, table)?);
        let mut files = storage.list_deep(".hoodie")?;
        files.retain(|file| !NOT_BACKED_UP.iter().any(|folder| join(".hoodie", &file.name).starts_with(folder)));
        context.job.start_stage("backing up", files.len() as u64);
        storage.map(&files, |file| {
            context.job.check()?;
            let content = storage.read(&join(".hoodie", &file.name))?;
            storage.put(&join(&backup, &file.name), content, Put::Replace).map(|()| context.job.advance(1))
        })?;
        let (definitions, mut names) = (table.index_definitions()?, table.config.metadata_partitions());
        names.extend((names.is_empty() && table.has_unlisted_metadata()?).then(|| FILES.to_string()));
        names.sort_by_key(|name| name != FILES);
        let indexes = names.into_iter().map(|name| (name.clone(), definitions.of(&name))).collect();
        let record =
            Record { from: table.config.version.0, backup, old_archive: table.config.archive_folder.clone(), indexes };
        storage.put(RECORD_PATH, serde_json::to_vec(&record)?, Put::Replace)?;
        self.begun = Some(record);
        // Built anew afterwards, as its own timeline and records differ between versions.
        metadata::drop_indexes(table, &[table.config.metadata_partitions(), vec![FILES.into()]].concat())
    }

    fn changes_layout(&self) -> bool {
        self.table.config.version.has_completion_times() != self.upgraded.version.has_completion_times()
    }

    /// Writes the timeline and the archive in the layout of version 8, beside the old ones.
    fn convert_timeline(&self, context: &Context) -> Result<()> {
        let (old, new) = (&self.table, Table::unborn(self.table.storage.clone(), self.upgraded.clone()));
        let (storage, version) = (&old.storage, self.upgraded.version);
        storage.delete_tree(&new.config.timeline_folder)?;
        storage.keep_folder(&new.config.archive_folder)?;
        // Files' times do not survive a copy. This way every time still names the state that it named before.
        let renamed = |instant: &Instant| {
            let is_clustering = instant.action == Action::ReplaceCommit && old.planned_groups(instant)?.is_some();
            let action = if is_clustering { Action::Clustering } else { instant.action };
            Ok::<_, crate::error::Error>(Instant {
                action,
                completion: instant.is_completed().then(|| instant.time.clone()),
                ..instant.clone()
            })
        };
        let commit = |instant: &Instant| {
            let mut commit = CommitMetadata::clone(&*old.commit(instant)?);
            if commit.operation_type.is_empty() {
                commit.operation_type = "UNKNOWN".into();
            }
            if instant.action.completes_as() == Action::ReplaceCommit {
                commit.replace(std::iter::empty());
            }
            commit.encode_for(version)
        };
        let instants = old.timeline.iter().as_slice();
        context.job.start_stage("converting the timeline", instants.len() as u64);
        storage.map(instants, |instant| {
            let converted = renamed(instant)?;
            for state in [State::Requested, State::Inflight, State::Completed]
                .into_iter()
                .filter(|state| *state <= instant.state)
            {
                let content = match (state, optional(storage.read(&old.instant_path(instant, state)))?) {
                    (State::Completed, _) if instant.action.is_write() => commit(instant)?.into(),
                    (State::Inflight, _) if instant.action.is_write() => Default::default(),
                    (_, Some(content)) => content,
                    (_, None) => continue,
                };
                storage.put(&new.instant_path(&converted, state), content, Put::Create)?;
            }
            context.job.advance(1);
            context.job.check()
        })?;
        let archived = |ArchivedInstant { instant, plan, metadata }: &ArchivedInstant| {
            let (plan, result) = match instant.action {
                Action::Clean => (recoded::<CleanerPlan>(plan)?, recoded::<CleanMetadata>(metadata)?),
                Action::Rollback => (None, recoded::<RollbackMetadata>(metadata)?),
                Action::Compaction => (recoded::<CompactionPlan>(plan)?, Some(commit(instant)?)),
                _ => (None, Some(commit(instant)?)),
            };
            let [plan, metadata] = [plan, result].map(|content| content.map(|content| Stored::Encoded(content.into())));
            Ok(ArchivedInstant { instant: renamed(instant)?, plan, metadata })
        };
        let is_kept = |archived: &&ArchivedInstant| {
            let Instant { time, action, .. } = &archived.instant;
            (action.is_write() || matches!(action, Action::Clean | Action::Rollback))
                && old.timeline.find(time, *action).is_none()
        };
        // A clean can share its commit's time, and a file must not part them.
        let all: Vec<&ArchivedInstant> = old.archive()?.iter().filter(is_kept).collect();
        let by_time: Vec<_> = all.chunk_by(|a, b| a.instant.time == b.instant.time).collect();
        by_time.chunks(1000).try_for_each(|some| {
            let converted = some.concat().into_iter().map(archived).collect::<Result<Vec<_>>>()?;
            write::append_history(&Table::unborn(storage.clone(), self.upgraded.clone()), &converted)
        })
    }
}

fn recoded<P: Payload>(stored: &Option<Stored>) -> Result<Option<Vec<u8>>> {
    stored.as_ref().map(|stored| P::from_json(stored.json()?)?.encode()).transpose()
}

/// What follows the change of version. Each step can be taken again.
fn finish(context: &Context, table: &Arc<Table>, record: &Record) -> Result<()> {
    let (context, storage) = (context.uncancellable(), &table.storage);
    if table.config.version.has_completion_times() && !Version(record.from).has_completion_times() {
        for folder in [".hoodie", ".hoodie/.aux"] {
            let old =
                storage.list_names(folder)?.into_iter().filter(|entry| Instant::parse_file_name(&entry.name).is_some());
            storage.delete_durably(&old.map(|entry| join(folder, &entry.name)).collect::<Vec<_>>())?;
        }
        // Some writers name no folder, and archive into `.hoodie` itself.
        let is_archive = |name: &String| name.starts_with(crate::format::archive::LEGACY_PREFIX);
        let names = storage.list_names(&record.old_archive)?.into_iter().map(|entry| entry.name).filter(is_archive);
        storage.delete_durably(&names.map(|name| join(&record.old_archive, &name)).collect::<Vec<_>>())?;
        storage.remove_folder(&record.old_archive)?;
    }
    if !record.indexes.is_empty() && table.config.metadata_partitions().is_empty() {
        storage.delete(DEFINITIONS_PATH)?;
        metadata::create_indexes(&context, table, &record.indexes)?;
    }
    storage.delete_durably(&[RECORD_PATH])
}

impl Plan for Upgrade {
    fn preview(&self) -> Result<Preview> {
        let (old, new) = (&self.table.config, &self.upgraded);
        let mut changed: Vec<&String> = old.properties.0.keys().chain(new.properties.0.keys()).collect();
        let stored = crate::table::read_config(&self.table.storage)?.properties;
        changed.sort();
        changed.dedup();
        changed.retain(|name| stored.get(name) != new.properties.get(name));
        let details = Listing::of(&changed)
            .text("property", |name| name)
            .maybe_text("before", |name| stored.get(name))
            .maybe_text("after", |name| new.properties.get(name));
        if old.version == new.version {
            let title = format!("Finish the upgrade of {} to version {}", old.name, new.version.0);
            return Ok(Preview { title, facts: Vec::new(), details: details.finish() });
        }
        let release = [(6, "0.14"), (8, "1.0"), (9, "1.1")].into_iter().find(|(version, _)| *version == new.version.0);
        let has_indexes = !old.metadata_partitions().is_empty() || self.table.has_unlisted_metadata()?;
        let facts = [
            release.map(|(_, release)| {
                format!("from then on, every writer and reader needs Hudi {release} or later; stop them first")
            }),
            Some(format!("copies .hoodie to {BACKUPS}")),
            self.needs_compaction()?.then(|| "compacts every file group that has logs".into()),
            self.changes_layout()
                .then(|| format!("converts {} and the archive", count(self.table.timeline.iter().len(), "instant"))),
            has_indexes.then(|| format!("builds {FOLDER} again")),
            Some(format!("rows will be merged by {}", MergeRule::of(new)?.describe())),
        ];
        let title = format!("Upgrade {} from version {} to {}", old.name, old.version.0, new.version.0);
        Ok(Preview { title, facts: facts.into_iter().flatten().collect(), details: details.finish() })
    }

    /// Follows `begin` and the compaction.
    fn apply(&self, context: &Context) -> Result<Applied> {
        let (table, record) =
            (&self.table, self.begun.as_ref().ok_or_else(|| err!(Internal, "the upgrade has not begun"))?);
        let _lock = context.lock(table)?;
        reload_unmoved(table)?;
        if table.config.version != self.upgraded.version {
            if self.needs_compaction()? {
                return Err(err!(Blocked, "some logs are left to compact")
                    .hint("stop the table's writers, run or remove its pending clusterings, and try again"));
            }
            metadata::drop_indexes(table, &[table.config.metadata_partitions(), vec![FILES.into()]].concat())?;
            if self.changes_layout() {
                self.convert_timeline(context)?;
            }
            // A writer that takes no lock may have committed meanwhile.
            if table.reload()?.timeline != table.timeline {
                return Err(
                    err!(Conflict, "the table changed during the upgrade").hint("stop its writers, and try again")
                );
            }
            context.job.check()?;
            let mut properties = self.upgraded.properties.clone();
            [key::METADATA_PARTITIONS, key::METADATA_INFLIGHT].iter().for_each(|list| _ = properties.0.remove(*list));
            write::update_properties(table, |stored| *stored = properties).within(PROPERTIES_PATH)?;
        }
        let summary = format!("upgraded {} to version {}", table.config.name, self.upgraded.version.0);
        table.reload().and_then(|now| finish(context, &now, record)).map_err(|error| {
            err!(AfterCommit, "{summary}, but could not finish: {error}").hint("run the same command again")
        })?;
        Ok(Applied {
            instant: None,
            summary: format!("{summary}; the old .hoodie is in {}", table.storage.locate(&record.backup)),
        })
    }
}
