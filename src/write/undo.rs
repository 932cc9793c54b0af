//! Removes what one of our own instants wrote before it committed.
//!
//! Order: the metadata table's commit, the marked files, the timeline files, the claim. A crash after any step
//! leaves the instant pending or gone, with its claim, and the next writer runs this again.

use std::collections::BTreeSet;

use super::{Claim, Context, markers};
use crate::error::Result;
use crate::format::log::{BlockKind, Header, encode_block};
use crate::format::names::log_file_name;
use crate::format::{GroupId, Instant, InstantTime, State};
use crate::storage::{Put, join, split};
use crate::table::Table;

/// With `keeps_plan` the instant returns to requested. The caller holds the lock.
pub fn undo(context: &Context, table: &Table, instant: &Instant, keeps_plan: bool) -> Result<()> {
    super::metadata::undo(table, &instant.time)?;
    let files = markers::read(table, &instant.time)?;
    table.storage.delete_in_any_order(&files)?;
    let partitions: BTreeSet<&str> = files.iter().map(|path| split(path).0).collect();
    table.storage.map(&Vec::from_iter(partitions), |partition| {
        super::partitions::remove_if_made_by(context, table, partition, instant)
    })?;
    let states = if keeps_plan { &[State::Inflight][..] } else { &[State::Inflight, State::Requested] };
    table
        .storage
        .delete_durably(&states.iter().map(|state| table.instant_path(instant, *state)).collect::<Vec<_>>())?;
    Claim::release(table, instant)
}

/// Before version 8: adds a log to a slice whose one block cancels the blocks of `target`.
pub fn cancel_blocks(
    table: &Table,
    group: &GroupId,
    base: &InstantTime,
    own: &InstantTime,
    target: &InstantTime,
) -> Result<(String, u64)> {
    let path = join(
        &group.partition,
        &log_file_name(&group.file_id, base, super::next_log_version(table, group, base)?, "1-0-1"),
    );
    let mut block = Vec::new();
    encode_block(
        &mut block,
        BlockKind::Command,
        &[
            (Header::InstantTime, own.as_str()),
            (Header::TargetInstantTime, target.as_str()),
            (Header::CommandType, "0"),
        ],
        &[],
    );
    let size = block.len() as u64;
    table.storage.put(&path, block, Put::Create).map(|()| (path, size))
}
