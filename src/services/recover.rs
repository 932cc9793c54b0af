//! Finishes or undoes what dead lakedeck processes left. Other engines' instants are never touched here.

use std::sync::Arc;

use super::{clean, restore, rollback};
use crate::error::Result;
use crate::format::{Action, Instant, State};
use crate::table::Table;
use crate::write::{self, Claim, Context};

/// Returns the table as it stands afterwards.
pub fn recover(context: &Context, table: Arc<Table>) -> Result<Arc<Table>> {
    let claims = Claim::list(context, &table)?;
    // A large file takes long to write, but only under a live claim.
    let is_idle = claims.iter().all(|claim| !claim.is_alive);
    table
        .storage
        .remove_dead_drafts(|began_ms| is_idle && context.world.now_ms() - began_ms > write::HEARTBEAT_EXPIRY_MS)?;
    context.remove_dead_turns(&table)?;
    if claims.iter().all(|claim| claim.is_alive) {
        return Ok(table);
    }
    write::check_any_version(context, &table)?;
    let (_lock, context) = (context.lock(&table)?, context.uncancellable());
    // Newest first: a rollback or restore removes earlier instants itself.
    for claim in Claim::list(&context, &table)?.iter().rev().filter(|claim| !claim.is_alive) {
        let now = table.reload()?;
        let found = now.timeline.find(&claim.instant.time, claim.instant.action);
        let (time, action) = (&claim.instant.time, claim.instant.action);
        match found {
            _ if action == Action::Indexing => write::metadata::resume_indexing(&context, &now, &claim.instant)?,
            Some(instant) if instant.is_completed() => Claim::release(&now, instant)?,
            None if !action.is_write() || is_archived(&now, &claim.instant)? => Claim::release(&now, &claim.instant)?,
            Some(instant) if !action.is_write() => {
                finish(&context, &now, instant)?;
                context.job.notice(format!("finished the {} {time}, which a stopped process had begun", action.name()));
            }
            _ => {
                write::undo(&context, &now, &claim.instant, claim.keeps_plan)?;
                if found.is_some_and(|instant| !claim.keeps_plan || instant.state == State::Inflight) {
                    context.job.notice(format!("undid the {} {time}, which a stopped process had left", action.name()));
                }
            }
        }
    }
    table.reload()
}

/// Another engine may have archived a commit whose claim outlived it, and then its marked files are live.
fn is_archived(table: &Table, instant: &Instant) -> Result<bool> {
    Ok(table.timeline.is_before_start(&instant.time)
        && table.archive()?.iter().any(|archived| archived.instant.time == instant.time))
}

/// Ends a pending instant that writes no data files. The caller holds the lock.
pub(super) fn finish(context: &Context, table: &Arc<Table>, instant: &Instant) -> Result<()> {
    match instant.action {
        Action::Clean => clean::resume(context, table, instant),
        Action::Rollback => rollback::resume(context, table, instant),
        Action::Restore => restore::resume(context, table, instant),
        _ => table
            .storage
            .delete_durably(&[table.instant_path(instant, State::Inflight)])
            .and_then(|()| Claim::release(table, instant)),
    }
}
