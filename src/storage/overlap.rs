//! Many calls at once, to hide the latency of a distant store.

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Storage;
use crate::error::Result;

/// How many requests are under way at once where nothing but latency limits them.
const REQUESTS_AT_ONCE: usize = 64;
/// What reads that overlap only to hide latency may hold in memory.
const WAVE_BYTES: usize = 256 << 20;

/// With a query's stack, as they evaluate its filters.
static WAITERS: LazyLock<Option<ThreadPool>> =
    LazyLock::new(|| ThreadPoolBuilder::new().num_threads(REQUESTS_AT_ONCE).stack_size(16 << 20).build().ok());

fn is_one_of_many() -> bool {
    WAITERS.as_ref().is_some_and(|pool| pool.current_thread_index().is_some())
}

impl Storage {
    /// Runs parallel iterators whose items mostly wait for this store, with enough threads to hide its latency.
    pub fn overlapping<T: Send>(&self, calls: impl FnOnce() -> T + Send) -> T {
        match self.is_distant().then(|| WAITERS.as_ref()).flatten() {
            Some(pool) => pool.install(calls),
            None => calls(),
        }
    }

    /// One call for each item: side by side on a distant store, and in turn on this thread otherwise.
    pub fn map<I: Sync, T: Send>(&self, items: &[I], call: impl Fn(&I) -> Result<T> + Sync + Send) -> Result<Vec<T>> {
        if !self.is_distant() || items.len() < 2 || is_one_of_many() {
            return items.iter().map(call).collect();
        }
        // From a thread of no pool, since one that waits for another pool takes on other work meanwhile.
        let calls = || self.overlapping(|| items.par_iter().map(call).collect());
        std::thread::scope(|scope| scope.spawn(calls).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    /// How many of these items to read at once, given the memory that each takes. One, unless the store is distant.
    pub fn wave<I>(&self, items: &[I], memory_bytes: impl Fn(&I) -> usize) -> usize {
        let mut total = 0;
        let fits = |item: &&I| {
            total += memory_bytes(item);
            total <= WAVE_BYTES
        };
        items.iter().take(if self.is_distant() { REQUESTS_AT_ONCE } else { 0 }).take_while(fits).count().max(1)
    }

    /// One call for each item, where calls both read and compute: one for each core, or a wave at a time.
    pub fn par_map<I: Sync, T: Send>(
        &self,
        items: &[I],
        memory_bytes: impl Fn(&I) -> usize,
        call: impl Fn(&I) -> Result<T> + Sync + Send,
    ) -> Result<Vec<T>> {
        if !self.is_distant() {
            return items.par_iter().map(call).collect();
        }
        let (mut found, cores) = (Vec::new(), std::thread::available_parallelism().map_or(1, usize::from));
        while let rest @ [_, ..] = &items[found.len()..] {
            let wave = self.wave(rest, &memory_bytes).max(cores).min(rest.len());
            found.extend(self.map(&rest[..wave], &call)?);
        }
        Ok(found)
    }
}
