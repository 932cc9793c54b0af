//! The one operator of ours that runs on executors. Its input has a line of JSON for each file group.
//!
//! Ballista gives a task only its own part of a plan's leaves, and knows how to part an in-memory one.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::errands::Order;
use crate::error::{Error, Result};
use crate::format::schema::conform_batch;
use crate::scan::{Batches, Scan, Source, flatten, into_stream, limited};
use crate::sql::ScanExec;
use crate::table::Pinned;
use crate::write::Context;

const ERROR_MARK: &str = "lakedeck~";

/// This executor's name and settings.
pub(super) static EXECUTOR: OnceLock<(String, Context)> = OnceLock::new();

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Duty {
    Scan { columns: Vec<String>, limit: Option<usize> },
    Errands(Order),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Brief {
    pub snapshot: Pinned,
    pub duty: Duty,
}

#[derive(Debug, Clone)]
pub(super) struct Tasks {
    pub brief: Arc<Brief>,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

/// Ballista passes on only an error's text, quoted several times over.
fn for_the_client(error: DataFusionError) -> DataFusionError {
    let error = Error::from(error).within(format!("on the executor {}", executor().0));
    let code = hex::encode(serde_json::to_vec(&error).unwrap_or_default());
    DataFusionError::Execution(format!("{ERROR_MARK}{code}"))
}

/// A task's own error, as opposed to the cluster's.
pub(super) fn task_error(told: &str) -> Option<Error> {
    let code = told.split_once(ERROR_MARK)?.1.split(|next: char| !next.is_ascii_hexdigit()).next()?;
    serde_json::from_slice(&hex::decode(code).ok()?).ok()
}

pub(super) fn executor() -> &'static (String, Context) {
    EXECUTOR.get_or_init(Default::default)
}

impl Brief {
    /// The columns that a scan may read, under the table's own spelling.
    pub fn stored_schema(&self) -> Result<SchemaRef> {
        Ok(self.snapshot.schema()?.with_meta_columns(false)?.arrow)
    }

    fn columns(&self) -> Result<SchemaRef> {
        let Duty::Scan { columns, .. } = &self.duty else {
            return Ok(Arc::new(Schema::new(vec![Field::new("none", DataType::Int32, true)])));
        };
        let stored = self.stored_schema()?;
        Ok(Arc::new(stored.project(&columns.iter().map(|name| stored.index_of(name)).collect::<Result<Vec<_>, _>>()?)?))
    }
}

impl Tasks {
    pub fn new(
        brief: Arc<Brief>,
        filter: Option<Arc<dyn PhysicalExpr>>,
        input: Arc<dyn ExecutionPlan>,
    ) -> Result<Self> {
        let lower = |field: &Arc<Field>| Field::clone(field).with_name(field.name().to_lowercase());
        let schema = Arc::new(Schema::new(brief.columns()?.fields().iter().map(lower).collect::<Vec<_>>()));
        let parts = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            parts,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self { brief, filter, input, properties: Arc::new(properties) })
    }

    /// Deals the lines out to so many tasks.
    pub fn over(
        brief: Brief,
        filter: Option<Arc<dyn PhysicalExpr>>,
        lines: &[String],
        tasks: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = Arc::new(Schema::new(vec![Field::new("line", DataType::Utf8, false)]));
        let share = |task| {
            let own = StringArray::from_iter_values(lines.iter().skip(task).step_by(tasks));
            Ok(vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(own)])?])
        };
        let input = MemorySourceConfig::try_new_exec(
            &(0..tasks).map(share).collect::<Result<Vec<_>>>()?,
            schema.clone(),
            None,
        )?;
        Ok(Arc::new(Self::new(Arc::new(brief), filter, input)?))
    }

    pub fn of_scan(exec: &ScanExec) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = &exec.scan;
        let columns = scan.schema.fields().iter().map(|field| field.name().clone()).collect();
        let brief = Brief { snapshot: scan.source.snapshot.pin()?, duty: Duty::Scan { columns, limit: exec.limit } };
        let lines = scan.slices.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        Self::over(brief, scan.portable_filter()?, &lines, exec.properties().output_partitioning().partition_count())
    }

    fn run(&self, lines: &RecordBatch) -> Result<Batches> {
        let (brief, mut lines) = (&self.brief, lines.column(0).as_string::<i32>().iter().flatten());
        let limit = match &brief.duty {
            Duty::Errands(order) => {
                // Off Ballista's threads, where a sort could not wait for a runtime of its own.
                let run = || lines.try_for_each(|line| order.run(&brief.snapshot, line));
                let done = std::thread::scope(|scope| scope.spawn(run).join());
                return done
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    .map(|()| Box::new(std::iter::empty()) as Batches);
            }
            Duty::Scan { limit, .. } => *limit,
        };
        let slices = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
        let source = Source::of(brief.snapshot.open(|storage| storage)?)?;
        let scan = Scan::of_slices(&source, brief.columns()?, slices, &executor().1.job)?;
        let (batches, output) = (limited(scan.filtered(self.filter.clone())?.read(), limit), self.schema());
        Ok(Box::new(batches.map(move |batch| conform_batch(&batch?, &output))))
    }
}

impl DisplayAs for Tasks {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Tasks {
    fn name(&self) -> &str {
        "HudiTasks"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.brief.clone(), self.filter.clone(), inputs.pop().unwrap_or(self.input.clone()))?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let tasks = self.clone();
        let results = self.input.execute(partition, context)?.map_ok(move |lines| {
            let (schema, tasks) = (tasks.schema(), tasks.clone());

            into_stream(schema, Box::new(std::iter::once(lines).flat_map(move |lines| flatten(tasks.run(&lines)))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), results.try_flatten().map_err(for_the_client))))
    }
}
