//! An engine for Apache Hudi tables, and the workbench on top of it.
//!
//! A module uses only those declared before it. `docs/architecture.md` explains the whole.

pub mod error;
pub mod job;
pub mod listing;
pub mod process;
pub mod text;

pub mod storage;

pub mod format;

pub mod table;

pub mod scan;

pub mod write;

pub mod services;

pub mod inspect;

pub mod connect;

pub mod engine;

pub mod sql;

#[cfg(feature = "cluster")]
pub mod cluster;

pub mod cli;
pub mod tui;
