//! Restore: rolls back every write after a savepoint. Readers see the savepoint's rows once the plan is stored.

use std::sync::Arc;

use super::scrub::{Traces, scrub};
use super::{Applied, Forward, Plan, Preview, reload_unmoved};
use crate::error::{Result, err};
use crate::format::payload::{InstantInfo, Payload, RestoreMetadata, RestorePlan, RollbackMetadata, SavepointMetadata};
use crate::format::{Action, Instant, InstantTime, State};
use crate::listing::Listing;
use crate::table::{Cutoff, Snapshot, Table};
use crate::text::{bytes, count, shell_word};
use crate::write::{self, Context};

pub struct Restore {
    table: Arc<Table>,
    savepoint: InstantTime,
    /// Newest first.
    targets: Vec<Instant>,
    traces: Traces,
}

impl Restore {
    pub fn plan(context: &Context, table: &Arc<Table>, time: &InstantTime) -> Result<Option<Self>> {
        write::check_supported(context, table)?;
        super::savepoint::completed_write(table, time)?;
        let path = shell_word(&table.storage.location()).into_owned();
        let Some(savepoint) = table.timeline.find(time, Action::Savepoint).filter(|savepoint| savepoint.is_completed())
        else {
            return Err(err!(Invalid, "{time} has no savepoint")
                .hint(format!("make one first: lakedeck savepoint {path} {time}")));
        };
        if let Some(later) = table.timeline.completed(Action::Savepoint).find(|later| later.time > *time) {
            return Err(err!(Invalid, "the restore would destroy the later savepoint {}", later.time)
                .hint(format!("delete it first: lakedeck savepoint {path} {} --delete", later.time)));
        }
        if table.timeline.is_before_start(time) && table.archive()?.iter().any(|archived| archived.instant.time > *time)
        {
            return Err(err!(Unsupported, "commits after {time} have been archived, so they cannot be rolled back"));
        }
        Snapshot::at(table, &Cutoff::Requested(time.clone()))?;
        let saved = table.payload::<SavepointMetadata>(savepoint, State::Completed)?.partition_metadata;
        let files = saved.values().flat_map(|saved| {
            let names = saved.savepoint_data_file.iter().filter(|name| !name.starts_with('.'));
            names.map(|name| crate::storage::join(&saved.partition_path, name))
        });
        table.storage.map(&Vec::from_iter(files), |file| match table.storage.exists(file)? {
            true => Ok(()),
            false => Err(err!(Corrupt, "the savepoint's file {} is missing", table.storage.locate(file))
                .hint("restore it from a copy first")),
        })?;
        let targets: Vec<Instant> = table
            .timeline
            .iter()
            .rev()
            .filter(|instant| instant.action.is_write() && instant.time > *time)
            .cloned()
            .collect();
        let traces = Traces::find(table, &targets.iter().map(|target| target.time.clone()).collect::<Vec<_>>())?;
        Ok((!targets.is_empty()).then(|| Self { table: table.clone(), savepoint: time.clone(), targets, traces }))
    }
}

impl Plan for Restore {
    fn preview(&self) -> Result<Preview> {
        let commits: Vec<_> = self
            .targets
            .iter()
            .map(|target| (target, target.is_completed().then(|| self.table.commit(target).ok()).flatten()))
            .collect();
        let facts = vec![
            format!("rolls back {}", count(self.targets.len(), "later instant")),
            format!(
                "deletes {} ({}); they cannot be brought back",
                count(self.traces.deleted.len(), "file"),
                bytes(self.traces.size())
            ),
            "every other writer must be stopped".into(),
        ];
        let details = Listing::of(&commits)
            .text("instant", |(target, _)| &target.time)
            .text("action", |(target, _)| target.action_name())
            .maybe_number("inserts", |(_, commit)| Some(commit.as_ref()?.total(|stat| stat.num_inserts)))
            .maybe_number("updates", |(_, commit)| Some(commit.as_ref()?.total(|stat| stat.num_update_writes)))
            .maybe_number("deletes", |(_, commit)| Some(commit.as_ref()?.total(|stat| stat.num_deletes)));
        Ok(Preview {
            title: format!("Restore {} to {}", self.table.config.name, self.savepoint),
            facts,
            details: details.finish(),
        })
    }

    fn apply(&self, context: &Context) -> Result<Applied> {
        let _lock = context.lock(&self.table)?;
        let table = reload_unmoved(&self.table)?;
        write::check_no_foreign_work(context, &table, &[])?;
        for pending in table.timeline.pending() {
            if !write::is_waiting_plan(&table, pending)? {
                return Err(err!(Conflict, "the {} {} is running", pending.action.name(), pending.time)
                    .hint("stop every writer before a restore"));
            }
        }
        let plan = RestorePlan {
            instants_to_rollback: self.targets.iter().map(InstantInfo::from).collect(),
            savepoint_to_restore_timestamp: self.savepoint.clone(),
        };
        let instant =
            execute(context, &table, Forward::request(context, &table, Action::Restore, plan.encode()?)?, &plan)?;
        Ok(Applied {
            instant: Some(instant),
            summary: format!("restored to {}, rolling back {}", self.savepoint, count(self.targets.len(), "instant")),
        })
    }
}

/// Finishes a pending restore. The caller holds the lock.
pub(super) fn resume(context: &Context, table: &Arc<Table>, instant: &Instant) -> Result<()> {
    execute(context, table, Forward::resume(context, table, instant)?, &table.payload(instant, State::Requested)?)
        .map(drop)
}

fn execute(context: &Context, table: &Arc<Table>, forward: Forward, plan: &RestorePlan) -> Result<InstantTime> {
    let (own, targets) = (forward.instant.time.clone(), &plan.instants_to_rollback);
    let work = || scrub(&context.uncancellable(), table, &own, targets, false);
    forward.run(context, table, work, |_, result: RollbackMetadata| {
        let metadata = RestoreMetadata {
            start_restore_time: own.clone(),
            time_taken_in_millis: result.time_taken_in_millis,
            instants_to_rollback: result.commits_rollback.clone(),
            restore_instant_info: targets.clone(),
            hoodie_restore_metadata: targets
                .first()
                .map(|newest| (newest.commit_time.to_string(), vec![result]))
                .into_iter()
                .collect(),
        };
        metadata.encode()
    })
}
