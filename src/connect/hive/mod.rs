//! Keeps a table's entries in Hive's catalog as the table is. Each sync compares the two, so a missed one is made up for.

mod entry;
mod metastore;
mod server;
mod statements;
mod thrift;

use std::collections::{BTreeMap, BTreeSet};

use self::entry::{Entry, HiveColumn, PROVIDER_KEY};
use self::metastore::Metastore;
use self::server::HiveServer;
use crate::error::{Result, Within, err};
use crate::format::config::key;
use crate::format::keys::{DEFAULT_PARTITION, unescape};
use crate::format::options::{self, Options};
use crate::table::Snapshot;
use crate::text::{count, without_credentials};

pub const PASSWORD_VARIABLE: &str = "LAKEDECK_HIVE_PASSWORD";

struct Found {
    stored: Entry,
    is_external: bool,
}

struct Partition {
    values: Vec<String>,
    location: String,
}

trait Catalog {
    fn find(&mut self, entry: &Entry) -> Result<Option<Found>>;
    /// And its database, if there is none.
    fn create(&mut self, entry: &Entry) -> Result<()>;
    /// Adds the entry's properties to those that are there.
    fn alter(&mut self, entry: &Entry, has_new_columns: bool) -> Result<()>;
    /// As in `a=1/b=2`, with Hive's escapes.
    fn partition_names(&mut self, entry: &Entry) -> Result<Vec<String>>;
    fn add_partitions(&mut self, entry: &Entry, partitions: &[Partition]) -> Result<()>;
    fn drop_partition(&mut self, entry: &Entry, values: &[String]) -> Result<()>;
}

fn with_port(address: &str, default: u16) -> String {
    if address.rsplit(']').next().is_some_and(|end| end.contains(':')) {
        address.into()
    } else {
        format!("{address}:{default}")
    }
}

/// A line for each entry, saying what changed.
pub fn sync(snapshot: &Snapshot, options: &Options) -> Result<Vec<String>> {
    let (entries, given) = (Entry::all(snapshot, options)?, |name| options.text(&snapshot.table.config, name));
    let (metastore, jdbc) = (given(options::SYNC_METASTORE), given(options::SYNC_JDBC));
    let is_jdbc = given(options::SYNC_MODE)
        .map_or(jdbc.is_some() && metastore.is_none(), |mode| mode.eq_ignore_ascii_case("jdbc"));
    let url = if is_jdbc {
        jdbc.unwrap_or("jdbc:hive2://localhost:10000")
    } else {
        metastore.unwrap_or("thrift://localhost:9083")
    };
    let run = || {
        let from_environment = std::env::var(PASSWORD_VARIABLE).ok();
        let password = given(options::SYNC_PASSWORD).or(from_environment.as_deref());
        let mut catalog: Box<dyn Catalog> = match is_jdbc {
            true => Box::new(HiveServer::connect(url, given(options::SYNC_USER), password)?),
            false => Box::new(Metastore::connect(url)?),
        };
        entries.into_iter().map(|entry| sync_entry(catalog.as_mut(), snapshot, entry)).collect::<Result<_>>()
    };
    run().within(format!("Hive at {}", without_credentials(url)))
}

/// The statements that make the entries from nothing.
pub fn script(snapshot: &Snapshot, options: &Options) -> Result<Vec<String>> {
    let entries = Entry::all(snapshot, options)?;
    let database = entries.first().map(|entry| &entry.database).filter(|database| *database != "default");
    let mut script = Vec::from_iter(database.map(|database| statements::create_database(database)));
    for entry in &entries {
        let (partitions, _) = partition_changes(snapshot, entry, BTreeSet::new())?;
        script.push(statements::create_table(entry));
        if partitions.iter().flat_map(|partition| &partition.values).any(|value| value == DEFAULT_PARTITION) {
            script.push(statements::ALLOW_NULL_PARTITION.into());
        }
        script.extend(
            partitions.chunks(statements::PARTITIONS_AT_ONCE).map(|some| statements::add_partitions(entry, some)),
        );
    }
    Ok(script)
}

/// Hive rewrites a location's scheme, and adds a host where there was none.
fn is_same_place(ours: &str, theirs: &str) -> bool {
    let parts = |url: &'_ str| {
        let rest = url.split_once(':').map_or(url, |(_, rest)| rest);
        let (host, path) =
            rest.strip_prefix("//").map_or(("", rest), |rest| rest.split_once('/').unwrap_or((rest, "")));
        (host.split(':').next().unwrap_or_default().to_string(), path.trim_matches('/').to_string())
    };
    let ((our_host, our_path), (their_host, their_path)) = (parts(ours), parts(theirs));
    our_path == their_path && (our_host.is_empty() || our_host == their_host)
}

/// Dropping a partition of the wrong kind of entry would delete its files.
fn check_is_ours(entry: &Entry, Found { stored, is_external }: &Found) -> Result<()> {
    let property = |name: &str| stored.properties.get(name).map(|value| value.to_lowercase());
    let names = |keys: &[HiveColumn]| keys.iter().map(|key| key.name.to_lowercase()).collect::<Vec<_>>().join(", ");
    let why = match () {
        () if !is_same_place(&entry.location, &stored.location) => format!("stands for {}", stored.location),
        () if !stored.input_format.contains("Hoodie") && property(PROVIDER_KEY).is_none_or(|name| name != "hudi") => {
            "is not a Hudi table".into()
        }
        () if !is_external || property("external.table.purge").is_some_and(|purges| purges == "true") => {
            "is managed, so Hive would delete files with its partitions".into()
        }
        () if names(&stored.partition_keys) != names(&entry.partition_keys) => {
            format!("is partitioned by ({})", names(&stored.partition_keys))
        }
        () => return Ok(()),
    };
    Err(err!(Blocked, "{}.{} exists, and {why}", entry.database, entry.name)
        .hint(format!("choose another name with -o {}=NAME, or another database", options::SYNC_TABLE)))
}

/// The partitions to add, and those to drop.
fn partition_changes(
    snapshot: &Snapshot,
    entry: &Entry,
    mut listed: BTreeSet<Vec<String>>,
) -> Result<(Vec<Partition>, Vec<Vec<String>>)> {
    if entry.partition_keys.is_empty() {
        return Ok(Default::default());
    }
    let (is_url_encoded, replaced) =
        (snapshot.table.config.is_set(key::URL_ENCODE), snapshot.partitions_with_replaced_groups());
    let all: Vec<_> = snapshot
        .partitions()?
        .iter()
        .map(|path| (path.as_str(), entry.partition_values(path, is_url_encoded)))
        .collect();
    let mut folders: BTreeMap<Vec<String>, usize> = BTreeMap::new();
    all.iter().flat_map(|(_, values)| values).for_each(|values| *folders.entry(values.clone()).or_default() += 1);
    let mut doubtful = BTreeMap::new();
    for (path, values) in all {
        // Only a replace commit empties a partition, so most need no listing.
        if replaced.contains(path) || !values.as_ref().is_ok_and(|values| folders[values] == 1 && listed.remove(values))
        {
            doubtful.insert(path, values);
        }
    }
    let slices = snapshot.slices_in(&doubtful.keys().collect::<Vec<_>>())?;
    let live: BTreeSet<&str> = slices.iter().map(|slice| slice.group.partition.as_str()).collect();
    let (mut added, mut taken) = (Vec::new(), BTreeMap::new());
    for (path, values) in doubtful.into_iter().filter(|(path, _)| live.contains(path)) {
        let values = values?;
        if let Some(other) = taken.insert(values.clone(), path) {
            return Err(err!(
                Invalid,
                "the folders {other} and {path} would be one partition in Hive, which would then lack the rows of one"
            )
            .hint("give their rows one spelling with UPDATE, and drop the partition that is left empty"));
        }
        if !listed.remove(&values) {
            added.push(Partition { values, location: format!("{}/{path}", entry.location) });
        }
    }
    Ok((added, listed.into_iter().collect()))
}

fn sync_entry(catalog: &mut dyn Catalog, snapshot: &Snapshot, mut entry: Entry) -> Result<String> {
    let (mut done, mut has_new_columns) = (Vec::new(), false);
    let found = catalog.find(&entry)?;
    if let Some(found) = &found {
        check_is_ours(&entry, found)?;
        let stored = &found.stored.columns;
        for column in &mut entry.columns {
            let Some(old) = stored.iter().find(|old| old.name.eq_ignore_ascii_case(&column.name)) else { continue };
            column.comment = old.comment.clone();
            // Whether times show as numbers is the choice of whoever made the entry.
            if [&old.data_type, &column.data_type].iter().all(|name| ["bigint", "timestamp"].contains(&name.as_str())) {
                column.data_type = old.data_type.clone();
            }
        }
        has_new_columns = stored.len() != entry.columns.len()
            || stored.iter().zip(&entry.columns).any(|(old, new)| !old.is_same(new));
        if has_new_columns {
            catalog.alter(&entry, true)?;
        }
    } else {
        catalog.create(&entry)?;
    }
    done.extend(
        found.is_none().then(|| "created".to_string()).or(has_new_columns.then(|| "changed the columns".into())),
    );

    let names = if entry.partition_keys.is_empty() { Vec::new() } else { catalog.partition_names(&entry)? };
    let values = |name: &String| {
        name.split('/').map(|pair| unescape(pair.split_once('=').map_or(pair, |(_, value)| value))).collect()
    };
    let (added, dropped) = partition_changes(snapshot, &entry, names.iter().map(values).collect())?;
    catalog.add_partitions(&entry, &added)?;
    dropped.iter().try_for_each(|values| catalog.drop_partition(&entry, values))?;
    let changes = [("added", added.len()), ("dropped", dropped.len())].into_iter().filter(|(_, number)| *number > 0);
    done.extend(changes.map(|(verb, number)| format!("{verb} {}", count(number, "partition"))));

    // Last, since Hudi's own sync looks only at the commits after these.
    let writes = || snapshot.table.timeline.completed_writes();
    let marks = [
        ("last_commit_time_sync", writes().map(|write| &write.time).max()),
        ("last_commit_completion_time_sync", writes().filter_map(|write| write.completion.as_ref()).max()),
    ];
    let marks: Vec<(String, String)> =
        marks.iter().filter_map(|(key, time)| Some((key.to_string(), (*time)?.to_string()))).collect();
    if marks.iter().any(|(key, time)| found.as_ref().and_then(|found| found.stored.properties.get(key)) != Some(time)) {
        entry.properties.extend(marks);
        catalog.alter(&entry, false)?;
    }
    Ok(format!(
        "{}.{}: {}",
        entry.database,
        entry.name,
        if done.is_empty() { "up to date".into() } else { done.join(", ") }
    ))
}
