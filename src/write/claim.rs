//! Records of the instants that lakedeck owns. A pending instant without one belongs to another engine.
//!
//! A claim is written before its instant and deleted after everything else, so recovery can start from the claims.

use serde::{Deserialize, Serialize};

use super::Context;
use super::owner::{Heartbeat, LiveOwner, Owner};
use crate::error::{Result, optional};
use crate::format::config::LAKEDECK_FOLDER;
use crate::format::{Action, Instant, InstantTime};
use crate::storage::Put;
use crate::table::Table;

pub fn heartbeat_path(time: &InstantTime) -> String {
    format!(".hoodie/.heartbeat/{time}")
}

fn claim_path(instant: &Instant) -> String {
    format!("{LAKEDECK_FOLDER}/{}.{}", instant.time, instant.action.name())
}

#[derive(Serialize, Deserialize)]
struct Record {
    owner: Owner,
    keeps_plan: bool,
}

/// A claim as found on storage.
#[derive(Debug, Clone)]
pub struct Claim {
    pub instant: Instant,
    pub owner: Owner,
    /// Undoing the instant leaves its plan requested.
    pub keeps_plan: bool,
    pub is_alive: bool,
}

impl Claim {
    pub fn covers(&self, instant: &Instant) -> bool {
        self.instant.time == instant.time && self.instant.action == instant.action
    }

    pub fn list(context: &Context, table: &Table) -> Result<Vec<Self>> {
        let mut claims = Vec::new();
        for entry in table.storage.list(LAKEDECK_FOLDER)? {
            let named = entry
                .name
                .split_once('.')
                .and_then(|(time, action)| Some((InstantTime::parse(time)?, Action::parse(action)?)));
            let Some(instant) = named.map(|(time, action)| Instant::requested(time, action)) else { continue };
            let Some(content) = optional(table.storage.read(&claim_path(&instant)))? else { continue };
            let Ok(Record { owner, keeps_plan }) = serde_json::from_slice(&content) else { continue };
            let beat_ms = table.storage.stat(&heartbeat_path(&instant.time))?.map_or(0, |file| file.modified_ms);
            let is_alive = owner.is_alive(context.world.now_ms() - beat_ms.max(entry.modified_ms));
            claims.push(Self { instant, owner, keeps_plan, is_alive });
        }
        claims.sort_by(|a, b| a.instant.time.cmp(&b.instant.time));
        Ok(claims)
    }

    /// Deletes what accompanies an instant while it runs, the claim last.
    pub fn release(table: &Table, instant: &Instant) -> Result<()> {
        if instant.action.is_write() {
            super::markers::delete(table, &instant.time)?;
        }
        table.storage.delete(&heartbeat_path(&instant.time))?;
        table.storage.delete(&claim_path(instant))
    }
}

/// A claim of this process. Dropped without `Claim::release`, it is left for recovery.
#[derive(Debug)]
pub struct HeldClaim {
    _owner: LiveOwner,
    pub heartbeat: Heartbeat,
}

impl HeldClaim {
    /// The caller holds the table lock.
    pub fn take(context: &Context, table: &Table, instant: &Instant, keeps_plan: bool) -> Result<Self> {
        let (owner, storage, beat) = (LiveOwner::new(), &table.storage, heartbeat_path(&instant.time));
        let mode = if storage.exists(&claim_path(instant))? { Put::Replace } else { Put::Create };
        storage.put(&claim_path(instant), serde_json::to_vec(&Record { owner: owner.0.clone(), keeps_plan })?, mode)?;
        storage.delete(&beat)?;
        storage.put(&beat, Vec::new(), Put::Transient)?;
        Ok(Self { _owner: owner, heartbeat: Heartbeat::start(context, storage, &beat) })
    }
}
