//! Syncing to Hive, on request and after each commit.

use std::sync::Arc;

use super::Engine;
use crate::connect::hive;
use crate::error::{Result, err};
use crate::format::options::{SYNC, SYNC_JDBC, SYNC_METASTORE};
use crate::table::{Snapshot, Table};
use crate::text::shell_word;

impl Engine {
    /// A line for each of the table's entries.
    pub fn sync(&self, table: &Arc<Table>) -> Result<Vec<String>> {
        if [SYNC, SYNC_METASTORE, SYNC_JDBC].iter().all(|name| self.context.options.text(&table.config, name).is_none())
        {
            return Err(err!(Usage, "{} names no catalog", table.config.name)
                .hint("give one, with --metastore URL or --jdbc URL, or add --print"));
        }
        self.context.check_may_change()?;
        hive::sync(&*Snapshot::latest(table)?, &self.context.options)
    }

    pub(super) fn sync_if_asked(&self, table: &Arc<Table>) -> Result<()> {
        if !self.context.options.flag(&table.config, SYNC)? {
            return Ok(());
        }
        self.sync(table).map(drop).map_err(|error| {
            let again =
                format!("the commit stands; sync again with: lakedeck sync {}", shell_word(&table.storage.location()));
            let hint = error.hint.iter().chain([&again]).cloned().collect::<Vec<_>>().join("\n");
            error.within("the sync failed").hint(hint)
        })
    }
}
