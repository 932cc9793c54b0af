//! The file that takes records which cannot be ingested, one JSON object a line.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Delivery, Part, Place, Rejects};
use crate::error::{Result, Within, err};
use crate::storage::url_parts;

pub struct DeadLetters {
    pub name: String,
    file: File,
    /// A record is listed before its delivery commits, so after a crash it comes again.
    listed: HashSet<u64>,
}

fn digest(line: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, line)
}

impl DeadLetters {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        if url_parts(&name).is_some() {
            return Err(err!(Usage, "the dead-letter file is appended to, so it must be local").hint("give a path"));
        }
        let mut file = File::options().read(true).append(true).create(true).open(path).within(&name)?;
        let (mut listed, mut line, mut is_torn) = (HashSet::new(), Vec::new(), false);
        let mut reader = BufReader::new(&file);
        while file.metadata()?.is_file() && reader.read_until(b'\n', &mut line).within(&name)? > 0 {
            is_torn = !line.ends_with(b"\n");
            listed.insert(digest(&std::mem::take(&mut line)));
        }
        if is_torn {
            file.write_all(b"\n").within(&name)?;
        }
        Ok(Self { name, file, listed })
    }

    /// Durable when it returns.
    pub fn add(&mut self, rejects: &Rejects, delivery: &Delivery) -> Result<()> {
        let messages =
            delivery.parts.iter().flat_map(|part| if let Part::Messages(all) = part { &all[..] } else { &[] });
        let bad = messages.filter(|message| rejects.contains_key(&message.place));
        let values: HashMap<&Place, &[u8]> = bad.map(|message| (&message.place, &message.value[..])).collect();
        let mut lines = String::new();
        for (place, error) in rejects {
            let mut entry = match place {
                Place::Offset { partition, offset } => json!({"partition": partition, "offset": offset}),
                Place::Line(file, line) => json!({"file": **file, "line": line}),
                Place::Row(file, row) => json!({"file": **file, "row": row}),
                Place::File(file) => json!({"file": **file}),
            };
            entry["error"] = error.message.as_str().into();
            match values.get(place).map(|value| str::from_utf8(value).map_err(|_| value)) {
                Some(Ok(text)) => entry["value"] = text.into(),
                Some(Err(bytes)) => entry["value_base64"] = BASE64_STANDARD.encode(bytes).into(),
                None => {}
            }
            let line = format!("{entry}\n");
            if self.listed.insert(digest(line.as_bytes())) {
                lines += &line;
            }
        }
        self.file.write_all(lines.as_bytes()).within(&self.name)?;
        if self.file.metadata()?.is_file() { self.file.sync_data().within(&self.name) } else { Ok(()) }
    }
}
