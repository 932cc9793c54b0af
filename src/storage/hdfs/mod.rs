//! HDFS.

mod draft;

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{Either, ok};
use futures::{StreamExt, TryStreamExt};
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileReader;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use self::draft::Draft;
use super::remote::{runtime, wait};
use super::{Entry, Put, Store, Upload, join, split};
use crate::error::{Result, err, optional};

const OPEN_FILE_PATIENCE: Duration = Duration::from_secs(30);
/// With the client's own, a silent NameNode is tried for half an hour.
const DEFAULTS: [(&str, &str); 2] = [("dfs.client.failover.max.attempts", "4"), ("ipc.client.rpc-timeout.ms", "30000")];

#[derive(Debug, Clone)]
pub struct HdfsStore {
    client: Arc<Client>,
    origin: String,
    /// For messages.
    endpoint: String,
    /// Without it, a draft lies beside its file.
    drafts: Option<String>,
}

fn entry(status: &FileStatus) -> Entry {
    let (name, modified_ms) = (split(&status.path).1.into(), status.modification_time as i64);
    Entry { name, is_dir: status.isdir, size: status.length as u64, modified_ms }
}

/// Opens a file once all that it holds can be read.
///
/// While a writer has a file open, as Hudi has a log that it appends to, the client does not see its last HDFS block,
/// which may hold committed records.
async fn open_whole(client: &Client, path: &str) -> hdfs_native::Result<Option<FileReader>> {
    let began = Instant::now();
    while began.elapsed() < OPEN_FILE_PATIENCE {
        let (file, status) = futures::future::try_join(client.read(path), client.get_file_info(path)).await?;
        if file.file_length() >= status.length {
            return Ok(Some(file));
        }
        pause(began).await;
    }
    Ok(None)
}

/// Sleeps longer as a wait goes on.
async fn pause(began: Instant) {
    tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(250))).await
}

impl HdfsStore {
    /// Without a host, `fs.defaultFS` says which cluster is meant.
    pub fn connect(origin: &str) -> Result<Self> {
        let unusable = |error: &dyn std::fmt::Display| {
            err!(Invalid, "{error}").hint("write hdfs://host:port/path, or check HADOOP_CONF_DIR")
        };
        let settings = hadoop_native::config::Configuration::new(None, None).map_err(|error| unusable(&error))?;
        let endpoint = if origin.ends_with("://") { settings.get("fs.defaultFS") } else { Some(origin) };
        let endpoint = endpoint.ok_or_else(|| unusable(&"no host is given, and fs.defaultFS is not set"))?;
        let builder = ClientBuilder::new().with_url(endpoint).with_io_runtime(runtime()?.handle().clone());
        let client = builder.with_config(DEFAULTS.into_iter().filter(|(key, _)| settings.get(key).is_none())).build();
        let client = Arc::new(client.map_err(|error| unusable(&error))?);
        Ok(Self { client, origin: origin.into(), endpoint: endpoint.into(), drafts: None })
    }

    fn call<T: Send + 'static, F: Future<Output = hdfs_native::Result<T>> + Send + 'static>(
        &self,
        path: &str,
        call: impl FnOnce(Arc<Client>, String) -> F,
    ) -> Result<T> {
        let call = call(self.client.clone(), if path.is_empty() { "/" } else { path }.into());
        wait(async move { Ok(call.await) })?.map_err(|error| {
            // The server sends a Java stack trace.
            let cause = error.to_string().lines().next().unwrap_or_default().to_string();
            match error {
                HdfsError::FileNotFound(_) => err!(NotFound, "no such file"),
                HdfsError::AlreadyExists(_) => err!(AlreadyExists, "the file exists"),
                _ if cause.contains("is not a directory") => err!(NotFound, "no such folder"),
                _ => err!(Io, "the request to {} failed: {cause}", self.endpoint).hint(
                    "check the address, HADOOP_CONF_DIR, and the rights of HADOOP_USER_NAME or your Kerberos ticket",
                ),
            }
        })
    }

    fn open(&self, path: &str) -> Result<FileReader> {
        self.call(path, |client, path| async move { open_whole(&client, &path).await })?.ok_or_else(|| {
            err!(Blocked, "another writer has kept the file open for {} s", OPEN_FILE_PATIENCE.as_secs())
                .hint("try again later; if that writer has stopped, run `hdfs debug recoverLease -path` on the file")
        })
    }
}

impl Store for HdfsStore {
    fn list(&self, folder: &str, _: bool) -> Result<Vec<Entry>> {
        let found = optional(self.call(folder, |client, path| async move { client.list_status(&path, false).await }))?;
        // A file lists itself.
        Ok(found.iter().flatten().filter(|status| status.path != folder).map(entry).collect())
    }

    fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let found = optional(self.call(path, |client, path| async move { client.get_file_info(&path).await }))?;
        Ok(found.as_ref().map(entry))
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        let file = self.open(path)?;
        self.call(path, |_, _| async move { file.read_range(0, file.file_length()).await })
    }

    fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (file, ranges) = (self.open(path)?, ranges.to_vec());
        if ranges.iter().any(|range| range.start > range.end || range.end > file.file_length() as u64) {
            return Err(err!(Corrupt, "the file is cut short: it has only {} bytes", file.file_length()));
        }
        self.call(path, |_, _| async move {
            let read = |Range { start, end }: Range<u64>| {
                if start == end {
                    Either::Left(ok(Bytes::new()))
                } else {
                    Either::Right(file.read_range(start as usize, (end - start) as usize))
                }
            };
            futures::stream::iter(ranges.into_iter().map(read)).buffered(8).try_collect().await
        })
    }

    fn put(&self, path: &str, content: Bytes, mode: Put) -> Result<()> {
        if content.is_empty() && mode != Put::Replace {
            return self.call(path, |client, path| async move {
                client.create(&path, WriteOptions::default()).await?.close().await
            });
        }
        let mut draft = Draft::start(self, path, mode);
        draft.write_all(&content)?;
        Box::new(draft).finish()
    }

    fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Draft::start(self, path, Put::Create)))
    }

    fn touch(&self, path: &str) -> Result<()> {
        let now_ms = chrono::Utc::now().timestamp_millis() as u64;
        self.call(path, |client, path| async move { client.set_times(&path, now_ms, now_ms).await })
    }

    fn delete(&self, path: &str) -> Result<()> {
        optional(self.call(path, |client, path| async move { client.delete(&path, false).await })).map(drop)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.create_folder(split(to).0)?;
        let to = to.to_string();
        self.call(from, |client, from| async move { client.rename(&from, &to, false).await })
    }

    fn create_folder(&self, folder: &str) -> Result<()> {
        self.call(folder, |client, path| async move { client.mkdirs(&path, 0o777, true).await })
    }

    fn remove_folder(&self, folder: &str) -> Result<()> {
        match self.delete(folder) {
            Err(error) if error.message.contains("PathIsNotEmptyDirectory") => Ok(()),
            other => other,
        }
    }

    fn drafting_in(&self, folder: &str) -> Option<Arc<dyn Store>> {
        self.drafts.is_none().then(|| Arc::new(Self { drafts: Some(folder.into()), ..self.clone() }) as _)
    }

    fn drafts(&self) -> Result<Vec<(Entry, String)>> {
        let Some(folder) = &self.drafts else { return Ok(Vec::new()) };
        let draft = |entry: Entry| {
            let maker = draft::maker(&entry.name)?.to_string();
            Some((Entry { name: join(folder, &entry.name), ..entry }, maker))
        };
        Ok(self.list(folder, true)?.into_iter().filter_map(draft).collect())
    }

    fn allows_colons(&self) -> bool {
        false
    }

    fn is_distant(&self) -> bool {
        true
    }

    fn origin(&self) -> &str {
        &self.origin
    }
}
