//! How far back a table can be read. Cleaned history is an error, never a subset of the rows.

use std::collections::{HashMap, HashSet};

use super::{DataFile, Snapshot, Table};
use crate::error::{Error, Result, err};
use crate::format::names::FileKind;
use crate::format::payload::CleanerPlan;
use crate::format::{Action, GroupId, Instant, InstantTime, State};

impl Table {
    /// The active instants, and the archived ones too if any of them can have completed after `time`.
    pub fn instants_reaching_back_to(&self, time: &InstantTime) -> Result<Vec<&Instant>> {
        let first = self.timeline.completed_writes().find(|write| !self.timeline.is_before_start(&write.time));
        if first.is_some_and(|first| time < first.completion_or_time()) {
            self.all_instants()
        } else {
            Ok(self.timeline.iter().collect())
        }
    }

    /// The file groups that archived commits replaced, and when.
    fn replaced_in_archive(&self) -> Result<HashMap<GroupId, InstantTime>> {
        let mut replaced = HashMap::new();
        for instant in self.archive()?.iter().map(|archived| &archived.instant) {
            if instant.action == Action::ReplaceCommit && instant.is_completed() {
                replaced.extend(self.commit(instant)?.replaced_groups().map(|group| (group, instant.time.clone())));
            }
        }
        Ok(replaced)
    }

    /// The commits that were still running at `time` and whose logs then joined a later compaction's slices.
    ///
    /// Hudi's time travel leaves them out. So does ours, except for the very commit that is travelled to.
    pub(super) fn overtaken_at(&self, time: &InstantTime) -> Result<HashSet<InstantTime>> {
        let mut overtaken = HashSet::new();
        for write in self.timeline.completed_writes().rev().filter(|write| write.time <= *time).skip(1) {
            let overtakes = |later: &&Instant| {
                later.action == Action::Compaction && later.time > *time && later.time <= *write.completion_or_time()
            };
            for compaction in self.timeline.iter().take_while(|_| write.completion_or_time() > time).filter(overtakes) {
                let planned = self.planned_groups(compaction)?.unwrap_or_default();
                overtaken.extend(
                    self.commit(write)?
                        .written_groups()
                        .any(|group| planned.contains(&group))
                        .then(|| write.time.clone()),
                );
            }
        }
        Ok(overtaken)
    }
}

impl Snapshot {
    pub(super) fn check_not_cleaned(&self) -> Result<()> {
        let Some(cutoff) = self.cutoff_time() else { return Ok(()) };
        let instants = self.table.instants_reaching_back_to(cutoff)?;
        let Some(shown) = instants.iter().rfind(|instant| instant.is_completed_write() && self.sees(&instant.time))
        else {
            return Ok(());
        };
        if self.table.timeline.is_savepointed(&shown.time) {
            return Ok(());
        }
        // A clean that has only begun may have deleted files already, so its plan counts too.
        let mut plans = Vec::new();
        for clean in instants.iter().filter(|instant| instant.action == Action::Clean && instant.time >= shown.time) {
            plans.push(self.cleaned_by(clean)?);
        }
        self.groups_in(&partitions_of(&plans))?;
        let mut missed = Vec::new();
        for (partition, name) in plans.iter().flatten() {
            missed.extend(self.missed(partition, name)?);
        }
        if missed.is_empty() {
            return Ok(());
        }
        let archived = self.table.replaced_in_archive()?;
        missed.retain(|(group, _)| !archived.get(group).is_some_and(|replace| self.sees(replace)));
        match missed.into_iter().map(|(_, instant)| instant).max() {
            Some(earliest) => Err(cleaned(cutoff, &self.earliest_readable(&plans, &archived)?.unwrap_or(earliest))),
            None => Ok(()),
        }
    }

    fn cleaned_by(&self, clean: &Instant) -> Result<Vec<(String, String)>> {
        let plan: CleanerPlan = self.table.payload(clean, State::Requested)?;
        let mut files: Vec<_> =
            plan.files().map(|(partition, name)| (partition.to_string(), name.to_string())).collect();
        if files.is_empty() && clean.is_completed() {
            let result: crate::format::payload::CleanMetadata = self.table.payload(clean, State::Completed)?;
            for (partition, cleaned) in result.partition_metadata {
                let names = cleaned.delete_path_patterns.iter().chain(&cleaned.success_delete_files);
                files.extend(names.map(|path| (partition.clone(), crate::storage::split(path).1.to_string())));
            }
        }
        Ok(files)
    }

    /// If this snapshot seems to need the deleted file: its group, and its instant.
    fn missed(&self, partition: &str, name: &str) -> Result<Option<(GroupId, InstantTime)>> {
        let Some(DataFile { parsed, .. }) = DataFile::new(partition, name, 0) else { return Ok(None) };
        let id = GroupId::new(partition, &parsed.file_id);
        if parsed.kind == FileKind::Cdc || !self.sees(&parsed.instant) || self.replaced_by(&id).is_some() {
            return Ok(None);
        }
        let base = self.group(&id)?.and_then(|group| group.live()?.base);
        Ok(base.is_none_or(|base| base.parsed.instant <= parsed.instant).then_some((id, parsed.instant)))
    }

    /// The first commit from which every deleted file had been superseded.
    fn earliest_readable(
        &self,
        plans: &[Vec<(String, String)>],
        archived: &HashMap<GroupId, InstantTime>,
    ) -> Result<Option<InstantTime>> {
        let latest = Snapshot::latest(&self.table)?;
        latest.groups_in(&partitions_of(plans))?;
        let (mut earliest, mut is_unknown) = (None, false);
        for (partition, name) in plans.iter().flatten() {
            let Some(file) = DataFile::new(partition, name, 0).filter(|file| file.parsed.kind != FileKind::Cdc) else {
                continue;
            };
            let id = GroupId::new(partition, &file.parsed.file_id);
            let slices = latest.group(&id)?.map(|group| group.slices).unwrap_or_default();
            let successor =
                slices.into_iter().map(|slice| slice.instant).find(|instant| *instant > file.parsed.instant);
            let superseded = successor.or_else(|| latest.replaced_by(&id).or(archived.get(&id)).cloned());
            is_unknown |= superseded.is_none();
            earliest = earliest.max(superseded);
        }
        let first_active = self.table.timeline.completed_writes().next().map(|first| first.time.clone());
        Ok(earliest.max(first_active.filter(|_| is_unknown)))
    }
}

/// For listing them side by side beforehand.
fn partitions_of(plans: &[Vec<(String, String)>]) -> Vec<&String> {
    plans.iter().flatten().map(|(partition, _)| partition).collect::<HashSet<_>>().into_iter().collect()
}

fn cleaned(asked: &InstantTime, earliest: &InstantTime) -> Error {
    err!(Invalid, "the table as of {asked} has been cleaned; the earliest readable instant is {earliest}")
        .hint("pick that instant or a later one")
}
