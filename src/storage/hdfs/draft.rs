//! A file on HDFS shows while it is being written, so each is made under another name and then renamed.

use std::io::Write;
use std::pin::pin;
use std::time::Instant;

use bytes::Bytes;
use futures::future::{Either, select};
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, WriteOptions};

use super::{HdfsStore, pause};
use crate::error::{Result, err};
use crate::process::THIS_PROCESS;
use crate::storage::{Put, Upload, split};

const BUFFER_BYTES: usize = 4 << 20;
const DRAFT_PREFIX: &str = ".lakedeck.";

/// The id of the process that began the draft of this name.
pub fn maker(name: &str) -> Option<&str> {
    name.strip_prefix(DRAFT_PREFIX)?.split('.').next()
}

/// Closes a file as soon as its last block has been reported, where the client alone would sleep for half a second.
async fn close(client: &Client, mut writer: FileWriter, path: &str, size: usize) -> hdfs_native::Result<()> {
    let is_reported = async {
        let began = Instant::now();
        loop {
            pause(began).await;
            if client.read(path).await.is_ok_and(|file| size > 0 && file.file_length() == size) {
                break;
            }
        }
    };
    if let Either::Left((closed, _)) = select(pin!(writer.close()), pin!(is_reported)).await {
        return closed;
    }
    match writer.close().await {
        // The first call got through after all.
        Err(error) if error.to_string().contains("not open for writing") => Ok(()),
        closed => closed,
    }
}

pub struct Draft {
    store: HdfsStore,
    path: String,
    draft: String,
    mode: Put,
    buffer: Vec<u8>,
    size: usize,
    writer: Option<FileWriter>,
    /// The draft may exist on the server.
    is_begun: bool,
}

impl Draft {
    pub fn start(store: &HdfsStore, path: &str, mode: Put) -> Self {
        let folder = store.drafts.as_deref().unwrap_or(split(path).0);
        let draft = format!("{folder}/{DRAFT_PREFIX}{}.{}.tmp", THIS_PROCESS.id(), uuid::Uuid::new_v4().simple());
        Self {
            store: store.clone(),
            path: path.into(),
            draft,
            mode,
            buffer: Vec::new(),
            size: 0,
            writer: None,
            is_begun: false,
        }
    }

    fn send(&mut self) -> Result<FileWriter> {
        let (writer, content) = (self.writer.take(), Bytes::from(std::mem::take(&mut self.buffer)));
        if std::mem::replace(&mut self.is_begun, true) && writer.is_none() {
            return Err(err!(Io, "a part of the file was not stored"));
        }
        self.store.call(&self.draft, |client, path| async move {
            let mut writer = match writer {
                Some(writer) => writer,
                None => client.create(&path, WriteOptions::default()).await?,
            };
            writer.write_bytes(content).await.map(|_| writer)
        })
    }
}

impl Write for Draft {
    fn write(&mut self, content: &[u8]) -> std::io::Result<usize> {
        let taken = &content[..content.len().min(BUFFER_BYTES - self.buffer.len())];
        self.buffer.extend_from_slice(taken);
        self.size += taken.len();
        if self.buffer.len() == BUFFER_BYTES {
            self.writer = Some(self.send()?);
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Upload for Draft {
    fn finish(mut self: Box<Self>) -> Result<()> {
        let (mut writer, path, mode, size) = (self.send()?, self.path.clone(), self.mode, self.size);
        self.store.call(&self.draft, |client, draft| async move {
            match if mode == Put::Transient { Ok(()) } else { writer.hsync().await } {
                // An erasure-coded file cannot be synced, by any client.
                Err(HdfsError::OperationFailed(why)) if why.contains("erasure-coded") => {}
                synced => synced?,
            }
            close(&client, writer, &draft, size).await?;
            match client.rename(&draft, &path, mode == Put::Replace).await {
                Err(HdfsError::FileNotFound(_)) => client.mkdirs(split(&path).0, 0o777, true).await?,
                renamed => return renamed,
            }
            client.rename(&draft, &path, mode == Put::Replace).await
        })?;
        self.is_begun = false;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The writer's own `Drop` needs the network threads.
        let (writer, is_begun) = (self.writer.take(), self.is_begun);
        if is_begun {
            let _ = self.store.call(&self.draft, |client, draft| async move {
                drop(writer);
                client.delete(&draft, false).await
            });
        }
    }
}
