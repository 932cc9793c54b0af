//! Hands plans to the scheduler, and waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryStreamExt};

use super::codec::Codec;
use super::errands::{Order, Receipt, receipts};
use super::tasks::{Brief, Duty, Tasks, task_error};
use crate::error::{Error, Result, err};
use crate::format::payload::WriteStat;
use crate::job::Job;
use crate::sql::{ScanExec, TASKS_MAX};
use crate::storage::join;
use crate::write::{Cluster, Site};

/// Ballista runs a lost executor's tasks again, but not once the job has ended and only its rows are left to fetch.
const SUBMISSIONS_MAX: usize = 3;
const SHUFFLE_PARTITIONS: usize = 16;
const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
struct Client {
    place: String,
}

/// Nothing is reached until there is work.
pub fn connect(url: &str) -> Result<Arc<dyn Cluster>> {
    let (host, port) = super::address(url)?;
    Ok(Arc::new(Client { place: format!("{host}:{port}") }))
}

impl Client {
    fn explain(&self, error: datafusion::error::DataFusionError) -> Error {
        let told = error.to_string();
        task_error(&told).unwrap_or_else(|| {
            err!(Io, "the cluster at df://{} failed: {}", self.place, told.chars().take(400).collect::<String>())
                .hint("check that lakedeck cluster-node scheduler runs there, with at least one executor")
        })
    }

    /// The rows, once the first of them has come.
    async fn submit(
        self,
        plan: Arc<dyn ExecutionPlan>,
        config: SessionConfig,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let attempt = async || {
            let (url, session) = (format!("http://{}", self.place), uuid::Uuid::new_v4().to_string());
            let (settings, codec) = (config.ballista_config(), Codec::default());
            let mut rows = execute_physical_plan::<PhysicalPlanNode>(
                url,
                &settings,
                plan.clone(),
                &codec,
                session,
                config.clone(),
            )
            .await?;
            rows.try_next().await.map(|first| futures::stream::iter(first.map(Ok)).chain(rows))
        };
        let mut rows = attempt().await;
        for _ in 1..SUBMISSIONS_MAX {
            if rows.as_ref().is_err_and(|error| task_error(&error.to_string()).is_none()) {
                tokio::time::sleep(POLL).await;
                rows = attempt().await;
            }
        }
        let rows = rows.map_err(|error| self.explain(error))?.map_err(move |error| self.explain(error).into());
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), rows)))
    }
}

impl Cluster for Client {
    fn run(&self, site: Site, name: &str, errands: Vec<String>) -> Result<Vec<WriteStat>> {
        let (storage, job, folder) = (&site.snapshot.table.storage, &site.context.job, receipts(site.time));
        let lines: Vec<String> =
            errands.iter().enumerate().map(|(number, errand)| format!("{number} {errand}")).collect();
        let brief = Brief { snapshot: site.snapshot.pin()?, duty: Duty::Errands(Order::of(site, name)?) };
        let (plan, runtime) = (Tasks::over(brief, None, &lines, lines.len().min(TASKS_MAX))?, super::runtime()?);
        let mut submitted = runtime.spawn(self.clone().submit(plan, self.configure(SessionConfig::new())));
        let mut done: BTreeMap<usize, Vec<WriteStat>> = BTreeMap::new();
        loop {
            let ended = runtime.block_on(async { tokio::time::timeout(POLL, &mut submitted).await.ok() });
            let mut fresh: Vec<usize> =
                storage.list_names(&folder)?.iter().filter_map(|entry| entry.name.parse().ok()).collect();
            fresh.retain(|number| !done.contains_key(number));
            let read = |number: &usize| {
                Ok(serde_json::from_slice::<Receipt>(&storage.read(&join(&folder, &number.to_string()))?)?)
            };
            for (number, Receipt { executor, stats }) in fresh.iter().zip(storage.map(&fresh, read)?) {
                job.advance_on(executor);
                done.insert(*number, stats);
            }
            match ended {
                _ if (0..lines.len()).all(|number| done.contains_key(&number)) => {
                    return Ok(done.into_values().flatten().collect());
                }
                Some(Ok(Err(error))) => return Err(error.into()),
                Some(_) => {
                    return Err(err!(Io, "the executors finished, but their files are not in {}", storage.location())
                        .hint("every node must reach the same storage under that name"));
                }
                None => job.check()?,
            }
        }
    }

    fn configure(&self, config: SessionConfig) -> SessionConfig {
        config
            .upgrade_for_ballista()
            .with_target_partitions(SHUFFLE_PARTITIONS)
            .with_ballista_grpc_client_max_message_size(super::MESSAGE_BYTES_MAX as usize)
            .set_usize("ballista.scheduler.max_partitions_per_task", 1)
            .set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false)
    }

    fn query(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &SessionConfig,
        job: &Job,
    ) -> Result<Option<SendableRecordBatchStream>> {
        let shipped = plan.transform_up(|node| match node.downcast_ref::<ScanExec>() {
            Some(scan) => Ok(Transformed::yes(Tasks::of_scan(scan)?)),
            None => Ok(Transformed::no(node)),
        })?;
        if !shipped.transformed {
            return Ok(None);
        }
        let plan = shipped.data;
        if PhysicalPlanNode::try_from_physical_plan(plan.clone(), &Codec::default()).is_err() {
            job.notice(
                "the query ran on this machine, as it uses a file or a function that only the client has".into(),
            );
            return Ok(None);
        }
        let (schema, rows) = (plan.schema(), futures::stream::once(self.clone().submit(plan, config.clone())));
        Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, rows.try_flatten()))))
    }
}
