//! The work that a change does on one file group, in a form that another machine can do.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, Layout, run_tasks};
use crate::error::Result;
use crate::format::InstantTime;
use crate::format::payload::WriteStat;
use crate::format::schema::TableSchema;
use crate::job::Job;
use crate::table::Snapshot;

/// What all of an instant's errands share.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub context: &'a Context,
    pub snapshot: &'a Arc<Snapshot>,
    /// The table's columns after the commit.
    pub schema: &'a Arc<TableSchema>,
    pub layout: &'a Layout,
    pub time: &'a InstantTime,
}

pub trait Errand: Serialize + DeserializeOwned + Sync {
    const NAME: &str;

    fn memory_bytes(&self, context: &Context) -> usize;
    /// Writes only files that the instant has announced.
    fn run(&self, site: Site) -> Result<Vec<WriteStat>>;
}

/// Machines that work for this process.
pub trait Cluster: Debug + Send + Sync {
    /// Each errand is JSON, of the kind that `name` tells.
    fn run(&self, site: Site, name: &str, errands: Vec<String>) -> Result<Vec<WriteStat>>;
    /// The settings for planning a query that may go there.
    fn configure(&self, config: SessionConfig) -> SessionConfig;
    /// `None` if the query must run here.
    fn query(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &SessionConfig,
        job: &Job,
    ) -> Result<Option<SendableRecordBatchStream>>;
}

impl Site<'_> {
    pub fn run<E: Errand>(self, stage: &'static str, errands: &[E]) -> Result<Vec<WriteStat>> {
        let context = self.context;
        context.job.start_stage(stage, errands.len() as u64);
        if let Some(cluster) = context.cluster.as_ref().filter(|_| !errands.is_empty()) {
            return cluster.run(self, E::NAME, errands.iter().map(serde_json::to_string).collect::<Result<_, _>>()?);
        }
        let run = |_, errand: &E| errand.run(self).inspect(|_| context.job.advance(1));
        Ok(run_tasks(context, &self.snapshot.table.storage, errands, |errand| errand.memory_bytes(context), run)?
            .concat())
    }
}
