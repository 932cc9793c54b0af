//! Changing a table: index look-up, routing, file writing, and the transaction that commits it all.

mod addressing;
mod archiving;
mod base_file;
mod cdc;
pub mod checkpoint;
mod claim;
mod clock;
mod codec;
mod combine;
mod conflict;
mod context;
mod create;
mod encode;
mod errand;
mod evolve;
mod execute;
mod fit;
mod flat;
mod input;
mod lease;
mod lock;
mod lookup;
pub mod markers;
pub mod metadata;
mod owner;
mod pages;
pub mod partitions;
mod place;
mod plan;
mod rewrite;
mod route;
mod row_group;
pub mod spelled;
mod spool;
mod stage;
mod tasks;
mod transaction;
mod undo;
mod upgraded;

pub use addressing::{Addressing, is_bucketed};
pub use archiving::{append_history, archivable, archive_instants};
pub use base_file::{BaseFileWriter, Written, batch_bytes, repeated, rewrite_memory_bytes};
pub use checkpoint::Checkpoint;
pub use claim::{Claim, HeldClaim, heartbeat_path};
pub use clock::{next_time, table_clock_ms};
pub use conflict::{Footprint, check_conflicts, check_no_foreign_work, is_waiting_plan};
pub use context::{Context, RealWorld, World};
pub use create::{create_table, describe_new_table, update_properties};
pub use encode::Layout;
pub use errand::{Cluster, Errand, Site};
pub use evolve::{evolve, grown_schema};
pub use execute::{Parcel, next_log_version};
pub use fit::fit;
pub use input::{ACTION_COLUMN, BadRow, Input, Operation, Piece, Request, RowAction};
pub use lock::TableLock;
pub use owner::HEARTBEAT_EXPIRY_MS;
pub use place::{DEFAULT_FILE_BYTES_MAX, DEFAULT_SMALL_FILE_BYTES, Task};
pub use plan::{Counts, WritePlan};
pub use rewrite::rewrite_groups;
pub use tasks::run_tasks;
pub use transaction::{
    Transaction, WRITER_KEY, check_any_version, check_format, check_in_place, check_supported, check_writable,
    new_time, publish, reload_checked,
};
pub use undo::{cancel_blocks, undo};
pub use upgraded::describe_upgraded;
