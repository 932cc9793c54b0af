//! Plans a write: one task for each file group that it touches.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::addressing::Addressing;
use super::evolve::evolve;
use super::input::{ACTION_COLUMN, Input, Operation, Request};
use super::lookup::Lookup;
use super::place::{Placer, Rows, Task};
use super::route::{Effect, MEMORY_FACTOR, Router, Routes};
use super::spool::Spool;
use super::stage::{Intent, Staged, Stager};
use super::{Checkpoint, Context, Footprint, check_supported, run_tasks};
use crate::error::{Result, Within, err};
use crate::format::TableConfig;
use crate::format::merge_rule::Fill;
use crate::format::options::{DUPLICATES, ORDERED_DELETES, PARTIAL};
use crate::format::schema::{IS_DELETED, PARTITION_PATH, RECORD_KEY, TableSchema, find_field};
use crate::scan::{Merger, roots};
use crate::table::{FileSlice, Snapshot};

/// With more keys than this, reading the key columns is quicker than asking the record index.
const INDEXED_KEYS_MAX: usize = 100_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    /// Rows that lost to a stored row with a greater ordering value.
    pub late: u64,
    /// Rows that lost to another with the same key.
    pub duplicates: u64,
    /// Deletes of keys that are not there.
    pub absent: u64,
}

pub struct WritePlan {
    pub snapshot: Arc<Snapshot>,
    pub operation: Operation,
    pub schema: Arc<TableSchema>,
    pub tasks: Vec<Task>,
    /// The slices that an overwrite or drop hides.
    pub replaced: Vec<FileSlice>,
    pub counts: Counts,
    pub(super) merger: Arc<Merger>,
    pub(super) footprint: Footprint,
    pub(super) generates_keys: bool,
    /// Updates give only some columns, or some values, and take the rest from the stored rows.
    pub(super) combines: bool,
    pub(super) ignores_ordering: bool,
    pub(super) checkpoint: Checkpoint,
}

impl WritePlan {
    pub fn new(context: &Context, snapshot: &Arc<Snapshot>, request: Request) -> Result<Self> {
        let Request {
            operation,
            mut inputs,
            mut ignores_ordering,
            partitions: named,
            fills_missing,
            checkpoint,
            bad_rows,
        } = request;
        let config = &snapshot.table.config;
        check_supported(context, &snapshot.table)?;
        let mut schema = TableSchema::clone(&*snapshot.schema()?);
        for input in inputs.iter().filter(|_| operation != Operation::Delete) {
            // Only Hudi gives out column ids, so such a table keeps its types, and takes no new column.
            let has_ids = snapshot.column_ids()?.is_some();
            schema = evolve(config, schema, &input.schema, input.widens && !has_ids).within(&input.name)?;
            if has_ids && schema != *snapshot.schema()? {
                return Err(err!(
                    Unsupported,
                    "{} has columns that {} lacks, and that table matches its columns by id",
                    input.name,
                    config.name
                )
                .hint("add them with Spark's ALTER TABLE first"));
            }
        }
        let schema = Arc::new(schema);
        inputs.retain(|_| operation != Operation::AlterSchema);
        let (merger, addressing) = (Arc::new(Merger::new(config, schema.clone())?), Addressing::of(context, snapshot)?);
        let is_query = inputs.iter().any(|input| input.schema.column_with_name(ACTION_COLUMN).is_some());
        let generates_keys = addressing.keys.fields.is_empty();
        let duplicates = context.options.text(config, DUPLICATES).unwrap_or("fail").to_lowercase();
        if !["fail", "drop", "none"].contains(&duplicates.as_str()) {
            return Err(err!(Usage, "{DUPLICATES}={duplicates} is unknown").hint("use fail, drop or none"));
        }
        let inserts = matches!(operation, Operation::Insert | Operation::BulkInsert);
        let intent = match operation {
            Operation::Delete if context.options.flag(config, ORDERED_DELETES)? => Intent::OrderedDelete,
            Operation::Delete => Intent::Delete,
            _ if inserts => Intent::Insert,
            _ => Intent::Write,
        };
        let is_partial = operation == Operation::Upsert && context.options.flag(config, PARTIAL)?;
        let (columns, has_partitions) = match fills_missing && !is_partial {
            true => (schema.arrow.clone(), true),
            false => choose_columns(config, &schema, &addressing, &merger, &inputs, intent, is_partial)?,
        };
        let has_ordering =
            merger.ordering_schema.fields().iter().all(|field| columns.column_with_name(field.name()).is_some());
        ignores_ordering |= !has_ordering;

        let spool = Spool::new(context.memory_bytes);
        let needs_ordering = merger.rule.by_event_time && has_ordering && !ignores_ordering;
        let stager = Stager {
            context,
            spool: &spool,
            addressing: &addressing,
            merger: &merger,
            schema: &schema,
            columns,
            operation,
            intent,
            has_partitions,
            needs_ordering,
            allows_colons: snapshot.table.storage.allows_colons(),
            bad_rows: bad_rows.as_deref(),
        };
        let combines = stager.columns.fields().len() < schema.columns.len()
            || (merger.rule.fill != Fill::Nothing && !ignores_ordering);
        let mut staged = stager.stage(inputs)?;
        let keeps_all = (generates_keys && !is_query && !intent.deletes()) || (inserts && duplicates == "none");
        if merger.rule.fill != Fill::Nothing && !keeps_all && !is_query && !intent.deletes() {
            staged.values_mut().try_for_each(|pieces| super::combine::fill_duplicates(&merger, &spool, pieces))?;
        }

        let is_new = snapshot.table.timeline.completed_writes().next().is_none();
        let is_global = addressing.is_global || !has_partitions;
        let all_partitions = || if is_new { Ok(&[][..]) } else { snapshot.partitions() };
        let emptied: BTreeSet<String> = match operation {
            Operation::OverwriteTable => all_partitions()?.iter().chain(staged.keys()).cloned().collect(),
            _ if operation.replaces() => named.iter().chain(staged.keys()).cloned().collect(),
            _ => BTreeSet::new(),
        };
        let replaced = snapshot.slices_in(&emptied.iter().collect::<Vec<_>>())?;
        let by_partition = staged
            .iter()
            .map(|(partition, pieces)| pieces.iter().map(|piece| (partition.as_str(), piece)).collect::<Vec<_>>());
        let scopes: Vec<_> = if is_global && !staged.is_empty() {
            vec![by_partition.flatten().collect()]
        } else {
            by_partition.collect()
        };

        let indexed = if is_global { partitions_by_record_index(snapshot, &staged)? } else { None };
        let lookup =
            Lookup { snapshot, merger: &merger, with_seqnos: is_query && config.has_meta_fields, job: &context.job };
        let router = Router {
            lookup,
            spool: &spool,
            memory_bytes: context.memory_bytes,
            ignores_ordering,
            drops_existing: duplicates == "drop",
        };
        let placer = Placer::new(context, snapshot, &addressing, operation, &spool)?;
        context.job.start_stage("finding keys", scopes.len() as u64);
        let head_bytes = |pieces: &Vec<(&str, &Staged)>| {
            // A row group of stored keys is read beside them.
            pieces.iter().map(|(_, piece)| piece.head.bytes).sum::<usize>() * MEMORY_FACTOR + (8 << 20)
        };
        let planned = run_tasks(context, &snapshot.table.storage, &scopes, head_bytes, |_, pieces| {
            let searched: Vec<&str> = match &indexed {
                Some(partitions) => partitions.iter().map(String::as_str).collect(),
                None if is_global => all_partitions()?.iter().map(String::as_str).collect(),
                None => vec![pieces[0].0],
            };
            let slices = snapshot.slices_in(
                &searched.into_iter().filter(|partition| !emptied.contains(*partition)).collect::<Vec<_>>(),
            )?;
            let routes = if keeps_all { every_row(pieces, slices.len())? } else { router.route(pieces, &slices)? };
            let counts = count(&routes);
            let tasks = placer.place(&Rows::new(pieces), slices, routes)?;
            context.job.advance(1);
            Ok((tasks, counts))
        })?;

        let mut plan = Self {
            snapshot: snapshot.clone(),
            footprint: Footprint {
                is_global: is_global || operation == Operation::OverwriteTable,
                moves_checkpoint: !checkpoint.is_empty(),
                ..Footprint::default()
            },
            checkpoint,
            tasks: Vec::new(),
            counts: Counts::default(),
            operation,
            schema,
            replaced,
            merger,
            generates_keys,
            combines,
            ignores_ordering,
        };
        for (tasks, counts) in planned {
            plan.tasks.extend(tasks);
            plan.counts.add(counts);
        }
        plan.mark_footprint(emptied, !keeps_all || addressing.buckets.is_some());
        Ok(plan)
    }

    fn mark_footprint(&mut self, emptied: BTreeSet<String>, inserts_need_absence: bool) {
        let footprint = &mut self.footprint;
        for task in &self.tasks {
            if task.writes_log { &mut footprint.logged } else { &mut footprint.rewritten }.insert(task.group.clone());
            if inserts_need_absence && task.inserted() > 0 {
                footprint.inserted.insert(task.group.partition.clone());
            }
        }
        footprint.rewritten.extend(self.replaced.iter().map(|slice| slice.group.clone()));
        footprint.partitions = emptied.into_iter().collect();
        if self.operation == Operation::OverwriteTable {
            footprint.partitions.insert(String::new());
        }
    }

    /// Whether committing would leave the table as it is.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.tasks.is_empty()
            && self.replaced.is_empty()
            && self.checkpoint.is_empty()
            && self.schema == self.snapshot.schema()?)
    }
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.late += other.late;
        self.duplicates += other.duplicates;
        self.absent += other.absent;
    }
}

fn count(routes: &Routes) -> Counts {
    let with = |effect| {
        routes.slices.iter().flat_map(|slice| &slice.changes).filter(|routed| routed.effect == effect).count() as u64
    };
    let Routes { late, duplicates, absent, .. } = *routes;
    Counts {
        inserted: routes.inserts.len() as u64 + with(Effect::Revive),
        updated: with(Effect::Update),
        deleted: with(Effect::Delete),
        late,
        duplicates,
        absent,
    }
}

/// Inserts every row that is not marked deleted, without comparing keys.
fn every_row(pieces: &[(&str, &Staged)], slices: usize) -> Result<Routes> {
    let (mut inserts, mut start) = (Vec::new(), 0);
    for (_, piece) in pieces {
        let head = super::stage::Head::of(&piece.head.load()?);
        inserts.extend((0..piece.head.rows).filter(|row| !head.intent(*row).deletes()).map(|row| start + row as u32));
        start += piece.head.rows as u32;
    }
    Ok(Routes { slices: vec![Default::default(); slices], inserts, ..Routes::default() })
}

/// The columns to take from the inputs, and whether they tell each row's partition.
fn choose_columns(
    config: &TableConfig,
    schema: &TableSchema,
    addressing: &Addressing,
    merger: &Merger,
    inputs: &[Input],
    intent: Intent,
    is_partial: bool,
) -> Result<(arrow::datatypes::SchemaRef, bool)> {
    let has = |input: &Input, name: &str| find_field(input.schema.fields(), name).is_some();
    let all_have = |name: &str| inputs.iter().all(|input| has(input, name));
    let names =
        |paths: &[String]| roots(schema, paths).fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
    let partition_columns = names(&addressing.paths.fields().map(String::from).collect::<Vec<_>>());
    let is_addressed = all_have(RECORD_KEY)
        && (all_have(ACTION_COLUMN) || addressing.keys.fields.is_empty())
        && config.has_meta_fields;
    let has_partitions = !intent.deletes()
        || partition_columns.is_empty()
        || partition_columns.iter().any(|name| inputs.iter().any(|input| has(input, name)))
        || (is_addressed && all_have(PARTITION_PATH));
    let mut required: Vec<String> = match (intent.deletes(), is_partial) {
        (true, _) if is_addressed => Vec::new(),
        (true, _) if addressing.keys.fields.is_empty() => vec![RECORD_KEY.into()],
        (false, false) => {
            schema.columns.iter().map(|column| column.name.clone()).filter(|name| name != IS_DELETED).collect()
        }
        _ => names(&addressing.keys.fields)
            .into_iter()
            .chain(partition_columns.into_iter().filter(|_| has_partitions))
            .collect(),
    };
    if intent == Intent::OrderedDelete {
        required.extend(merger.ordering_schema.fields().iter().map(|field| field.name().clone()));
    }
    if is_partial {
        // Every input must give the same columns, or one file's nulls would erase stored values.
        required.extend(
            schema
                .columns
                .iter()
                .map(|column| column.name.clone())
                .filter(|name| inputs.iter().any(|input| has(input, name))),
        );
    }
    for input in inputs.iter().filter(|input| !input.schema.fields().is_empty()) {
        let missing: Vec<&str> = required.iter().map(String::as_str).filter(|name| !has(input, name)).collect();
        if !missing.is_empty() {
            let given =
                input.schema.fields().iter().map(|field| field.name().as_str()).take(30).collect::<Vec<_>>().join(", ");
            let remedy = if intent.deletes() || is_partial {
                "add it"
            } else {
                "add it, or upsert with --partial to keep the stored values"
            };
            return Err(err!(Invalid, "{} lacks the column {} (from row 1 on)", input.name, missing.join(", "))
                .hint(format!("its columns are {given}; {remedy}")));
        }
    }
    let wanted: HashSet<&str> = required.iter().map(String::as_str).collect();
    let takes =
        |index: &usize| (!intent.deletes() && !is_partial) || wanted.contains(schema.columns[*index].name.as_str());
    Ok((Arc::new(schema.arrow.project(&(0..schema.columns.len()).filter(takes).collect::<Vec<_>>())?), has_partitions))
}

/// Under a global key: the rows' own partitions, and those where a record index finds their keys.
fn partitions_by_record_index(
    snapshot: &Snapshot,
    staged: &BTreeMap<String, Vec<Staged>>,
) -> Result<Option<BTreeSet<String>>> {
    let is_few = staged.values().flatten().map(|piece| piece.head.rows).sum::<usize>() <= INDEXED_KEYS_MAX;
    if !is_few || !super::metadata::has_global_record_index(&snapshot.table)? {
        return Ok(None);
    }
    let Some(metadata) = snapshot.metadata().filter(|metadata| metadata.is_exact) else { return Ok(None) };
    let mut keys = Vec::new();
    for piece in staged.values().flatten() {
        keys.extend(
            super::stage::Head::of(&piece.head.load()?)
                .keys
                .iter()
                .flatten()
                .filter(|key| !key.is_empty())
                .map(String::from),
        );
    }
    Ok(Some(
        metadata.locate(&keys, &[])?.into_iter().map(|group| group.partition).chain(staged.keys().cloned()).collect(),
    ))
}
