//! Whatever can be inspected is a table: panes, listings and SQL functions show the same batches.

mod changes;
mod contents;
pub mod doctor;
mod history;
mod instants;
mod overview;
mod profile;

pub use changes::{cdc_changes, changes_to_apply, diff};
pub use contents::{
    FileContents, block_listing, block_records, footer_columns, footer_facts, metadata_records, open_file,
};
pub use doctor::{Finding, Repair, Severity, Usage, examine, findings_listing, usage};
pub use history::row_history;
pub use instants::{InstantDetail, InstantSummary, commit_files, summarize, timeline, timeline_listing};
pub use overview::{Overview, columns, count_rows, properties, slice_listing};
pub use profile::{ColumnProfile, profile};

/// Rows with their schema, produced as they are read.
pub type Rows = (arrow::datatypes::SchemaRef, crate::scan::Batches);

pub fn rows_of(batch: arrow::array::RecordBatch) -> Rows {
    (batch.schema(), Box::new(std::iter::once(Ok(batch))))
}
