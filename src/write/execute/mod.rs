//! Carries out a write's plan: a log or a new base file for each task, in one transaction.

mod log;
mod parcel;

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;

pub use self::log::next_log_version;
pub use self::parcel::Parcel;
use super::combine::Combiner;
use super::lookup::NO_POSITION;
use super::markers::MarkerKind;
use super::place::{Picked, Task};
use super::route::{Effect, Routed};
use super::stage::Head;
use super::{BaseFileWriter, Context, Layout, Operation, Site, Transaction, WritePlan, cdc, repeated, run_tasks};
use crate::error::{Result, err};
use crate::format::config::key;
use crate::format::names::{base_file_name, log_file_name};
use crate::format::payload::{CommitMetadata, NO_PREVIOUS_COMMIT, Payload, ReplaceRequest, WriteStat};
use crate::format::schema::{OPERATION, conform_batch};
use crate::format::{Action, Instant, InstantTime};
use crate::scan::{Change, MergedSlice, OpenSlice, Outcome, Part};
use crate::storage::join;
use crate::table::{FileSlice, Snapshot};

impl WritePlan {
    /// `snapshot` is the one planned on, or that of the table just created for this plan.
    pub fn execute(&self, context: &Context, snapshot: &Arc<Snapshot>) -> Result<Instant> {
        let config = &snapshot.table.config;
        let layout = Layout::new(context, config, &self.schema, snapshot.has_operation_column()?)?;
        let operation_type = self.operation.stored_name().to_string();
        let request = match self.operation {
            Operation::DropPartitions => (
                Action::ReplaceCommit,
                ReplaceRequest { operation_type: Some(operation_type.clone()), ..Default::default() }.encode()?,
            ),
            operation if operation.replaces() => (Action::ReplaceCommit, ReplaceRequest::default().encode()?),
            _ => (if config.is_merge_on_read() { Action::DeltaCommit } else { Action::Commit }, Vec::new()),
        };
        let (instant, _) = Transaction::run(context, snapshot, request, self.footprint.clone(), |transaction| {
            let time = transaction.time();
            let numbered = Vec::from_iter(self.tasks.iter().enumerate());
            let writers = snapshot
                .table
                .storage
                .map(&numbered, |(index, task)| TaskWriter::new(self, context, &layout, time, *index, task))?;
            let mut commit = CommitMetadata { operation_type, ..Default::default() };
            let mut intent = commit.clone();
            commit.extra_metadata.extend(self.checkpoint.clone());
            writers.iter().for_each(|writer| intent.add(writer.stat()));
            transaction.start(&writers.iter().flat_map(TaskWriter::markers).collect::<Vec<_>>(), &intent)?;

            let memory = |writer: &TaskWriter| writer.task.memory_bytes(context.memory_bytes);
            let stats = if context.cluster.is_some() {
                context.job.start_stage("sending rows", writers.len() as u64);
                let parcels = run_tasks(context, &snapshot.table.storage, &writers, memory, |_, writer| writer.pack())?;
                Site { context, snapshot, schema: &self.schema, layout: &layout, time }.run("writing", &parcels)?
            } else {
                context.job.start_stage("writing", writers.len() as u64);
                run_tasks(context, &snapshot.table.storage, &writers, memory, |_, writer| {
                    writer.write().inspect(|_| context.job.advance(1))
                })?
            };
            stats.into_iter().for_each(|stat| commit.add(stat));
            if self.operation.replaces() {
                commit.replace(self.replaced.iter().map(|slice| slice.group.clone()));
            }
            Ok((commit, self.schema.clone()))
        })?;
        Ok(instant)
    }
}

struct TaskWriter<'a> {
    plan: &'a WritePlan,
    context: &'a Context,
    layout: &'a Layout,
    time: &'a InstantTime,
    index: usize,
    task: &'a Task,
    path: String,
    log_version: u32,
    cdc_path: Option<String>,
}

/// Some of a task's changed rows as they are stored, and what each does.
struct Changed {
    routed: Vec<Routed>,
    rows: RecordBatch,
    head: Head,
}

impl<'a> TaskWriter<'a> {
    fn new(
        plan: &'a WritePlan,
        context: &'a Context,
        layout: &'a Layout,
        time: &'a InstantTime,
        index: usize,
        task: &'a Task,
    ) -> Result<Self> {
        let (config, group, token) = (&plan.snapshot.table.config, &task.group, format!("{index}-0-0"));
        let (name, log_version) = match &task.slice {
            Some(_) if task.writes_log && config.version.has_completion_times() => {
                (log_file_name(&group.file_id, time, 1, &token), 1)
            }
            Some(slice) if task.writes_log => {
                let version = next_log_version(&plan.snapshot.table, group, &slice.instant)?;
                // A racing writer may pick the same version; the token keeps the names, and so the undo, apart.
                let token = format!("{index}-{}-0", time.millis().unwrap_or(0) % 1_000_000_000);
                (log_file_name(&group.file_id, &slice.instant, version, &token), version)
            }
            _ => (base_file_name(&group.file_id, &token, time, config.base_extension()), 0),
        };
        let logs_changes = config.is_set(key::CDC) && task.slice.is_some() && !task.writes_log;
        let cdc_path = logs_changes
            .then(|| join(&group.partition, &format!("{}.cdc", log_file_name(&group.file_id, time, 1, &token))));
        Ok(Self {
            plan,
            context,
            layout,
            time,
            index,
            task,
            path: join(&group.partition, &name),
            log_version,
            cdc_path,
        })
    }

    fn markers(&self) -> Vec<(String, MarkerKind)> {
        let kind = match (&self.task.slice, self.task.writes_log) {
            (Some(_), true) if !self.plan.snapshot.table.config.version.has_completion_times() => MarkerKind::Append,
            (Some(_), false) => MarkerKind::Merge,
            _ => MarkerKind::Create,
        };
        [(self.path.clone(), kind)]
            .into_iter()
            .chain(self.cdc_path.clone().map(|path| (path, MarkerKind::Create)))
            .collect()
    }

    fn stat(&self) -> WriteStat {
        let task = self.task;
        WriteStat {
            file_id: task.group.file_id.clone(),
            partition_path: task.group.partition.clone(),
            path: self.path.clone(),
            prev_commit: task.slice.as_ref().map_or(NO_PREVIOUS_COMMIT.into(), |slice| slice.instant.to_string()),
            num_inserts: task.inserted() as i64,
            num_update_writes: task.updated() as i64,
            num_deletes: task.deleted() as i64,
            ..WriteStat::default()
        }
    }

    fn write(&self) -> Result<WriteStat> {
        let stat = match &self.task.slice {
            Some(slice) if self.task.writes_log => self.write_log(slice)?,
            _ => self.write_base_file()?,
        };
        Ok(WriteStat { total_write_bytes: stat.file_size_in_bytes, ..stat })
    }

    /// The wanted changes. `first` is how many rows this task has stamped already.
    fn changed(&self, first: usize, is_wanted: impl Fn(usize, &Routed) -> bool) -> Result<Option<Changed>> {
        let (plan, task) = (self.plan, self.task);
        let (mut all, mut routed) = (task.routed.iter().enumerate(), Vec::new());
        let mut wants_next = || {
            let next = all.next().filter(|(index, next)| is_wanted(*index, next));
            next.map(|(_, next)| routed.push(*next)).is_some()
        };
        let picks = task.changed.iter().map(|picked| picked.only(&mut wants_next));
        let picks: Vec<Picked> = picks.filter(|picked| !picked.is_empty()).collect();
        let Some(slice) = task.slice.as_ref().filter(|_| !picks.is_empty()) else { return Ok(None) };
        let detached = |picked: &Picked| {
            picked.load().and_then(|(head, body)| Ok((super::spool::detach(&head)?, super::spool::detach(&body)?)))
        };
        let (heads, bodies): (Vec<_>, Vec<_>) =
            picks.iter().map(detached).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let (head, mut body) = (
            Head::of(&concat_batches(heads[0].schema_ref(), &heads)?),
            concat_batches(bodies[0].schema_ref(), &bodies)?,
        );
        drop((heads, bodies));
        if plan.combines {
            let updated =
                routed.iter().zip(&head.keys).map(|(routed, key)| key.filter(|_| routed.effect == Effect::Update));
            let combiner = Combiner {
                snapshot: &plan.snapshot,
                merger: &plan.merger,
                schema: &plan.schema.arrow,
                ignores_ordering: plan.ignores_ordering,
                job: &self.context.job,
            };
            body = combiner.complete(slice, &body, &updated.collect::<Vec<_>>())?;
        }
        Ok(Some(Changed { rows: self.stamp(&head.keys, &body, first, "U")?, head, routed }))
    }

    /// Adds the meta columns. `first` is how many rows this task has stamped already.
    fn stamp(&self, keys: &StringViewArray, body: &RecordBatch, first: usize, operation: &str) -> Result<RecordBatch> {
        let (rows, task) = (body.num_rows(), self.task);
        let mut columns = vec![new_null_array(&DataType::Utf8View, rows); 4];
        if self.layout.has_meta_fields {
            let mut text = format!("{}_{}_", self.time, self.index);
            let (prefix, mut seqnos) = (
                text.len(),
                StringViewBuilder::with_capacity(rows).with_fixed_block_size((rows * 32).clamp(1024, 1 << 24) as u32),
            );
            for number in first..first + rows {
                text.truncate(prefix);
                text.push_str(itoa::Buffer::new().format(number));
                seqnos.append_value(&text);
            }
            let seqnos = seqnos.finish();
            let generated =
                || keys.iter().zip(&seqnos).map(|(key, seqno)| key.filter(|key| !key.is_empty()).or(seqno)).collect();
            let keys = if self.plan.generates_keys { generated() } else { keys.clone() };
            columns = vec![
                repeated(self.time.as_str(), rows),
                Arc::new(seqnos),
                Arc::new(keys),
                repeated(&task.group.partition, rows),
            ];
        }
        columns.push(repeated(&task.group.file_id, rows));
        columns.extend(self.layout.schema.column(OPERATION).map(|_| repeated(operation, rows)));
        columns.extend(conform_batch(body, &self.plan.schema.arrow)?.columns().iter().cloned());
        Ok(RecordBatch::try_new(self.layout.schema.arrow.clone(), columns)?)
    }

    fn appended(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut stamped = self.task.routed.len();
        self.task.appended.iter().map(move |picked| {
            let (head, body) = picked.load()?;
            stamped += body.num_rows();
            self.stamp(&Head::of(&head).keys, &body, stamped - body.num_rows(), "I")
        })
    }

    fn write_base_file(&self) -> Result<WriteStat> {
        let (plan, task, job) = (self.plan, self.task, &self.context.job);
        let table = &plan.snapshot.table;
        let mut writer = BaseFileWriter::create(self.layout, &table.storage, &self.path, job)?;
        let mut rows = task.appended_rows() as u64;
        if let Some(slice) = &task.slice {
            let open = OpenSlice::open(&plan.snapshot, slice, job)?;
            if task.singles_out_duplicate && !open.logs_only_update() {
                return Err(err!(
                    Blocked,
                    "{} holds a key more than once, and its logs cannot tell the copies apart",
                    task.group
                )
                .hint("run lakedeck compact, then this statement again"));
            }
            rows += match task.portions(self.context.memory_bytes) {
                1 => {
                    let merged = self.merge(open, self.changed(0, |_, _| true)?)?;
                    writer.rewrite(&merged, task.appended_rows()).map(|()| merged.rows())?
                }
                portions => self.rewrite_in_portions(&mut writer, open, slice, portions)?,
            };
        }
        self.appended().try_for_each(|batch| writer.append(&batch?))?;
        let written = writer.finish(rows)?;
        let previous = task.slice.as_ref().and_then(|slice| slice.base.as_ref());
        let mut stat = WriteStat {
            num_writes: written.rows as i64,
            file_size_in_bytes: written.bytes as i64,
            prev_base_file: previous
                .filter(|_| table.config.version.has_completion_times())
                .map(|base| base.name().to_string()),
            ..self.stat()
        };
        if let (Some(path), Some(old)) = (&self.cdc_path, &task.slice) {
            cdc::write(self.context, &plan.snapshot, &plan.schema, old, &mut stat, path)?;
        }
        Ok(stat)
    }

    fn merge(&self, open: OpenSlice, changed: Option<Changed>) -> Result<Arc<MergedSlice>> {
        let incoming = |schema: &_| changed.map(|changed| self.as_part(changed, schema)).transpose();
        open.merge(&self.plan.merger, &self.layout.schema.arrow, false, incoming).map(Arc::new)
    }

    /// Merges a few row groups at a time, each with the changes that fall in it. Returns the rows written.
    fn rewrite_in_portions(
        &self,
        writer: &mut BaseFileWriter,
        whole: OpenSlice,
        slice: &FileSlice,
        portions: usize,
    ) -> Result<u64> {
        let base = whole.base.ok_or_else(|| err!(Internal, "{} has neither a base file nor logs", slice.group))?;
        let (count, mut stamped, mut rows) = (base.row_groups().len(), 0, base.rows());
        let step = (count / portions).max(1);
        for row_groups in (0..count).step_by(step).map(|start| start..count.min(start + step)) {
            let positions = base.span(row_groups.start).start..base.span(row_groups.end - 1).end;
            let changed = self.changed(stamped, |_, routed| positions.contains(&routed.position.into()))?;
            stamped += changed.as_ref().map_or(0, |changed| changed.routed.len());
            let merged = self.merge(OpenSlice::open(&self.plan.snapshot, slice, &self.context.job)?, changed)?;
            writer.rewrite_row_groups(&merged, row_groups, self.task.appended_rows())?;
            rows -= merged.count(Outcome::Dropped);
        }
        match stamped == self.task.routed.len() {
            true => Ok(rows),
            false => Err(err!(Internal, "some changes to {} meet no row of its base file", slice.group)),
        }
    }

    fn as_part(&self, changed: Changed, schema: &arrow::datatypes::SchemaRef) -> Result<Part> {
        let (routed, merger) = (&changed.routed, &self.plan.merger);
        let records = conform_batch(&changed.rows, schema)?;
        Ok(Part {
            keys: Some(changed.head.keys),
            positions: routed
                .iter()
                .map(|routed| (routed.position != NO_POSITION).then_some(routed.position.into()))
                .collect(),
            ordering: merger.ordering_columns(&records),
            changes: routed
                .iter()
                .map(|routed| Change { deletes: routed.effect == Effect::Delete, decided: true, ..Change::ROW })
                .collect(),
            absent: Vec::new(),
            records,
        })
    }
}
