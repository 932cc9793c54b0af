//! The execution plan of a table scan. It carries file slices and merges them as it runs.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};

use super::query::relabel;
use crate::scan::{Run, Scan, into_stream, limited};

/// Below this, one worker is as fast, and returns rows in a stable order.
const PARALLEL_BYTES_MIN: u64 = 4 << 20;

/// On a cluster each file group is a task, up to this many; the scheduler copies the plan for each.
pub const TASKS_MAX: usize = 2048;

pub struct ScanExec {
    pub scan: Arc<Scan>,
    run: Arc<Run>,
    pub limit: Option<usize>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    /// `workers` is `None` on a cluster.
    pub fn new(scan: Arc<Scan>, schema: SchemaRef, limit: Option<usize>, workers: Option<usize>) -> Self {
        let is_large =
            scan.slices.len() > 64 || scan.slices.iter().map(|slice| slice.size()).sum::<u64>() > PARALLEL_BYTES_MIN;
        let partitioning = Partitioning::UnknownPartitioning(match workers {
            _ if limit.is_some() && scan.filter().is_none() => 1,
            Some(workers) => {
                if is_large {
                    workers
                } else {
                    1
                }
            }
            None => scan.slices.len().clamp(1, TASKS_MAX),
        });
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self { run: scan.start(), scan, limit, properties }
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let scan = &self.scan;
        let columns: Vec<&str> = scan.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let facts = [
            Some(format!("table={}", scan.source.snapshot.table.config.name)),
            Some(format!("slices={}", scan.slices.len())),
            Some(format!("columns=[{}]", columns.join(", "))),
            scan.filter().map(|filter| format!("filter={filter}")),
            self.limit.map(|limit| format!("limit={limit}")),
            Some(scan.skipped.to_string())
                .filter(|skipped| !skipped.is_empty())
                .map(|skipped| format!("skipped=[{skipped}]")),
        ];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        match format {
            DisplayFormatType::TreeRender => f.write_str(&facts.join("\n")),
            _ => write!(f, "HudiScan: {}", facts.join(", ")),
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "HudiScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// A recursive query runs its scans again.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            scan: self.scan.clone(),
            run: self.scan.start(),
            limit: self.limit,
            properties: self.properties.clone(),
        }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (output, batches) = (self.schema(), limited(self.run.worker(), self.limit));
        Ok(into_stream(self.schema(), Box::new(batches.map(move |batch| relabel(&batch?, &output)))))
    }

    /// Only ever estimates, for choosing a join's sides: exact figures would let `count(*)` skip the merge.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let bytes = self.scan.slices.iter().map(|slice| slice.size()).sum::<u64>() as usize;
        let statistics = Statistics::new_unknown(&self.schema()).with_total_byte_size(Precision::Inexact(bytes * 2));
        Ok(Arc::new(statistics.with_num_rows(Precision::Inexact(bytes / 64 + 1))))
    }
}
