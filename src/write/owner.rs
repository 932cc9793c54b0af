//! Who holds a lock or an instant, and whether they are still alive.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::process::{Process, THIS_PROCESS};
use crate::storage::Storage;

/// Hudi's own limit: two missed beats of a minute each.
pub const HEARTBEAT_EXPIRY_MS: i64 = 120_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

static LIVE_HERE: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    #[serde(flatten)]
    process: Process,
    serial: u64,
}

/// An owner in this process, alive until dropped.
#[derive(Debug)]
pub struct LiveOwner(pub Owner);

impl LiveOwner {
    pub fn new() -> Self {
        let serial = NEXT_SERIAL.fetch_add(1, Relaxed);
        LIVE_HERE.lock().insert(serial);
        Self(Owner { process: THIS_PROCESS.clone(), serial })
    }
}

impl Drop for LiveOwner {
    fn drop(&mut self) {
        LIVE_HERE.lock().remove(&self.0.serial);
    }
}

impl Owner {
    /// On this host the answer is certain. For another, it depends on how long the owner has been silent.
    pub fn is_alive(&self, silent_ms: i64) -> bool {
        if self.process == *THIS_PROCESS {
            return LIVE_HERE.lock().contains(&self.serial);
        }
        self.process.is_running().unwrap_or(silent_ms < HEARTBEAT_EXPIRY_MS)
    }

    pub fn id(&self) -> String {
        format!("{}-{}", self.process.id(), self.serial)
    }

    pub fn describe(&self) -> String {
        self.process.describe()
    }
}

/// Gives a sign of life until dropped.
#[derive(Debug)]
pub struct Heartbeat {
    _stop: mpsc::Sender<()>,
    /// Stops advancing at the first lapse, since others may have acted on it.
    last_ms: Arc<AtomicI64>,
}

impl Heartbeat {
    /// Keeps a file's modification time fresh.
    pub fn start(context: &Context, storage: &Storage, path: &str) -> Self {
        let (storage, path) = (storage.clone(), path.to_string());
        Self::beating(context, move || storage.touch(&path))
    }

    pub fn beating(context: &Context, beat: impl Fn() -> crate::error::Result<()> + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let last_ms = Arc::new(AtomicI64::new(context.world.now_ms()));
        let (world, last) = (context.world.clone(), last_ms.clone());
        std::thread::spawn(move || {
            while stopped.recv_timeout(HEARTBEAT_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                let now_ms = world.now_ms();
                if now_ms - last.load(Relaxed) < HEARTBEAT_EXPIRY_MS && beat().is_ok() {
                    last.store(now_ms, Relaxed);
                }
            }
        });
        Self { _stop: stop, last_ms }
    }

    pub fn has_lapsed(&self, context: &Context) -> bool {
        context.world.now_ms() - self.last_ms.load(Relaxed) >= HEARTBEAT_EXPIRY_MS
    }
}
