//! The table lock: a lease on object stores, and elsewhere Hudi's file-system lock, a file that exists while it is held.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Context;

use super::lease::{LEASE_PATH, Lease};
use super::owner::{Heartbeat, LiveOwner, Owner};
use crate::error::{Kind, Result, err, optional};
use crate::format::config::LAKEDECK_FOLDER;
use crate::format::options::{LOCK_EXPIRE_MINUTES, LOCK_PATH, LOCK_PROVIDER, LOCK_WAIT_MS};
use crate::storage::{Put, Storage, join};
use crate::table::Table;

const DEFAULT_PATH: &str = ".hoodie/lock";
const FILE_LOCK_PROVIDER: &str = "org.apache.hudi.client.transaction.lock.FileSystemBasedLockProvider";
const LEASE_PROVIDER: &str = "org.apache.hudi.client.transaction.lock.StorageBasedLockProvider";
/// Of the lock that is held while a stale one is deleted.
const TURN_SUFFIX: &str = ".break";
const DEFAULT_WAIT_MS: u64 = 120_000;

/// Held until dropped.
#[derive(Debug)]
pub struct TableLock {
    table: String,
    /// lakedeck's processes always meet at the default path; a lock shared with another engine may lie elsewhere.
    files: Vec<LockFile>,
    lease: Option<Lease>,
}

/// Hudi's name for the lock that lakedeck takes on this store.
pub fn own_provider(storage: &Storage) -> &'static str {
    if storage.can_swap() { LEASE_PROVIDER } else { FILE_LOCK_PROVIDER }
}

#[derive(Debug)]
struct LockFile {
    storage: Storage,
    path: String,
    owner: LiveOwner,
    heartbeat: Heartbeat,
}

struct Waiting<'a> {
    context: &'a Context,
    table: &'a Table,
    deadline: Instant,
}

impl Context {
    /// Whether the user has named a lock that other engines take too.
    pub fn shares_lock(&self, table: &Table) -> Result<bool> {
        Ok(self.shared_provider(table)?.is_some())
    }

    fn shared_provider(&self, table: &Table) -> Result<Option<&'static str>> {
        let usable = [FILE_LOCK_PROVIDER, own_provider(&table.storage)];
        let stored = table.config.properties.get(LOCK_PROVIDER).filter(|name| usable.contains(name));
        let Some(name) = self.options.get(LOCK_PROVIDER).or(stored) else { return Ok(None) };
        match usable.into_iter().find(|provider| provider.rsplit('.').next() == name.rsplit('.').next()) {
            None if !name.ends_with("InProcessLockProvider") => {
                Err(err!(Unsupported, "lakedeck cannot take the lock {LOCK_PROVIDER}={name} on this store")
                    .hint(format!("let every writer use {}", usable[1])))
            }
            provider => Ok(provider),
        }
    }

    pub fn check_may_change(&self) -> Result<()> {
        if self.read_only {
            Err(err!(Invalid, "changes are off").hint("start lakedeck without --read-only"))
        } else {
            Ok(())
        }
    }

    /// Holds the lock until `stop_holding_lock`.
    pub fn hold_lock(&self, table: &Table) -> Result<()> {
        *self.pinned_lock.lock() = Some(self.lock(table)?);
        Ok(())
    }

    /// Clears up after processes that were killed just as they had deleted a stale lock.
    pub fn remove_dead_turns(&self, table: &Table) -> Result<()> {
        let (storage, waiting) = (&table.storage, Waiting { context: self, table, deadline: Instant::now() });
        for turn in storage.list_names(LAKEDECK_FOLDER)?.iter().filter(|entry| entry.name.ends_with(TURN_SUFFIX)) {
            let path = join(LAKEDECK_FOLDER, &turn.name);
            if waiting.examine(storage, &path)?.is_some_and(|(_, is_stale)| is_stale) {
                // With the table's lock in hand there is no stale one left to take turns at.
                self.lock(table).and_then(|_lock| storage.delete(&path))?;
            }
        }
        Ok(())
    }

    pub fn stop_holding_lock(&self) {
        self.pinned_lock.lock().take();
    }

    pub fn lock(&self, table: &Table) -> Result<Arc<TableLock>> {
        self.check_may_change()?;
        let location = table.storage.location();
        if let Some(held) = self.held_lock.lock().upgrade().filter(|held| held.table == location) {
            return Ok(held);
        }
        let wait = Duration::from_millis(self.options.value(&table.config, LOCK_WAIT_MS)?.unwrap_or(DEFAULT_WAIT_MS));
        let waiting = Waiting { context: self, table, deadline: Instant::now() + wait };
        let lease = table.storage.can_swap().then(|| waiting.take_lease()).transpose()?;
        let shares_file = self.shared_provider(table)? == Some(FILE_LOCK_PROVIDER);
        let mut files = Vec::new();
        if lease.is_none() || shares_file {
            files.push(waiting.acquire(&table.storage, DEFAULT_PATH)?);
        }
        if let Some(folder) = self.options.text(&table.config, LOCK_PATH).filter(|_| shares_file) {
            let folder = Storage::open(folder)?;
            if folder.locate("lock") != table.storage.locate(DEFAULT_PATH) {
                files.push(waiting.acquire(&folder, "lock")?);
            }
        }
        let lock = Arc::new(TableLock { table: location, files, lease });
        *self.held_lock.lock() = Arc::downgrade(&lock);
        Ok(lock)
    }
}

impl TableLock {
    /// Fails if the lock may have passed to someone else, as after a long suspension.
    pub fn check_held(&self, context: &Context) -> Result<()> {
        if let Some(lease) = &self.lease
            && !lease.is_held(context)?
        {
            return Err(err!(Conflict, "the lock {}/{LEASE_PATH} was lost", self.table));
        }
        for file in &self.files {
            if file.heartbeat.has_lapsed(context)
                || holder(&file.storage, &file.path)?.flatten().as_ref() != Some(&file.owner.0)
            {
                return Err(err!(Conflict, "the lock {} was lost", file.storage.locate(&file.path)));
            }
        }
        Ok(())
    }
}

/// `Some(None)` for a lock that another engine holds.
fn holder(storage: &Storage, path: &str) -> Result<Option<Option<Owner>>> {
    Ok(optional(storage.read(path))?.map(|content| serde_json::from_slice(&content).ok()))
}

impl Waiting<'_> {
    fn take_lease(&self) -> Result<Lease> {
        let (storage, mut attempt) = (&self.table.storage, 0);
        loop {
            match Lease::try_take(self.context, storage)? {
                Ok(lease) => return Ok(lease),
                Err(holder) => {
                    self.pause(attempt, &holder, &storage.locate(LEASE_PATH), "its lease ends within 5 minutes")?
                }
            }
            attempt += 1;
        }
    }

    fn pause(&self, attempt: u64, holder: &str, lock: &str, if_stopped: &str) -> Result<()> {
        if Instant::now() > self.deadline {
            return Err(err!(Blocked, "{holder} holds the lock {lock}")
                .hint(format!("wait for it, or raise {LOCK_WAIT_MS}; if its writer has stopped, {if_stopped}")));
        }
        let step_ms = if self.table.storage.is_distant() { 10 } else { 1 };
        std::thread::sleep(Duration::from_millis((1 + attempt.min(20)) * step_ms));
        self.context.job.check()
    }

    fn acquire(&self, storage: &Storage, path: &str) -> Result<LockFile> {
        let owner = LiveOwner::new();
        let mut seems_free = true;
        for attempt in 0u64.. {
            // Reading costs far less than a write that fails.
            if std::mem::take(&mut seems_free) {
                match storage.put(path, serde_json::to_vec(&owner.0)?, Put::Create) {
                    Err(error) if error.kind == Kind::AlreadyExists => {}
                    Err(error) => return Err(error),
                    Ok(()) => break,
                }
            }
            let Some((held_by, stale)) = self.examine(storage, path)? else {
                seems_free = true;
                continue;
            };
            // A request that was sent twice finds its own file.
            if held_by.as_ref() == Some(&owner.0) {
                break;
            } else if stale {
                // Of all who find a lock stale, only one may delete it, or the second would delete the first one's.
                let name = held_by.as_ref().map_or("foreign".into(), Owner::id);
                let _turn = self.acquire(&self.table.storage, &format!("{LAKEDECK_FOLDER}/{name}{TURN_SUFFIX}"))?;
                if self.examine(storage, path)? == Some((held_by, true)) {
                    storage.delete(path)?;
                }
            } else {
                let name = held_by.as_ref().map_or("another engine".into(), Owner::describe);
                self.pause(attempt, &name, &storage.locate(path), "delete that file")?;
            }
        }
        let heartbeat = Heartbeat::start(self.context, storage, path);
        Ok(LockFile { storage: storage.clone(), path: path.into(), owner, heartbeat })
    }

    /// The holder, and whether the lock is stale; `None` if it is free.
    fn examine(&self, storage: &Storage, path: &str) -> Result<Option<(Option<Owner>, bool)>> {
        let (Some(held_by), Some(file)) = (holder(storage, path)?, storage.stat(path)?) else { return Ok(None) };
        let silent_ms = self.context.world.now_ms() - file.modified_ms;
        let expire_minutes: i64 = self.context.options.value(&self.table.config, LOCK_EXPIRE_MINUTES)?.unwrap_or(0);
        let stale = held_by
            .as_ref()
            .map_or(expire_minutes > 0 && silent_ms > expire_minutes * 60_000, |owner| !owner.is_alive(silent_ms));
        Ok(Some((held_by, stale)))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // If this fails, the next writer finds the owner dead and breaks the lock.
        if holder(&self.storage, &self.path).is_ok_and(|held_by| held_by.flatten().as_ref() == Some(&self.owner.0)) {
            let _ = self.storage.delete(&self.path);
        }
    }
}
