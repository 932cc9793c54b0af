//! What the stores on other machines share: their URLs, their clients, and the threads that run those.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, mpsc};

use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::hdfs::HdfsStore;
use super::{Store, cloud};
use crate::error::{Result, Within, err};

/// Apart from the query engine's, whose threads may be the ones that wait.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().enable_all().thread_name("network").build());
/// By origin, so that connections and credentials are shared.
static STORES: Mutex<BTreeMap<String, Arc<dyn Store>>> = Mutex::new(BTreeMap::new());

pub(super) fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|error| err!(Io, "cannot start threads: {error}"))
}

/// Runs a network call to its end, from any thread.
pub fn wait<T: Send + 'static>(call: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, answer) = mpsc::sync_channel(1);
    runtime()?.spawn(async move { sender.send(call.await) });
    answer.recv().map_err(|_| err!(Io, "the client crashed on the server's answer"))?
}

/// The store of a URL, and the path in it. As in Hadoop, the path is taken as it is written, `%` included.
pub(super) fn open(scheme: &str, rest: &str) -> Result<(Arc<dyn Store>, String)> {
    let (scheme, (authority, path)) = (scheme.to_lowercase(), rest.split_once('/').unwrap_or((rest, "")));
    // A secret key may hold a slash, so the `@` that ends it can lie in what looks like the path.
    let has_password = rest.split_once('@').is_some_and(|(user, _)| {
        user.split('/')
            .next()
            .and_then(|start| start.split_once(':'))
            .is_some_and(|(_, end)| end.parse::<u16>().is_err())
    });
    if has_password || path.contains("?sv=") || path.contains("&sig=") {
        return Err(err!(Usage, "the {scheme}:// location holds a credential")
            .hint("take it out, and give it in the environment; docs/storage.md says how"));
    }
    let origin = format!("{scheme}://{authority}");
    let mut stores = STORES.lock();
    let store = match (stores.get(&origin), scheme.as_str()) {
        (Some(store), _) => store.clone(),
        (_, "hdfs" | "viewfs") => Arc::new(HdfsStore::connect(&origin).within(&origin)?),
        (_, "s3" | "s3a" | "s3n" | "gs" | "abfs" | "abfss") if authority.is_empty() => {
            return Err(err!(Usage, "the location names no bucket").hint(format!("write {scheme}://bucket/path")));
        }
        (_, "s3" | "s3a" | "s3n") => Arc::new(cloud::amazon(&origin, authority).within(&origin)?),
        (_, "gs") => Arc::new(cloud::google(&origin, authority).within(&origin)?),
        (_, "abfs" | "abfss") => Arc::new(cloud::azure(&origin, authority).within(&origin)?),
        _ => {
            return Err(err!(Unsupported, "{scheme}:// locations are not supported")
                .hint("use a local path, or s3://, s3a://, hdfs://, gs:// or abfs://"));
        }
    };
    stores.insert(origin, store.clone());
    let segments = path.split('/').filter(|segment| !segment.is_empty() && *segment != ".");
    Ok((store, segments.map(|segment| format!("/{segment}")).collect()))
}
