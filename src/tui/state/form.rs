//! Dialogs that ask for a few values before an action starts.

use std::path::Path;
use std::time::{Duration, Instant};

use super::{Editor, Grid};
use crate::connect::InputFile;
use crate::error::{Error, Result, err};
use crate::format::InstantTime;

/// A path is previewed once typing pauses, since its prefixes may name large folders.
const TYPING_PAUSE: Duration = Duration::from_millis(300);

pub enum Purpose {
    Travel,
    Diff,
    Key,
    Open,
    Export,
    Cluster,
    Clean,
    Savepoint(InstantTime),
    Import,
    Sync,
    Upgrade,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Name {
    Time,
    Until,
    File,
    Existing,
    SortBy,
    Steps,
    Keep,
    Number,
    Comment,
    Operation,
    Target,
    Folder,
    Type,
    Key,
    Ordering,
    Partition,
    Catalog,
    Database,
    Version,
}

pub enum Value {
    Text { editor: Editor, placeholder: String },
    OneOf { options: Vec<String>, chosen: usize },
}

pub struct Field {
    name: Name,
    pub label: &'static str,
    pub value: Value,
    /// Hidden while this other field has its first option.
    needs: Option<Name>,
}

impl Field {
    pub fn text(name: Name, label: &'static str, text: &str, placeholder: &str) -> Self {
        Self {
            name,
            label,
            value: Value::Text { editor: Editor::line(text), placeholder: placeholder.into() },
            needs: None,
        }
    }

    pub fn one_of<S: ToString>(name: Name, label: &'static str, options: impl IntoIterator<Item = S>) -> Self {
        let options = options.into_iter().map(|option| option.to_string()).collect();
        Self { name, label, value: Value::OneOf { options, chosen: 0 }, needs: None }
    }

    pub fn needing(self, other: Name) -> Self {
        Self { needs: Some(other), ..self }
    }
}

pub struct Form {
    pub purpose: Purpose,
    pub title: String,
    fields: Vec<Field>,
    /// Among the shown fields.
    pub at: usize,
    pub error: Option<Error>,
    pub preview: Option<Grid>,
    edited_at: Option<Instant>,
}

impl Form {
    pub fn new(purpose: Purpose, title: impl Into<String>, fields: Vec<Field>) -> Self {
        Self { purpose, title: title.into(), fields, at: 0, error: None, preview: None, edited_at: None }
    }

    pub fn shown(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.needs.is_none_or(|other| self.chosen(other) > 0))
    }

    /// The value under the cursor, which is about to be edited.
    pub fn edit(&mut self) -> Option<&mut Value> {
        let name = self.shown().nth(self.at)?.name;
        (self.error, self.edited_at) = (None, Some(Instant::now()));
        self.fields.iter_mut().find(|field| field.name == name).map(|field| &mut field.value)
    }

    /// True once after each burst of edits.
    pub fn has_settled(&mut self) -> bool {
        self.edited_at.take_if(|edited| edited.elapsed() >= TYPING_PAUSE).is_some()
    }

    pub fn chosen(&self, name: Name) -> usize {
        match self.fields.iter().find(|field| field.name == name).map(|field| &field.value) {
            Some(Value::OneOf { chosen, .. }) => *chosen,
            _ => 0,
        }
    }

    /// Empty for a hidden field.
    pub fn text(&self, name: Name) -> String {
        match self.shown().find(|field| field.name == name).map(|field| &field.value) {
            Some(Value::Text { editor, .. }) => editor.text().trim().into(),
            Some(Value::OneOf { options, chosen }) => options[*chosen].clone(),
            None => String::new(),
        }
    }

    /// With `~` expanded, as no shell has done that.
    pub fn path(&self, name: Name) -> String {
        let text = self.text(name);
        match text.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest).display().to_string(),
            None => text,
        }
    }
}

/// Standard input is the keyboard here, and a preview would use a pipe up.
pub fn input_files(pattern: &str) -> Result<Vec<InputFile>> {
    let path = Path::new(pattern);
    if pattern == "-" || (path.exists() && !path.is_file() && !path.is_dir()) {
        return Err(err!(Invalid, "the workbench cannot import from a pipe or a device")
            .hint("save it to a file, or use lakedeck write"));
    }
    InputFile::expand(pattern)
}
