//! File slices to Arrow: pruning, the merge, and incremental windows.

mod changes;
mod diff;
mod filter;
mod merge;
mod nearest;
mod patch;
mod plan;
mod read;
mod rule;
mod skip;
mod sort;
mod source;
mod tail;
mod trace;

pub use crate::table::Batches;
pub use changes::{Change, Changes, Part, Winner};
pub use diff::{RowChanges, Side, diff_slices};
pub use merge::{Hit, MergedSlice, OpenSlice, Outcome, flatten, for_each_key, limited};
pub use nearest::{Metric, Search};
pub use patch::{Edit, patch};
pub use plan::{Scan, Skipped};
pub use read::Run;
pub use rule::{Merger, Ranks, roots, true_rows, union};
pub use sort::{Feed, into_stream, sorted};
pub use source::{Source, View};
pub use tail::{Increment, Position, Start, as_stream, is_stream};
pub use trace::Tracer;
