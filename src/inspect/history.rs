//! Every stored version of one key: which commit wrote it, which won, and why the others lost.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StructArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use crate::error::Result;
use crate::format::InstantTime;
use crate::format::log::Header;
use crate::format::names::FileKind;
use crate::format::schema::{COMMIT_SEQNO, COMMIT_TIME, conform_batch, text_field};
use crate::job::Job;
use crate::listing::Listing;
use crate::scan::{Changes, Merger, Part, Tracer, union};
use crate::storage::split;
use crate::table::{DataFile, FileGroup, FileSlice, LogBlock, SliceLogs, Snapshot, Table};

/// Of several copies of one version, the greatest fate is the version's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Uncommitted,
    RolledBack,
    /// It never counted, because of what this commit had written.
    Late(Option<InstantTime>),
    Ended(InstantTime, End),
    Won,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Superseded,
    Deleted,
    Replaced,
}

#[derive(Clone)]
struct Version {
    instant: InstantTime,
    partition: String,
    file: String,
    /// `None` for a delete.
    row: Option<RecordBatch>,
    /// Equal for the copies that rewrites, compaction and clustering make.
    identity: String,
    fate: Fate,
}

struct Search<'a> {
    snapshot: &'a Snapshot,
    tracer: Tracer<'a>,
    rolled_back: HashSet<InstantTime>,
    job: &'a Job,
}

/// Oldest first. `key` is spelled as in `_hoodie_record_key`; for a key of one field, its value alone will do.
pub fn row_history(table: &Arc<Table>, key: &str, job: &Job) -> Result<RecordBatch> {
    table.config.check_readable()?;
    let (snapshot, config) = (Snapshot::of_storage(table)?, &table.config);
    let (columns, merger) = (snapshot.schema()?.arrow.clone(), Merger::new(config, snapshot.schema()?)?);
    let mut keys = vec![merger.comparable_key(key).to_string()];
    if let [field] = config.key_fields.as_slice() {
        let prefix = format!("{field}:");
        keys.push(key.strip_prefix(&prefix).map_or_else(|| format!("{prefix}{key}"), String::from));
    }
    let stamps = [COMMIT_TIME, COMMIT_SEQNO].map(|name| Arc::new(text_field(name)));
    let schema = Changes::schema_for(&merger, &union([&stamps[..], columns.fields()]), true);
    let search = Search {
        snapshot: &snapshot,
        tracer: Tracer { merger: &merger, keys: &keys, schema: &schema, keys_are_stored: config.has_meta_fields },
        rolled_back: table.timeline.iter().flat_map(|undo| table.undone_by(undo).unwrap_or_default()).collect(),
        job,
    };
    let groups = snapshot.all_groups()?;
    job.start_stage("searching", groups.len() as u64);
    let memory = |group: &FileGroup| group.slices.iter().map(FileSlice::reading_bytes).max().unwrap_or(0);
    let found = table.storage.par_map(&groups, memory, |group| search.in_group(group))?;
    let versions = without_copies(found.concat());
    if versions.is_empty() {
        job.notice(format!("no file holds the key `{key}`; spell it as _hoodie_record_key does"));
    }
    listing(&versions, &columns, &merger)
}

impl Search<'_> {
    fn in_group(&self, group: &FileGroup) -> Result<Vec<Version>> {
        let (mut versions, mut live) = (Vec::new(), Vec::new());
        // A slice that a pending compaction opened only adds logs to the one before.
        for run in group.slices.chunk_by(|_, next| next.awaits_compaction) {
            self.job.check()?;
            let logs = run.iter().flat_map(|slice| slice.logs.iter().cloned()).collect();
            self.in_slice(&FileSlice { logs, ..run[0].clone() }, &mut versions, &mut live)?;
        }
        if let Some(time) = &group.replaced_by {
            let standing = versions.iter_mut().filter(|version| version.fate == Fate::Won);
            standing.for_each(|version| version.fate = Fate::Ended(time.clone(), End::Replaced));
        }
        for file in group.other_files.iter().filter(|file| !self.snapshot.sees(&file.parsed.instant)) {
            // Its writer may have died half way, or be deleting it.
            versions.extend(self.in_unseen_file(file).unwrap_or_default());
        }
        self.job.advance(1);
        Ok(versions)
    }

    /// `live` has the indexes of the rows that a reader of the group gets.
    fn in_slice(&self, slice: &FileSlice, versions: &mut Vec<Version>, live: &mut Vec<usize>) -> Result<()> {
        let base = slice.base.as_ref().map(|base| self.snapshot.open_base(base)).transpose()?;
        let (mut numbered, mut positions) = (Vec::new(), Vec::new());
        if let Some((file, name)) = base.as_ref().zip(slice.base.as_ref()) {
            let rows;
            (positions, rows) = self.tracer.in_base(file)?;
            for row in 0..rows.num_rows() {
                let version = self.version(&name.path, &slice.instant, Some(rows.slice(row, 1)));
                let is_copy = |index: &usize| !numbered.contains(index) && version.is_copy_of(&versions[*index]);
                numbered.push(live.iter().copied().find(is_copy).unwrap_or_else(|| push(versions, version)));
            }
            if numbered.is_empty() && !live.is_empty() {
                // A rewrite stores no delete: the row is just not there.
                let delete = push(versions, self.version(&name.path, &slice.instant, None));
                advance(versions, live, Vec::new(), delete);
            } else if let Some(newest) = numbered.iter().copied().max() {
                advance(versions, live, numbered.clone(), newest);
            }
        }
        let logs = SliceLogs::read(self.snapshot, &slice.logs)?;
        let holding = |log| self.tracer.in_block(log).map(|part| part.map(|part| (log, part))).transpose();
        let blocks = logs.applying().filter_map(holding).collect::<Result<Vec<_>>>()?;
        let first = numbered.len();
        for (log, part) in &blocks {
            numbered.extend(
                self.records(&slice.group.partition, log, part).into_iter().map(|version| push(versions, version)),
            );
        }
        let states = self.tracer.live_after_each(base.as_ref().zip(Some(&slice.instant)), &positions, &blocks)?;
        for (state, record) in states.into_iter().zip(&numbered[first..]) {
            advance(versions, live, state.into_iter().map(|number| numbered[number]).collect(), *record);
        }
        for log in logs.blocks.iter().filter(|log| !log.applies) {
            let time = log.block.instant().unwrap_or_default();
            let cancels = |other: &LogBlock| other.block.header(Header::TargetInstantTime) == Some(time.as_str());
            let replaces = |other: &&LogBlock| {
                other.block.header(Header::CompactedBlockTimes).is_some_and(|times| times.contains(time.as_str()))
            };
            let fate = match logs.applying().find(replaces).and_then(|other| other.block.instant()) {
                Some(compaction) => Fate::Ended(compaction, End::Superseded),
                None if logs.blocks.iter().any(cancels) => Fate::RolledBack,
                None => self.unseen_fate(&time),
            };
            let records = self.tracer.in_block(log)?.map(|part| self.records(&slice.group.partition, log, &part));
            versions.extend(records.into_iter().flatten().map(|version| Version { fate: fate.clone(), ..version }));
        }
        Ok(())
    }

    fn in_unseen_file(&self, file: &DataFile) -> Result<Vec<Version>> {
        let (time, mut versions) = (&file.parsed.instant, Vec::new());
        if file.parsed.kind == FileKind::Base {
            let base = self.snapshot.open_base(file)?;
            let rows = self.tracer.in_base(&base)?.1;
            versions.extend((0..rows.num_rows()).map(|row| self.version(&file.path, time, Some(rows.slice(row, 1)))));
            versions.retain(|version| version.instant == *time);
        } else if file.parsed.kind == FileKind::Log {
            for log in SliceLogs::read(self.snapshot, std::slice::from_ref(file))?.blocks {
                let part = self.tracer.in_block(&log)?;
                versions.extend(part.iter().flat_map(|part| self.records(split(&file.path).0, &log, part)));
            }
        }
        versions.iter_mut().for_each(|version| version.fate = self.unseen_fate(&version.instant));
        Ok(versions)
    }

    fn unseen_fate(&self, time: &InstantTime) -> Fate {
        if self.rolled_back.contains(time) { Fate::RolledBack } else { Fate::Uncommitted }
    }

    fn records(&self, partition: &str, log: &LogBlock, part: &Part) -> Vec<Version> {
        let (path, time) = (crate::storage::join(partition, split(&log.file).1), log.block.instant());
        let record = |row: usize| (!part.changes[row].deletes).then(|| part.records.slice(row, 1));
        (0..part.changes.len()).map(|row| self.version(&path, &time.clone().unwrap_or_default(), record(row))).collect()
    }

    /// `time` is the file's or the block's; a row that says when it was written knows better.
    fn version(&self, path: &str, time: &InstantTime, row: Option<RecordBatch>) -> Version {
        let stamp = |column: usize| {
            let texts = row.as_ref()?.column(column).as_string_view();
            Some(texts.iter().next()??.to_string()).filter(|text| !text.is_empty())
        };
        let (partition, file) = split(path);
        Version {
            instant: stamp(0).and_then(|text| InstantTime::parse(&text)).unwrap_or_else(|| time.clone()),
            identity: stamp(1).unwrap_or_default(),
            partition: partition.into(),
            file: file.into(),
            fate: Fate::Late(None),
            row,
        }
    }
}

impl Version {
    fn is_copy_of(&self, other: &Self) -> bool {
        self.identity == other.identity
            && if self.identity.is_empty() { self.row == other.row } else { self.instant == other.instant }
    }
}

fn push(versions: &mut Vec<Version>, version: Version) -> usize {
    versions.push(version);
    versions.len() - 1
}

/// Records what became of every version when `cause` made `after` the live rows.
fn advance(versions: &mut [Version], live: &mut Vec<usize>, after: Vec<usize>, cause: usize) {
    let (time, deletes) = (versions[cause].instant.clone(), versions[cause].row.is_none());
    let mut ended: Vec<usize> = live.iter().copied().filter(|index| !after.contains(index)).collect();
    let standing_delete = versions.iter().position(|version| version.row.is_none() && version.fate == Fate::Won);
    let counts = after.contains(&cause) || (deletes && (!ended.is_empty() || after.is_empty()));
    if counts || (live.is_empty() && !after.is_empty()) {
        ended.extend(standing_delete);
    }
    for index in ended {
        let end = if deletes && versions[index].row.is_some() { End::Deleted } else { End::Superseded };
        versions[index].fate = Fate::Ended(time.clone(), end);
    }
    let stronger = after.first().copied().or(standing_delete).map(|index| versions[index].instant.clone());
    versions[cause].fate = if counts { Fate::Won } else { Fate::Late(stronger) };
    after.iter().for_each(|index| versions[*index].fate = Fate::Won);
    *live = after;
}

/// Clustering copies a version to another group, and log compaction to another block.
fn without_copies(mut found: Vec<Version>) -> Vec<Version> {
    found.sort_by(|a, b| (&a.instant, a.row.is_some()).cmp(&(&b.instant, b.row.is_some())));
    let (mut versions, mut first_with) = (Vec::<Version>::new(), BTreeMap::<_, usize>::new());
    for version in found {
        let name = (version.instant.clone(), version.partition.clone(), version.identity.clone());
        match first_with.get(&name).map(|index| &mut versions[*index]) {
            Some(first) if first.fate != Fate::Won || version.fate != Fate::Won => {
                first.fate = first.fate.clone().max(version.fate)
            }
            _ if version.identity.is_empty() => versions.push(version),
            _ => drop(first_with.insert(name, push(&mut versions, version))),
        }
    }
    // The key may have returned in another group, or moved to another partition.
    for index in 0..versions.len() {
        let (own, mut later) = (&versions[index], versions[index + 1..].iter());
        let follows = |other: &&Version| {
            matches!(other.fate, Fate::Won | Fate::Ended(..))
                && (other.partition == own.partition || other.instant == own.instant)
                && other.row.is_some()
        };
        if let Some(next) = later.find(follows).filter(|_| own.row.is_none() && own.fate == Fate::Won) {
            versions[index].fate = Fate::Ended(next.instant.clone(), End::Superseded);
        }
    }
    versions
}

fn verdict(version: &Version, ordering: &str) -> (&'static str, String) {
    match &version.fate {
        Fate::Won if version.row.is_some() => ("won", "readers get this row".into()),
        Fate::Won => ("won", "the key is deleted".into()),
        Fate::Ended(time, End::Superseded) => ("superseded", format!("{time} wrote the key again")),
        Fate::Ended(time, End::Deleted) => ("deleted", format!("{time} deleted the key")),
        Fate::Ended(time, End::Replaced) => ("replaced", format!("{time} overwrote or dropped its file group")),
        Fate::Late(Some(time)) => ("older ordering value", format!("what {time} wrote has a greater {ordering}")),
        Fate::Late(None) => ("older ordering value", format!("another record has a greater {ordering}")),
        Fate::RolledBack => ("rolled back", "its commit was rolled back".into()),
        Fate::Uncommitted => ("uncommitted", "its commit has not completed".into()),
    }
}

fn listing(versions: &[Version], columns: &SchemaRef, merger: &Merger) -> Result<RecordBatch> {
    let blank = RecordBatch::try_from_iter_with_nullable(
        columns.fields().iter().map(|field| (field.name(), new_null_array(field.data_type(), 1), true)),
    )?;
    let row = |version: &Version| conform_batch(version.row.as_ref().unwrap_or(&blank), blank.schema_ref());
    let rows = concat_batches(blank.schema_ref(), &versions.iter().map(row).collect::<Result<Vec<_>>>()?)?;
    let present = NullBuffer::from_iter(versions.iter().map(|version| version.row.is_some()));
    let rows = StructArray::try_new(rows.schema().fields().clone(), rows.columns().to_vec(), Some(present))?;
    let ordering = merger.ordering_fields().collect::<Vec<_>>().join(", ");
    Ok(Listing::of(versions)
        .text("instant", |version| &version.instant)
        .text("change", |version| if version.row.is_some() { "write" } else { "delete" })
        .text("verdict", |version| verdict(version, &ordering).0)
        .text("why", |version| verdict(version, &ordering).1)
        .text("partition", |version| &version.partition)
        .text("file", |version| &version.file)
        .column("row", Arc::new(rows))
        .finish())
}
