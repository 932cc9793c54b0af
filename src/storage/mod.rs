//! Files under a root, on any store.
//!
//! Calls block. A file appears whole or not at all, and is durable when the call that wrote it returns.

mod aws_profile;
mod cloud;
mod hdfs;
mod local;
mod object;
mod overlap;
mod remote;
mod repeated;

use std::fmt::Debug;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use local::LocalStore;
pub use object::cause;
pub use remote::wait;

use crate::error::{Result, Within, err};
use crate::process::Process;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
    pub modified_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Put {
    /// Fail with `AlreadyExists` if the file is there.
    Create,
    Replace,
    /// As `Create`, for locks, heartbeats and the like, which mean nothing after a power cut.
    Transient,
}

/// A file being written. Dropping it without `finish` leaves nothing.
pub trait Upload: Write + Send {
    fn finish(self: Box<Self>) -> Result<()>;
}

/// One state of a file, as its store names it.
#[derive(Debug, Clone)]
pub struct Revision(object_store::UpdateVersion);

/// Replacing a file on condition, which only object stores can do.
pub trait Swap {
    fn read_revision(&self, path: &str) -> Result<(Bytes, Revision)>;
    /// Fails with `AlreadyExists` unless the file is at that revision, or absent if none is given.
    fn swap(&self, path: &str, content: Bytes, expected: Option<Revision>) -> Result<Revision>;
}

/// Paths are absolute within the store.
pub trait Store: Debug + Send + Sync {
    /// A missing folder is empty. Without `details`, sizes and times may be zero.
    fn list(&self, folder: &str, details: bool) -> Result<Vec<Entry>>;
    fn stat(&self, path: &str) -> Result<Option<Entry>>;
    fn read(&self, path: &str) -> Result<Bytes>;
    fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
    fn put(&self, path: &str, content: Bytes, mode: Put) -> Result<()>;
    /// Starts a file that must not exist yet.
    fn upload(&self, path: &str) -> Result<Box<dyn Upload>>;
    /// Sets an existing file's modification time to now.
    fn touch(&self, path: &str) -> Result<()>;
    /// A missing file is no error.
    fn delete(&self, path: &str) -> Result<()>;
    /// Durable when it returns. Nothing may be at `to`.
    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.put(to, self.read(from)?, Put::Create).and_then(|()| self.delete(from))
    }
    /// Makes earlier deletions in a folder durable.
    fn sync_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }
    fn create_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }
    /// Does nothing unless the folder is empty.
    fn remove_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }
    /// A store whose files need a name while they are written can keep those drafts in one folder.
    fn drafting_in(&self, _folder: &str) -> Option<Arc<dyn Store>> {
        None
    }
    /// What is in that folder now, by full path, with the id of the process that began each.
    fn drafts(&self) -> Result<Vec<(Entry, String)>> {
        Ok(Vec::new())
    }
    fn swapping(&self) -> Option<&dyn Swap> {
        None
    }
    /// In the names of files and folders.
    fn allows_colons(&self) -> bool {
        true
    }
    /// Whether a call spends its time waiting for a network.
    fn is_distant(&self) -> bool {
        false
    }
    /// What stands before a path in its URL; empty for local files.
    fn origin(&self) -> &str {
        ""
    }
}

#[derive(Debug, Clone)]
pub struct Storage {
    store: Arc<dyn Store>,
    root: Arc<str>,
    /// Set by `for_attempt`.
    witness: Option<Arc<str>>,
}

impl Storage {
    /// Opens a path or URL. A trailing `/*/*`, as old Spark jobs write it, is dropped.
    pub fn open(location: &str) -> Result<Self> {
        let mut location = location;
        while let Some(shorter) = location.trim_end_matches('/').strip_suffix("/*") {
            location = shorter;
        }
        let path = match url_parts(location) {
            Some((scheme, rest)) => return remote::open(scheme, rest).map(|(store, root)| Self::new(store, &root)),
            None => ["file://", "file:"].iter().find_map(|scheme| location.strip_prefix(scheme)).unwrap_or(location),
        };
        let absolute = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path)).within(location)?;
        let root = absolute.to_str().ok_or_else(|| err!(Invalid, "{location}: the path is not valid UTF-8"))?;
        Ok(Self::new(Arc::new(LocalStore), root))
    }

    pub fn new(store: Arc<dyn Store>, root: &str) -> Self {
        Self { store, root: root.trim_end_matches('/').into(), witness: None }
    }

    pub fn child(&self, path: &str) -> Result<Self> {
        Ok(Self::new(self.store.clone(), &self.resolve(path)?))
    }

    /// Keeps unfinished files in a folder below the root, unless a folder has been chosen already.
    pub fn drafting_in(&self, folder: &str) -> Self {
        Self { store: self.store.drafting_in(&self.join(folder)).unwrap_or_else(|| self.store.clone()), ..self.clone() }
    }

    /// Removes unfinished files of dead processes. For those of other hosts, `is_dead` judges by the time they began.
    pub fn remove_dead_drafts(&self, is_dead: impl Fn(i64) -> bool) -> Result<()> {
        for (draft, maker) in self.store.drafts().within(self.location())? {
            let is_running = Process::here(&maker).and_then(|process| process.is_running());
            if is_running.map_or_else(|| is_dead(draft.modified_ms), |is_running| !is_running) {
                self.store.delete(&draft.name).within(&draft.name)?;
            }
        }
        Ok(())
    }

    /// The folder above, and this root's name in it.
    pub fn parent(&self) -> Option<(Self, &str)> {
        let (above, name) = self.root.rsplit_once('/')?;
        Some((Self::new(self.store.clone(), above), name))
    }

    pub fn is_local(&self) -> bool {
        self.store.origin().is_empty()
    }

    pub fn is_distant(&self) -> bool {
        self.store.is_distant()
    }

    pub fn allows_colons(&self) -> bool {
        self.store.allows_colons()
    }

    pub fn can_swap(&self) -> bool {
        self.store.swapping().is_some()
    }

    /// The full path or URL of a file, as people and other engines know it.
    pub fn locate(&self, path: &str) -> String {
        format!("{}{}", self.store.origin(), self.join(path))
    }

    pub fn location(&self) -> String {
        self.locate("")
    }

    fn join(&self, path: &str) -> String {
        match (self.root.is_empty(), path.is_empty()) {
            (false, true) => self.root.to_string(),
            _ => format!("{}/{path}", self.root),
        }
    }

    /// Names come from stored plans and from users' values, so none may climb out of the root.
    fn resolve(&self, path: &str) -> Result<String> {
        if path.starts_with('/') || path.split('/').any(|segment| segment == "..") {
            return Err(err!(Invalid, "the path {path} leads outside {}", self.location()));
        }
        Ok(self.join(path))
    }

    fn call<T>(&self, path: &str, call: impl FnOnce(&dyn Store, &str) -> Result<T>) -> Result<T> {
        call(self.store.as_ref(), &self.resolve(path)?).map_err(|error| error.within(self.locate(path)))
    }

    pub fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        self.call(folder, |store, path| store.list(path, true))
    }

    /// Quicker than `list` where sizes and times cost a call each.
    pub fn list_names(&self, folder: &str) -> Result<Vec<Entry>> {
        self.call(folder, |store, path| store.list(path, false))
    }

    /// Every file below a folder, with its path from that folder as its name.
    pub fn list_deep(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut files = Vec::new();
        for entry in self.list(folder)? {
            if entry.is_dir {
                let below = self.list_deep(&join(folder, &entry.name))?;
                files.extend(below.into_iter().map(|file| Entry { name: join(&entry.name, &file.name), ..file }));
            } else {
                files.push(entry);
            }
        }
        Ok(files)
    }

    pub fn stat(&self, path: &str) -> Result<Option<Entry>> {
        self.call(path, |store, path| store.stat(path))
    }

    pub fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.stat(path)?.is_some())
    }

    pub fn read(&self, path: &str) -> Result<Bytes> {
        self.call(path, |store, path| store.read(path))
    }

    pub fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.call(path, |store, path| store.read_ranges(path, ranges))
    }

    pub fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(path, &[range])?.pop().unwrap_or_default())
    }

    pub fn put(&self, path: &str, content: impl Into<Bytes>, mode: Put) -> Result<()> {
        match (mode, &self.witness) {
            (Put::Replace, _) => self.delete_checksum(path)?,
            (_, Some(witness)) => return self.put_once(path, content.into(), witness),
            _ => {}
        }
        self.call(path, |store, path| store.put(path, content.into(), mode))
    }

    pub fn read_revision(&self, path: &str) -> Result<(Bytes, Revision)> {
        self.call(path, |store, path| swapping(store)?.read_revision(path))
    }

    pub fn swap(&self, path: &str, content: impl Into<Bytes>, expected: Option<Revision>) -> Result<Revision> {
        self.call(path, |store, path| swapping(store)?.swap(path, content.into(), expected))
    }

    pub fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        match self.witness {
            Some(_) => Ok(Box::new(repeated::Gathered(self.clone(), path.into(), Vec::new()))),
            None => self.call(path, |store, path| store.upload(path)),
        }
    }

    pub fn touch(&self, path: &str) -> Result<()> {
        self.call(path, |store, path| store.touch(path))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.delete_checksum(path)?;
        self.call(path, |store, path| store.delete(path))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.delete_checksum(from)?;
        self.call(from, |store, from| store.rename(from, &self.resolve(to)?))
    }

    /// Hadoop keeps a checksum beside each local file, and rejects a file that no longer matches it.
    fn delete_checksum(&self, path: &str) -> Result<()> {
        if !self.is_local() {
            return Ok(());
        }
        let (folder, name) = split(path);
        self.call(&join(folder, &format!(".{name}.crc")), |store, path| store.delete(path))
    }

    /// Deletes files in turn, so that they stay deleted after a power cut.
    pub fn delete_durably<S: AsRef<str>>(&self, paths: &[S]) -> Result<()> {
        paths.iter().try_for_each(|path| self.delete(path.as_ref()))?;
        self.sync_folders_of(paths)
    }

    /// As `delete_durably`, but side by side.
    pub fn delete_in_any_order<S: AsRef<str> + Sync>(&self, paths: &[S]) -> Result<()> {
        self.map(paths, |path| self.delete(path.as_ref()))?;
        self.sync_folders_of(paths)
    }

    fn sync_folders_of<S: AsRef<str>>(&self, paths: &[S]) -> Result<()> {
        let folders: std::collections::BTreeSet<&str> = paths.iter().map(|path| split(path.as_ref()).0).collect();
        folders.into_iter().try_for_each(|folder| self.call(folder, |store, path| store.sync_folder(path)))
    }

    pub fn delete_tree(&self, folder: &str) -> Result<()> {
        let (folders, files): (Vec<_>, Vec<_>) = self.list_names(folder)?.into_iter().partition(|entry| entry.is_dir);
        folders.iter().try_for_each(|entry| self.delete_tree(&join(folder, &entry.name)))?;
        self.map(&files, |entry| self.call(&join(folder, &entry.name), |store, path| store.delete(path)))?;
        self.remove_folder(folder)
    }

    pub fn create_folder(&self, folder: &str) -> Result<()> {
        self.call(folder, |store, path| store.create_folder(path))
    }

    /// For a folder that Hadoop must find even while it is empty, which on an object store takes a file.
    pub fn keep_folder(&self, folder: &str) -> Result<()> {
        if self.can_swap() {
            self.put(&join(folder, ".keep"), Bytes::new(), Put::Replace)
        } else {
            self.create_folder(folder)
        }
    }

    pub fn remove_folder(&self, folder: &str) -> Result<()> {
        self.call(folder, |store, path| store.remove_folder(path))
    }
}

fn swapping(store: &dyn Store) -> Result<&dyn Swap> {
    store.swapping().ok_or_else(|| err!(Unsupported, "this store cannot replace a file on condition"))
}

/// A URL's scheme and the rest; `None` for a local path.
pub fn url_parts(location: &str) -> Option<(&str, &str)> {
    let is_scheme = |scheme: &str| scheme != "file" && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    location.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_string() } else { format!("{folder}/{name}") }
}

/// A path's folder and file name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
