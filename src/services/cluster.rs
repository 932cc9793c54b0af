//! Clustering: small files become new file groups of full size, sorted if asked, in one replace commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;

use super::compact::{Steps, claim_plan, free_slices, request_plan};
use super::{Applied, Plan, Preview, base_rows};
use crate::error::{Result, err};
use crate::format::names::base_file_name;
use crate::format::options::{FILE_BYTES_MAX, SMALL_FILE_BYTES};
use crate::format::payload::*;
use crate::format::properties::split_list;
use crate::format::{Action, GroupId, Instant, State};
use crate::listing::Listing;
use crate::scan::{Feed, Merger, Scan, Source, sorted};
use crate::storage::join;
use crate::table::{FileSlice, Snapshot};
use crate::text::{bytes, count};
use crate::write::markers::MarkerKind;
use crate::write::{self, BaseFileWriter, Context, Errand, Footprint, HeldClaim, Layout, Site, Transaction};

const SPARK_STRATEGY: &str = "org.apache.hudi.client.clustering.run.strategy.SparkSortAndSizeExecutionStrategy";
const SORT_COLUMNS: &str = "hoodie.clustering.plan.strategy.sort.columns";
/// Bounds what one task sorts, as in Hudi.
const INPUT_BYTES_MAX: u64 = 2 << 30;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClusterOptions {
    pub steps: Steps,
    /// All, if empty.
    pub partitions: Vec<String>,
    /// With sort columns every file is rewritten, not only the small ones.
    pub sort_by: Vec<String>,
}

/// Slices of one partition that become `outputs` file groups.
struct Bin {
    slices: Vec<FileSlice>,
    outputs: usize,
}

pub struct Clustering {
    snapshot: Arc<Snapshot>,
    bins: Vec<Bin>,
    sort_by: Vec<String>,
    scheduled: Option<Instant>,
    runs: bool,
}

/// Writers only estimate sizes, so a file somewhat over the target is left alone.
pub fn is_oversized(slice: &FileSlice, target_bytes: u64) -> bool {
    slice.size() / 3 > target_bytes
}

impl Clustering {
    fn new(context: &Context, snapshot: &Arc<Snapshot>, bins: Vec<Bin>, sort_by: &[String]) -> Result<Self> {
        write::check_supported(context, &snapshot.table)?;
        let (schema, config) = (snapshot.schema()?, &snapshot.table.config);
        Merger::new(config, schema.clone())?;
        let stored = schema.with_meta_columns(false)?;
        let exact = |name: &String| match stored.column(name) {
            Some(column) if !column.arrow_field().data_type().is_nested() => Ok(column.name.clone()),
            Some(_) => Err(err!(Invalid, "cannot sort by {name}, which is nested")),
            None => Err(err!(Invalid, "{} has no column {name}", config.name)
                .suggest(name, stored.columns.iter().map(|column| column.name.as_str()))),
        };
        Ok(Self {
            snapshot: snapshot.clone(),
            bins,
            sort_by: sort_by.iter().map(exact).collect::<Result<_>>()?,
            scheduled: None,
            runs: true,
        })
    }

    pub fn plan(context: &Context, snapshot: &Arc<Snapshot>, options: &ClusterOptions) -> Result<Option<Self>> {
        let config = &snapshot.table.config;
        let target = context.options.value(config, FILE_BYTES_MAX)?.unwrap_or(write::DEFAULT_FILE_BYTES_MAX).max(1);
        let small = context
            .options
            .value(config, SMALL_FILE_BYTES)?
            .filter(|limit| *limit > 0)
            .unwrap_or(write::DEFAULT_SMALL_FILE_BYTES);
        let (mut slices, sorts) = (free_slices(snapshot, &options.partitions)?, !options.sort_by.is_empty());
        if write::is_bucketed(context, snapshot, &slices) {
            return Err(err!(
                Unsupported,
                "{} has a bucket index, so its rows must stay in their file groups",
                config.name
            ));
        }
        slices.retain(|slice| sorts || slice.size() < small || is_oversized(slice, target));
        let mut bins = Vec::new();
        for partition in slices.chunk_by(|a, b| a.group.partition == b.group.partition) {
            let mut rest = partition;
            while !rest.is_empty() {
                let sizes = rest.iter().scan(0, |sum, slice| Some(std::mem::replace(sum, *sum + slice.size())));
                let slices =
                    rest.split_off(..sizes.take_while(|before| *before < INPUT_BYTES_MAX).count()).unwrap_or_default();
                let outputs = slices.iter().map(FileSlice::size).sum::<u64>().div_ceil(target).max(1) as usize;
                let splits = slices.iter().any(|slice| is_oversized(slice, target));
                bins.extend(
                    (sorts || splits || outputs < slices.len()).then(|| Bin { slices: slices.to_vec(), outputs }),
                );
            }
        }
        let plan = Self {
            runs: options.steps != Steps::ScheduleOnly,
            ..Self::new(context, snapshot, bins, &options.sort_by)?
        };
        Ok((!plan.bins.is_empty()).then_some(plan))
    }

    /// A plan that we or another engine scheduled. Its stored paths are absolute, so only its file ids are used.
    pub fn of_pending(context: &Context, snapshot: &Arc<Snapshot>, instant: &Instant) -> Result<Self> {
        let plan =
            snapshot.table.payload::<ReplaceRequest>(instant, State::Requested)?.clustering_plan.unwrap_or_default();
        let strategy = &plan.strategy.strategy_class_name;
        if !strategy.ends_with("SortAndSizeExecutionStrategy") && !strategy.ends_with("SingleFileSortExecutionStrategy")
        {
            return Err(err!(
                Unsupported,
                "the clustering {} uses {strategy}, which lakedeck cannot run",
                instant.time
            )
            .hint("run it with the engine that scheduled it"));
        }
        let live = |info: &SliceInfo| {
            let group = GroupId::new(&info.partition_path, &info.file_id);
            snapshot.group(&group)?.and_then(|group| group.live()).ok_or_else(|| {
                err!(Blocked, "the table has moved past the clustering {}: {group} is no longer live", instant.time)
                    .hint("remove the plan with lakedeck rollback")
            })
        };
        let mut bins = Vec::new();
        for group in &plan.input_groups {
            let slices = group.slices.iter().map(live).collect::<Result<Vec<_>>>()?;
            let partitions = slices.chunk_by(|a, b| a.group.partition == b.group.partition);
            bins.extend(partitions.map(|slices| Bin {
                slices: slices.to_vec(),
                outputs: group.num_output_file_groups.clamp(1, 10_000) as usize,
            }));
        }
        let sort_by = plan.strategy.strategy_params.get(SORT_COLUMNS).map(|list| split_list(list)).unwrap_or_default();
        Ok(Self { scheduled: Some(instant.clone()), ..Self::new(context, snapshot, bins, &sort_by)? })
    }

    fn slices(&self) -> impl Iterator<Item = &FileSlice> {
        self.bins.iter().flat_map(|bin| &bin.slices)
    }

    fn footprint(&self) -> Footprint {
        Footprint { rewritten: self.slices().map(|slice| slice.group.clone()).collect(), ..Footprint::default() }
    }

    /// A plan that is to run at once stays claimed, since a leftover one would block updates to its groups.
    fn schedule(&self, context: &Context) -> Result<(Instant, Option<HeldClaim>)> {
        let _lock = context.lock(&self.snapshot.table)?;
        let table = write::reload_checked(context, &self.snapshot.table, &self.footprint(), None)?;
        let info = |slice: &FileSlice| SliceInfo {
            partition_path: slice.group.partition.clone(),
            file_id: slice.group.file_id.clone(),
            data_file_path: slice.base.as_ref().map(|base| table.storage.locate(&base.path)).unwrap_or_default(),
            delta_file_paths: slice.logs.iter().map(|log| table.storage.locate(&log.path)).collect(),
            bootstrap_file_path: String::new(),
        };
        let group = |bin: &Bin| ClusteringGroup {
            slices: bin.slices.iter().map(info).collect(),
            metrics: BTreeMap::new(),
            num_output_file_groups: bin.outputs as i32,
        };
        let strategy_params = (!self.sort_by.is_empty())
            .then(|| (SORT_COLUMNS.to_string(), self.sort_by.join(",")))
            .into_iter()
            .collect();
        let plan = ClusteringPlan {
            input_groups: self.bins.iter().map(group).collect(),
            strategy: ClusteringStrategy { strategy_class_name: SPARK_STRATEGY.into(), strategy_params },
            extra_metadata: BTreeMap::new(),
            preserve_hoodie_metadata: true,
        };
        let request = ReplaceRequest {
            operation_type: Some("CLUSTER".into()),
            clustering_plan: Some(plan),
            extra_metadata: BTreeMap::new(),
        };
        let action =
            if table.config.version.has_completion_times() { Action::Clustering } else { Action::ReplaceCommit };
        match self.runs {
            true => {
                claim_plan(context, &table, action, request.encode()?, false).map(|(plan, claim)| (plan, Some(claim)))
            }
            false => request_plan(context, &table, action, request.encode()?).map(|plan| (plan, None)),
        }
    }

    fn run(&self, context: &Context, instant: &Instant, held: Option<HeldClaim>) -> Result<CommitMetadata> {
        let (snapshot, table) = (&self.snapshot, &self.snapshot.table);
        let schema = snapshot.schema()?;
        let layout = Layout::new(context, &table.config, &schema, snapshot.has_operation_column()?)?;
        let new_file = |bin: &Bin, index: usize| {
            let group = GroupId::new(&bin.slices[0].group.partition, &format!("{}-0", context.world.new_uuid()));
            (
                join(
                    &group.partition,
                    &base_file_name(
                        &group.file_id,
                        &format!("{index}-0-0"),
                        &instant.time,
                        table.config.base_extension(),
                    ),
                ),
                group,
            )
        };
        let errand = |bin: &Bin| BinErrand {
            slices: bin.slices.clone(),
            files: (0..bin.outputs).map(|index| new_file(bin, index)).collect(),
            sort_by: self.sort_by.clone(),
        };
        let errands: Vec<_> = self.bins.iter().map(errand).collect();
        let (_, commit) = Transaction::run_plan(context, snapshot, (instant, held), self.footprint(), |transaction| {
            let mut commit = CommitMetadata { operation_type: "CLUSTER".into(), ..Default::default() };
            let files =
                errands.iter().flat_map(|errand| &errand.files).map(|(path, _)| (path.clone(), MarkerKind::Create));
            transaction.start(&files.collect::<Vec<_>>(), &commit)?;
            let site = Site { context, snapshot, schema: &schema, layout: &layout, time: &instant.time };
            site.run("clustering", &errands)?.into_iter().for_each(|stat| commit.add(stat));
            commit.replace(self.slices().map(|slice| slice.group.clone()));
            Ok((commit, schema.clone()))
        })?;
        Ok(commit)
    }
}

/// Writes some slices' rows to new file groups, in equal shares.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct BinErrand {
    slices: Vec<FileSlice>,
    files: Vec<(String, GroupId)>,
    sort_by: Vec<String>,
}

fn sort_bytes(context: &Context) -> usize {
    context.memory_bytes / 4
}

impl Errand for BinErrand {
    const NAME: &str = "clustering";

    fn memory_bytes(&self, context: &Context) -> usize {
        let unsorted = self.slices.iter().map(FileSlice::size).sum::<u64>() as usize * 6;
        let sorting = if self.sort_by.is_empty() { 0 } else { sort_bytes(context).min(unsorted) };
        sorting + self.slices.iter().map(write::rewrite_memory_bytes).max().unwrap_or(0)
    }

    fn run(&self, Site { context, snapshot, layout, .. }: Site) -> Result<Vec<WriteStat>> {
        let Self { slices, files, sort_by } = self;
        let scan = {
            let (source, slices, job) = (Source::of(snapshot.clone())?, slices.clone(), context.job.clone());
            move |schema| Scan::of_slices(&source, schema, slices.clone(), &job).map(Scan::read)
        };
        let mut rows_left =
            scan(Arc::new(Schema::empty()))?.map(|batch| Ok(batch?.num_rows())).sum::<Result<usize>>()?;
        let columns = layout.schema.arrow.clone();
        let mut batches =
            sorted(Feed::new(columns.clone(), move || scan(columns.clone())), sort_by, sort_bytes(context))?;
        let (mut stats, mut carried) = (Vec::new(), None);
        for (index, (path, group)) in files.iter().enumerate() {
            let rows = rows_left.div_ceil(files.len() - index);
            if rows == 0 {
                break;
            }
            let (mut writer, mut room) =
                (BaseFileWriter::create(layout, &snapshot.table.storage, path, &context.job)?, rows);
            while let Some(batch) =
                if room > 0 { carried.take().map(Ok).or_else(|| batches.next()).transpose()? } else { None }
            {
                let taken = batch.num_rows().min(room);
                writer.append(&batch.slice(0, taken))?;
                carried = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
                room -= taken;
            }
            stats.push(WriteStat { num_inserts: rows as i64, ..writer.finish(rows as u64)?.stat(group, path) });
            rows_left -= rows;
        }
        if carried.is_some() || batches.any(|batch| batch.map_or(true, |batch| batch.num_rows() > 0)) {
            return Err(err!(Internal, "clustering {} read more rows than it counted", slices[0].group));
        }
        Ok(stats)
    }
}

impl Plan for Clustering {
    fn preview(&self) -> Result<Preview> {
        let table = &self.snapshot.table;
        let counts = table.storage.map(&self.bins, |bin| Ok(base_rows(table, &bin.slices)?.iter().sum::<u64>()))?;
        let rows: Vec<_> = self.bins.iter().zip(counts).collect();
        let size = |bin: &Bin| bin.slices.iter().map(FileSlice::size).sum::<u64>();
        let what = format!(
            "{} of {} into {}",
            count(self.slices().count(), "file group"),
            table.config.name,
            self.bins.iter().map(|bin| bin.outputs).sum::<usize>()
        );
        let title = match (&self.scheduled, self.runs) {
            (Some(instant), _) => format!("Run the pending clustering {} of {what}", instant.time),
            (None, true) => format!("Cluster {what}"),
            (None, false) => format!("Schedule the clustering of {what}"),
        };
        let mut facts = vec![format!(
            "rewrites {} ({})",
            count(rows.iter().map(|row| row.1).sum::<u64>(), "base row"),
            bytes(self.bins.iter().map(size).sum())
        )];
        facts.extend((!self.sort_by.is_empty()).then(|| format!("sorted by {}", self.sort_by.join(", "))));
        facts.push("updates to these groups fail until it has finished".into());
        let details = Listing::of(&rows)
            .text("partition", |row| &row.0.slices[0].group.partition)
            .number("input_groups", |row| row.0.slices.len())
            .number("output_groups", |row| row.0.outputs)
            .number("base_rows", |row| row.1)
            .bytes("bytes", |row| Some(size(row.0)));
        Ok(Preview { title, facts, details: details.finish() })
    }

    fn apply(&self, context: &Context) -> Result<Applied> {
        let (instant, held) = self.scheduled.clone().map_or_else(|| self.schedule(context), |plan| Ok((plan, None)))?;
        let groups = count(self.slices().count(), "file group");
        if !self.runs {
            return Ok(Applied {
                summary: format!("scheduled the clustering of {groups}"),
                instant: Some(instant.time),
            });
        }
        context.stop_holding_lock();
        let commit = self.run(context, &instant, held)?;
        let summary = format!(
            "clustered {groups} into {} with {}",
            commit.stats().count(),
            count(commit.total(|stat| stat.num_writes), "row")
        );
        Ok(Applied { summary, instant: Some(instant.time) })
    }
}
