//! Runs a plan's tasks side by side, as many at once as the memory budget allows.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use super::Context;
use crate::error::Result;
use crate::storage::Storage;

/// Tasks this small spend most of their time waiting for syncs, so more of them run at once.
const SMALL_TASK_BYTES: usize = 2 << 20;
const SMALL_TASKS_PER_CORE: usize = 4;

/// Results come in the tasks' order. `memory_bytes` estimates a task's peak; one that exceeds the budget runs alone.
///
/// Tasks get threads of their own and use the shared pool inside, so waiting for memory or for a sync idles no core.
pub fn run_tasks<T: Sync, R: Send>(
    context: &Context,
    storage: &Storage,
    tasks: &[T],
    memory_bytes: impl Fn(&T) -> usize + Sync,
    run: impl Fn(usize, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, failed, in_use, freed) =
        (AtomicUsize::new(0), AtomicBool::new(false), Mutex::new(0usize), Condvar::new());
    let work = || {
        let mut results = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(task) = tasks.get(index).filter(|_| !failed.load(Relaxed)) else { return results };
            let need = memory_bytes(task);
            let mut used = in_use.lock();
            freed.wait_while(&mut used, |used| *used > 0 && *used + need > context.memory_bytes / 2);
            *used += need;
            drop(used);
            let release = Release(|| {
                *in_use.lock() -= need;
                freed.notify_all();
            });
            let result = context.job.check().and_then(|()| run(index, task));
            drop(release);
            failed.fetch_or(result.is_err(), Relaxed);
            results.push((index, result));
        }
    };
    let are_small = tasks.iter().all(|task| memory_bytes(task) <= SMALL_TASK_BYTES);
    let threads = rayon::current_num_threads() * if are_small { SMALL_TASKS_PER_CORE } else { 1 } + 1;
    let threads = threads.max(storage.wave(tasks, &memory_bytes));
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..tasks.len().min(threads)).map(|_| scope.spawn(work)).collect();
        let mut results = work();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs on a panic too, so that no other task waits for ever.
struct Release<F: Fn()>(F);

impl<F: Fn()> Drop for Release<F> {
    fn drop(&mut self) {
        self.0();
    }
}
