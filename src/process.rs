//! lakedeck's processes, as they name themselves in what they leave on storage.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// Identifies the space that process ids belong to. Containers and cloned machines can share a host name.
static HOST: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {} {}", gethostname::gethostname().to_string_lossy(), boot.trim(), namespace.display())
});
pub static THIS_PROCESS: LazyLock<Process> =
    LazyLock::new(|| Process { host: HOST.clone(), pid: std::process::id(), started: start_time(std::process::id()) });

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    host: String,
    pid: u32,
    /// Tells a process from a later one with its id.
    started: Option<u64>,
}

/// `None` for a process that is gone or a zombie, and where there is no `/proc`.
fn start_time(pid: u32) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    fields.get(19).filter(|_| fields[0] != "Z")?.parse().ok()
}

impl Process {
    /// `None` for a process of another host.
    pub fn is_running(&self) -> Option<bool> {
        if self.host != *HOST {
            return None;
        }
        // SAFETY: signal 0 only asks whether the process exists.
        let exists = unsafe { libc::kill(self.pid as i32, 0) } == 0
            || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM);
        // Another user's process may be hidden from `/proc`.
        let is_hidden = || !std::path::Path::new(&format!("/proc/{}", self.pid)).exists();
        Some(exists && (start_time(self.pid) == self.started || is_hidden()))
    }

    /// Fit for a file's name.
    pub fn id(&self) -> String {
        format!("{:x}-{}-{}", crc32fast::hash(self.host.as_bytes()), self.pid, self.started.unwrap_or(0))
    }

    /// The process with that id, if it is one of this host.
    pub fn here(id: &str) -> Option<Self> {
        let (pid, started) = id.split_once('-')?.1.split_once('-')?;
        let started = Some(started.parse().ok()?).filter(|started| *started > 0);
        Some(Self { host: HOST.clone(), pid: pid.parse().ok()?, started }).filter(|process| process.id() == id)
    }

    pub fn describe(&self) -> String {
        format!("lakedeck process {} on {}", self.pid, self.host.split(' ').next().unwrap_or_default())
    }
}
