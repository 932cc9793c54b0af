//! A table as it stands on storage: its properties, its timeline, and the snapshots they define.

mod base_file;
mod column_ids;
mod discover;
mod history;
#[cfg_attr(not(feature = "lance"), path = "lance_absent.rs")]
mod lance_file;
mod listing;
mod logs;
mod metadata;
mod parquet_file;
mod pinned;
mod schema;
mod slices;
mod snapshot;
mod timeline;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::AsArray;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde_json::Value as Json;

pub use base_file::{BaseFile, Batches};
pub use discover::{FoundTable, discover};
pub use lance_file::LanceWriter;
pub use listing::{DataFile, list_files, list_partitions};
pub use logs::{LogBlock, SliceLogs};
pub use metadata::{MetadataTable, Records};
pub use parquet_file::{BATCH_ROWS, Fetched, ParquetFile};
pub use pinned::Pinned;
pub use slices::{FileGroup, FileSlice};
pub use snapshot::{Cutoff, Snapshot};
pub use timeline::Timeline;

use crate::error::{Kind, Result, Within, err, optional};
use crate::format::archive::{self, ArchivedInstant, Manifest};
use crate::format::config::{LAKEDECK_FOLDER, PROPERTIES_BACKUP_PATH, PROPERTIES_PATH, key};
use crate::format::payload::{CommitMetadata, CompactionPlan, Payload, ReplaceRequest, RestorePlan, RollbackPlan};
use crate::format::properties::Properties;
use crate::format::schema::text_field;
use crate::format::{Action, GroupId, Instant, InstantTime, State, TableConfig, avro};
use crate::storage::{Storage, join};

/// Immutable: `reload` gives the table as it stands later.
#[derive(Debug)]
pub struct Table {
    pub storage: Storage,
    pub config: TableConfig,
    pub timeline: Timeline,
    /// Settings that the user supplied because the table does not store them.
    assumed: Properties,
    archive: OnceLock<Result<Vec<ArchivedInstant>>>,
    completions: OnceLock<Result<HashMap<InstantTime, InstantTime>>>,
    /// Shared with reloads, as a completed commit never changes.
    commits: Commits,
}

type Commits = Arc<Mutex<HashMap<Instant, Arc<CommitMetadata>>>>;

const CACHED_COMMITS_MAX: usize = 256;

impl Table {
    pub fn open(storage: Storage) -> Result<Arc<Self>> {
        Self::open_assuming(storage, Properties::default())
    }

    pub fn open_assuming(storage: Storage, assumed: Properties) -> Result<Arc<Self>> {
        Self::load(storage, assumed, Arc::default())
    }

    /// A table that has not been created yet, for planning its first write.
    pub fn unborn(storage: Storage, config: TableConfig) -> Arc<Self> {
        Self::of(storage, config, Timeline::default(), Properties::default(), Arc::default())
    }

    fn of(
        storage: Storage,
        config: TableConfig,
        timeline: Timeline,
        assumed: Properties,
        commits: Commits,
    ) -> Arc<Self> {
        Arc::new(Self {
            storage: storage.drafting_in(LAKEDECK_FOLDER),
            config,
            timeline,
            assumed,
            archive: OnceLock::new(),
            completions: OnceLock::new(),
            commits,
        })
    }

    pub fn reload(&self) -> Result<Arc<Self>> {
        Self::load(self.storage.clone(), self.assumed.clone(), self.commits.clone())
    }

    /// The table with one more setting that it does not store.
    pub fn assuming(&self, key: &str, value: impl ToString) -> Result<Arc<Self>> {
        let mut assumed = self.assumed.clone();
        assumed.set(key, value);
        Self::load(self.storage.clone(), assumed, self.commits.clone())
    }

    fn load(storage: Storage, assumed: Properties, commits: Commits) -> Result<Arc<Self>> {
        let config = config_assuming(&storage, &assumed)?;
        let list = || {
            storage
                .list_names(&config.timeline_folder)
                .map(|entries| Timeline::from_names(entries.iter().map(|entry| entry.name.as_str())))
        };
        let mut timeline = list()?;
        // A listing that overlaps archival can catch an instant's pending file and miss its completed one.
        if timeline.pending().any(|instant| timeline.is_before_start(&instant.time)) {
            timeline = list()?;
        }
        Ok(Self::of(storage, config, timeline, assumed, commits))
    }

    pub fn instant_path(&self, instant: &Instant, state: State) -> String {
        join(&self.config.timeline_folder, &instant.file_name(state))
    }

    /// What an active or archived instant holds in one state; null if nothing.
    pub fn instant_json(&self, instant: &Instant, state: State) -> Result<Json> {
        let path = self.instant_path(instant, state);
        if let Some(content) = optional(self.storage.read(&path))? {
            return avro::decode_payload(&content).map_err(|mut error| {
                error.kind = Kind::Corrupt;
                error.within(self.storage.locate(&path)).hint("restore the file from a copy")
            });
        }
        let is_this = |archived: &&ArchivedInstant| {
            archived.instant.time == instant.time && archived.instant.action_name() == instant.action_name()
        };
        let archive = if instant.is_completed() { self.archive()? } else { &[] };
        let first = archive.partition_point(|archived| archived.instant.time < instant.time);
        let stored = match (archive[first..].iter().take(3).find(is_this), state) {
            (Some(archived), State::Completed) => &archived.metadata,
            (Some(archived), State::Requested) => &archived.plan,
            (None, State::Completed) => {
                return Err(err!(Conflict, "{} vanished while it was being read", self.storage.locate(&path)));
            }
            _ => &None,
        };
        stored
            .as_ref()
            .map_or(Ok(Json::Null), |stored| stored.json().within(format!("archived instant {}", instant.time)))
    }

    pub fn payload<P: Payload>(&self, instant: &Instant, state: State) -> Result<P> {
        P::from_json(self.instant_json(instant, state)?).within(self.storage.locate(&self.instant_path(instant, state)))
    }

    /// What a completed write recorded.
    pub fn commit(&self, instant: &Instant) -> Result<Arc<CommitMetadata>> {
        if let Some(known) = self.commits.lock().get(instant) {
            return Ok(known.clone());
        }
        let commit: Arc<CommitMetadata> = Arc::new(self.payload(instant, State::Completed)?);
        let mut commits = self.commits.lock();
        if commits.len() >= CACHED_COMMITS_MAX {
            commits.clear();
        }
        commits.insert(instant.clone(), commit.clone());
        Ok(commit)
    }

    /// The file groups that a compaction's or clustering's plan reserves; `None` for any other instant.
    pub fn planned_groups(&self, instant: &Instant) -> Result<Option<Vec<GroupId>>> {
        Ok(match instant.action {
            Action::Compaction | Action::LogCompaction => {
                let plan: CompactionPlan = self.payload(instant, State::Requested)?;
                Some(plan.operations.iter().map(|operation| operation.group()).collect())
            }
            Action::Clustering | Action::ReplaceCommit => {
                let request: ReplaceRequest = self.payload(instant, State::Requested)?;
                request.clustering_plan.map(|plan| plan.groups().collect())
            }
            _ => None,
        })
    }

    /// The commits that a rollback or restore removes; none for any other instant.
    pub fn undone_by(&self, instant: &Instant) -> Result<Vec<InstantTime>> {
        let targets = match instant.action {
            Action::Rollback => vec![self.payload::<RollbackPlan>(instant, State::Requested)?.instant_to_rollback],
            Action::Restore => self.payload::<RestorePlan>(instant, State::Requested)?.instants_to_rollback,
            _ => Vec::new(),
        };
        Ok(targets.into_iter().map(|target| target.commit_time).filter(|time| !time.as_str().is_empty()).collect())
    }

    /// The archived instants, oldest first. Loaded on first use.
    pub fn archive(&self) -> Result<&[ArchivedInstant]> {
        self.archive.get_or_init(|| self.load_archive()).as_deref().map_err(Clone::clone)
    }

    /// The archive's current manifest and its number, from version 8.
    pub fn archive_manifest(&self) -> Result<(u64, Manifest)> {
        let folder = &self.config.archive_folder;
        let Some(number) = optional(self.storage.read(&join(folder, archive::VERSION_FILE)))? else {
            return Ok((0, Manifest::default()));
        };
        let number: u64 =
            serde_json::from_slice(&number).within(self.storage.locate(&join(folder, archive::VERSION_FILE)))?;
        let path = join(folder, &format!("manifest_{number}"));
        Ok((number, serde_json::from_slice(&self.storage.read(&path)?).within(self.storage.locate(&path))?))
    }

    /// Each archived instant's completion time, without the cost of their payloads. From version 8.
    pub fn archived_completions(&self) -> Result<&HashMap<InstantTime, InstantTime>> {
        let load = || {
            let columns =
                Arc::new(arrow::datatypes::Schema::new(["instantTime", "completionTime"].map(text_field).to_vec()));
            let mut completions = HashMap::new();
            for entry in self.archive_manifest()?.1.files {
                let file = BaseFile::open(
                    &self.storage,
                    &join(&self.config.archive_folder, &entry.file_name),
                    entry.file_len,
                )?;
                let rows = file.read_at(&(0..file.rows()).collect::<Vec<_>>(), &columns)?;
                let [times, ends] = [0, 1]
                    .map(|column| rows.column(column).as_string_view().iter().map(|text| InstantTime::parse(text?)));
                completions.extend(times.zip(ends).filter_map(|(time, end)| time.zip(end)));
            }
            Ok(completions)
        };
        self.completions.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    fn load_archive(&self) -> Result<Vec<ArchivedInstant>> {
        let (folder, is_lsm) = (&self.config.archive_folder, self.config.version.has_completion_times());
        let names: Vec<String> = if is_lsm {
            self.archive_manifest()?.1.files.into_iter().map(|file| file.file_name).collect()
        } else {
            let entries = self.storage.list_names(folder)?;
            entries
                .into_iter()
                .map(|entry| entry.name)
                .filter(|name| name.starts_with(archive::LEGACY_PREFIX))
                .collect()
        };
        let mut instants = Vec::new();
        // Not in parallel: a worker that waits inside this one-time initialisation could be asked to run it again.
        for name in names {
            let path = join(folder, &name);
            let content = self.storage.read(&path)?;
            let decoded =
                if is_lsm { archive::decode_history_file(content) } else { archive::decode_legacy_file(&content) };
            instants.extend(decoded.within(self.storage.locate(&path))?);
        }
        let identity =
            |archived: &ArchivedInstant| (archived.instant.time.clone(), archived.instant.action.completes_as());
        instants.sort_by_cached_key(identity);
        instants.dedup_by_key(|archived| identity(archived));
        Ok(instants)
    }

    /// Archived instants that are no longer active, then the active ones.
    pub fn all_instants(&self) -> Result<Vec<&Instant>> {
        let archived = self.archive()?.iter().map(|archived| &archived.instant);
        let mut instants: Vec<&Instant> =
            archived.filter(|instant| self.timeline.find(&instant.time, instant.action).is_none()).collect();
        instants.extend(self.timeline.iter());
        instants.sort_by_key(|instant| &instant.time);
        Ok(instants)
    }

    /// The metadata of several commits, read side by side.
    pub fn commits(&self, instants: &[&Instant]) -> Result<Vec<Arc<CommitMetadata>>> {
        self.storage.overlapping(|| instants.par_iter().map(|instant| self.commit(instant)).collect())
    }
}

fn config_assuming(storage: &Storage, assumed: &Properties) -> Result<TableConfig> {
    let mut properties = read_config(storage)?.properties;
    for (key, value) in &assumed.0 {
        // Tables before version 9 store the ordering field under another name.
        if properties.get(key).is_none() && (key != key::ORDERING || properties.get(key::PRECOMBINE).is_none()) {
            properties.set(key, value);
        }
    }
    TableConfig::new(properties)
}

/// The stored properties. While Hudi rewrites them, only the backup is whole.
pub fn read_config(storage: &Storage) -> Result<TableConfig> {
    let read = |path| TableConfig::parse(&storage.read(path)?).within(storage.location());
    let outcome = read(PROPERTIES_PATH).or_else(|error| match error.kind {
        Kind::NotFound | Kind::Corrupt => read(PROPERTIES_BACKUP_PATH).or_else(|_| read(PROPERTIES_PATH)),
        _ => Err(error),
    });
    let is_file = || storage.is_local() && storage.stat("").is_ok_and(|found| found.is_some_and(|entry| !entry.is_dir));
    outcome.map_err(|error| match error.kind {
        kind if kind == Kind::NotFound || is_file() => {
            err!(NotFound, "{} is not a Hudi table: it has no {PROPERTIES_PATH}", storage.location())
                .hint("give the folder that holds .hoodie")
        }
        Kind::Corrupt => error.hint("restore the file from a copy"),
        _ => error,
    })
}
