//! The records that a change adds to each index, worked out from the files it wrote, so that every kind of
//! change gets them alike.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray, StructArray};
use arrow::datatypes::DataType;

use super::stats::Measurer;
use crate::error::{Result, err};
use crate::format::keys::Spelling;
use crate::format::log::OrderingValue;
use crate::format::metadata::*;
use crate::format::names::{FileKind, FileName};
use crate::format::payload::{CleanMetadata, CommitMetadata};
use crate::format::schema::{TableSchema, nested_column};
use crate::format::{GroupId, InstantTime, bloom};
use crate::scan::{Side, diff_slices, roots};
use crate::storage::split;
use crate::table::{DataFile, FileSlice, MetadataTable, Snapshot, Table};
use crate::write::{Context, run_tasks};

/// Encoded records by key. `None` removes the key.
pub type Entries = BTreeMap<String, Option<Vec<u8>>>;

/// By index, and by data partition for a partitioned record index.
#[derive(Default)]
pub struct Updates(pub(super) BTreeMap<(String, Option<String>), Entries>);

impl Updates {
    /// A key that leaves one file group and enters another stays, whichever is seen first.
    fn add(
        &mut self,
        index: &str,
        partition: Option<&str>,
        entries: impl IntoIterator<Item = (String, Option<Vec<u8>>)>,
    ) {
        let known = self.0.entry((index.into(), partition.map(String::from))).or_default();
        for (key, value) in entries {
            let slot = known.entry(key).or_default();
            *slot = value.or(slot.take());
        }
    }

    /// One index's entries: a single set, or one for each data partition.
    pub fn take(&mut self, index: &str, definition: &Definition) -> Vec<(Option<String>, Entries)> {
        let mut scopes: Vec<_> = self
            .0
            .extract_if(.., |(name, _), _| name == index)
            .map(|((_, partition), entries)| (partition, entries))
            .collect();
        scopes.extend((scopes.is_empty() && !definition.is_partitioned()).then(Default::default));
        scopes
    }

    fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|((index, partition), entries)| self.add(&index, partition.as_deref(), entries));
    }
}

/// Makes the records of the listed indexes.
pub(super) struct Indexer<'a> {
    pub indexes: &'a [String],
    pub definitions: &'a Definitions,
    pub dialect: Dialect,
    pub updates: Updates,
}

impl<'a> Indexer<'a> {
    pub fn new(table: &Table, indexes: &'a [String], definitions: &'a Definitions) -> Self {
        Self { indexes, definitions, dialect: Dialect::of_version(table.config.version), updates: Updates::default() }
    }

    fn has(&self, index: &str) -> bool {
        self.indexes.iter().any(|listed| listed == index)
    }

    fn put(&mut self, index: &str, key: String, record: &Record) {
        self.updates.add(index, None, [(key, record.encode(self.dialect))]);
    }

    /// `None` for a partition or a file takes it off its list.
    pub fn list(
        &mut self,
        partitions: BTreeMap<&str, Option<u64>>,
        files: BTreeMap<&str, BTreeMap<String, Option<u64>>>,
    ) {
        let sizes =
            partitions.into_iter().map(|(partition, listed)| (partition_name(partition).into(), listed)).collect();
        self.put(FILES, ALL_PARTITIONS.into(), &Record::Names { are_partitions: true, sizes });
        files.into_iter().for_each(|(partition, sizes)| {
            self.put(FILES, partition_name(partition).into(), &Record::Names { are_partitions: false, sizes })
        });
    }

    pub fn list_files(&mut self, files: &[DataFile]) {
        let mut by_partition: BTreeMap<&str, BTreeMap<_, _>> = BTreeMap::new();
        for file in files {
            by_partition.entry(split(&file.path).0).or_default().insert(file.name().into(), Some(file.size));
        }
        self.list(by_partition.keys().map(|partition| (*partition, Some(0))).collect(), by_partition);
    }

    /// Statistics and bloom filters of new files. `stored` has the partition statistics that they widen.
    pub fn describe_files(
        &mut self,
        snapshot: &Snapshot,
        schema: &TableSchema,
        files: &[DataFile],
        stored: Option<&MetadataTable>,
    ) -> Result<()> {
        let definition = self.definitions.of(COLUMN_STATS);
        let (measurer, measures) =
            (Measurer::new(schema, &definition)?, self.has(COLUMN_STATS) || self.has(PARTITION_STATS));
        let mut partitions: HashMap<String, ColumnStats> = HashMap::new();
        let wanted: Vec<&DataFile> =
            files.iter().filter(|file| measures && file.parsed.kind != FileKind::Cdc).collect();
        let measured = snapshot.table.storage.par_map(
            &wanted,
            |file| file.size as usize,
            |file| measurer.measure(snapshot, file),
        )?;
        for (file, columns) in wanted.into_iter().zip(measured) {
            let partition = split(&file.path).0;
            for stats in columns {
                if self.has(PARTITION_STATS) && definition.source_fields.contains(&stats.column) {
                    let whole = ColumnStats {
                        of_partition: true,
                        name: partition.into(),
                        is_tight: stored.is_none(),
                        ..stats.clone()
                    };
                    partitions
                        .entry(partition_stats_key(&stats.column, partition))
                        .and_modify(|known| known.widen(&stats))
                        .or_insert(whole);
                }
                if self.has(COLUMN_STATS) {
                    self.put(
                        COLUMN_STATS,
                        column_stats_key(&stats.column, partition, file.name()),
                        &Record::Stats(Box::new(stats)),
                    );
                }
            }
        }
        let older = stored.filter(|_| !partitions.is_empty());
        let older = older
            .map(|stored| stored.get(PARTITION_STATS, &partitions.keys().cloned().collect::<Vec<_>>()))
            .transpose()?
            .unwrap_or_default();
        for (key, mut stats) in partitions {
            if let Some(Record::Stats(older)) = older.get(&key) {
                retype(&mut stats, older);
            }
            self.put(PARTITION_STATS, key, &Record::Stats(Box::new(stats)));
        }
        for file in files.iter().filter(|file| {
            file.parsed.kind == FileKind::Base && self.indexes.iter().any(|index| index == BLOOM_FILTERS)
        }) {
            let base = snapshot.open_base(file)?;
            if let Some(filter) = base.footer_value(bloom::FILTER_KEY) {
                let (instant, type_code) =
                    (file.parsed.instant.to_string(), base.footer_value(bloom::TYPE_KEY).unwrap_or("SIMPLE").into());
                self.put(
                    BLOOM_FILTERS,
                    bloom_filter_key(split(&file.path).0, file.name()),
                    &Record::Bloom { instant, type_code, filter: Some(filter.into()) },
                );
            }
        }
        Ok(())
    }

    pub fn indexes_rows(&self) -> bool {
        self.has(RECORD_INDEX) || self.secondary().next().is_some()
    }

    /// Each secondary index and its column.
    fn secondary(&self) -> impl Iterator<Item = (&'a String, Definition)> + use<'a> {
        let definitions = self.definitions;
        self.indexes
            .iter()
            .filter(|index| index.starts_with(SECONDARY_PREFIX))
            .map(move |index| (index, definitions.of(index)))
    }

    /// The record and secondary index entries for file groups going from their old slices to their new.
    pub fn index_rows(
        &mut self,
        context: &Context,
        old: &Snapshot,
        new: &Snapshot,
        time: &InstantTime,
        groups: &[(GroupId, Option<FileSlice>, Option<FileSlice>)],
    ) -> Result<u64> {
        let secondary: Vec<_> = self.secondary().collect();
        let columns = roots(&*new.schema()?, secondary.iter().flat_map(|(_, definition)| &definition.source_fields));
        let is_partitioned = self.definitions.of(RECORD_INDEX).is_partitioned();
        let index_group = |_, (group, before, after): &(GroupId, Option<FileSlice>, Option<FileSlice>)| {
            let changes = diff_slices(
                Side { snapshot: old, slices: before.as_slice() },
                Side { snapshot: new, slices: after.as_slice() },
                &columns,
                false,
                &context.job,
            )?;
            let (mut updates, key) = (Updates::default(), |row| changes.keys.value(row));
            if self.has(RECORD_INDEX) {
                let location = Record::Location { group: group.clone(), instant_ms: time.millis().unwrap_or(0) }
                    .encode(self.dialect);
                let moved = (0..changes.len()).filter(|row| changes.kind(*row) != "update");
                updates.add(
                    RECORD_INDEX,
                    is_partitioned.then_some(&group.partition),
                    moved.map(|row| (key(row).into(), location.clone().filter(|_| changes.after.is_valid(row)))),
                );
            }
            for (index, definition) in &secondary {
                for (image, value) in
                    [(&changes.before, None), (&changes.after, Record::Secondary.encode(self.dialect))]
                {
                    let texts = secondary_texts(index, image, &definition.source_fields[0])?;
                    let rows = texts
                        .iter()
                        .enumerate()
                        .filter(|(row, text)| image.is_valid(*row) && (text.is_some() || definition.is_v2()));
                    updates.add(index, None, rows.map(|(row, text)| (secondary_key(text, key(row)), value.clone())));
                }
            }
            Ok((updates, changes.len() as u64))
        };
        let memory = |(_, before, after): &(GroupId, Option<FileSlice>, Option<FileSlice>)| {
            before.iter().chain(after).map(|slice| slice.size() as usize * 4).sum()
        };
        let results = run_tasks(context, &new.table.storage, groups, memory, index_group)?;
        let rows = results.iter().map(|(_, rows)| rows).sum();
        results.into_iter().for_each(|(updates, _)| self.updates.absorb(updates));
        Ok(rows)
    }
}

/// Java cannot merge the bounds of a column that has been widened, so the new record takes the old in and replaces it.
fn retype(stats: &mut ColumnStats, older: &ColumnStats) {
    use OrderingValue::*;
    let widened = |old: &OrderingValue, new: &OrderingValue| match (old, new) {
        (Int(value), Long(_)) => Some(Long((*value).into())),
        (Int(value), Double(_)) => Some(Double((*value).into())),
        (Float(value), Double(_)) => Some(Double(value.to_string().parse().ok()?)),
        _ => None,
    };
    if let Some((min, max)) = widened(&older.min, &stats.min).zip(widened(&older.max, &stats.max)) {
        stats.widen(&ColumnStats { min, max, ..older.clone() });
        stats.is_tight = true;
    }
}

/// A secondary index holds Java's text of the stored value, which for a date or time is its count.
fn secondary_texts(index: &str, image: &StructArray, column: &str) -> Result<StringViewArray> {
    let rows = RecordBatch::from(StructArray::new(image.fields().clone(), image.columns().to_vec(), None));
    let is_spelled = |values: &ArrayRef| {
        !values.data_type().is_nested()
            && !values.data_type().is_binary()
            && !matches!(values.data_type(), DataType::Decimal128(..))
    };
    let values = nested_column(&rows, column).filter(is_spelled).ok_or_else(|| {
        err!(Unsupported, "the index {index} is on {column}, which is missing or of a type that lakedeck cannot index")
            .hint(format!("drop it with: lakedeck index TABLE drop {index}"))
    })?;
    Spelling { epoch_days: true, ..Spelling::default() }.texts(&values)
}

/// Runs before the lock is taken, since it reads the commit's files.
pub fn prepare(
    context: &Context,
    snapshot: &Arc<Snapshot>,
    time: &InstantTime,
    commit: &CommitMetadata,
    schema: &Arc<TableSchema>,
) -> Result<Updates> {
    let Some(stored) = super::open(&snapshot.table)? else { return Ok(Updates::default()) };
    let (after, mut indexer) = (
        snapshot.previewing(time, schema.clone()),
        Indexer::new(&snapshot.table, &stored.indexes, &stored.definitions),
    );
    let file = |path: &str, size: i64| DataFile::new(split(path).0, split(path).1, size as u64);
    let captured =
        commit.stats().flat_map(|stat| stat.cdc_stats.iter().flatten()).filter_map(|(path, size)| file(path, *size));
    let files: Vec<DataFile> =
        commit.stats().filter_map(|stat| file(&stat.path, stat.file_size_in_bytes)).chain(captured).collect();
    indexer.list_files(&files);
    indexer.describe_files(&after, schema, &files, Some(&stored))?;
    if indexer.indexes_rows() && !commit.compacted {
        let live =
            |group: &GroupId| Ok::<_, crate::error::Error>(snapshot.group(group)?.and_then(|group| group.live()));
        let mut groups = commit
            .replaced_groups()
            .map(|group| Ok((live(&group)?, group)).map(|(before, group)| (group, before, None)))
            .collect::<Result<Vec<_>>>()?;
        let has_secondary = indexer.secondary().next().is_some();
        for stat in commit.stats().filter(|stat| has_secondary || stat.num_inserts + stat.num_deletes > 0) {
            let (group, written) =
                (GroupId::new(&stat.partition_path, &stat.file_id), file(&stat.path, stat.file_size_in_bytes));
            let before = live(&group)?;
            let slice = match (&before, written) {
                (Some(before), Some(log)) if log.parsed.kind == FileKind::Log => {
                    FileSlice { logs: [before.logs.clone(), vec![log]].concat(), ..before.clone() }
                }
                (_, base) => FileSlice {
                    group: group.clone(),
                    instant: time.clone(),
                    base,
                    logs: Vec::new(),
                    awaits_compaction: false,
                },
            };
            groups.push((group, before, Some(slice)));
        }
        indexer.index_rows(context, snapshot, &after, time, &groups)?;
    }
    Ok(indexer.updates)
}

pub(super) fn of_files(table: &Table, files: &[DataFile]) -> Result<Updates> {
    let definitions = Definitions::default();
    let mut indexer = Indexer::new(table, &[], &definitions);
    indexer.list_files(files);
    Ok(indexer.updates)
}

pub(super) fn of_clean(table: &Arc<Table>, clean: &CleanMetadata) -> Result<Updates> {
    let (indexes, definitions) = (table.config.metadata_partitions(), table.index_definitions()?);
    let mut indexer = Indexer::new(table, &indexes, &definitions);
    let partitions = || clean.partition_metadata.iter().map(|(partition, cleaned)| (partition.as_str(), cleaned));
    let gone = partitions()
        .filter(|(_, cleaned)| cleaned.is_partition_deleted)
        .map(|(partition, _)| (partition, None))
        .collect();
    indexer.list(
        gone,
        partitions()
            .map(|(partition, cleaned)| {
                (partition, cleaned.success_delete_files.iter().map(|name| (name.clone(), None)).collect())
            })
            .collect(),
    );
    let measurer = indexer
        .has(COLUMN_STATS)
        .then(|| Measurer::new(&*Snapshot::latest(table)?.schema()?, &definitions.of(COLUMN_STATS)))
        .transpose()?;
    for (partition, name) in partitions()
        .flat_map(|(partition, cleaned)| cleaned.success_delete_files.iter().map(move |name| (partition, name)))
    {
        for column in measurer.iter().flat_map(Measurer::column_names) {
            let (min, max) = (OrderingValue::Null, OrderingValue::Null);
            let stats = ColumnStats {
                of_partition: false,
                name: name.clone(),
                column: column.into(),
                min,
                max,
                counts: [0; 4],
                is_deleted: true,
                is_tight: false,
                value_type: None,
            };
            indexer.put(COLUMN_STATS, column_stats_key(column, partition, name), &Record::Stats(Box::new(stats)));
        }
        if let Some(base) =
            FileName::parse(name).filter(|file| file.kind == FileKind::Base && indexer.has(BLOOM_FILTERS))
        {
            indexer.put(
                BLOOM_FILTERS,
                bloom_filter_key(partition, name),
                &Record::Bloom { instant: base.instant.to_string(), type_code: String::new(), filter: None },
            );
        }
    }
    Ok(indexer.updates)
}
