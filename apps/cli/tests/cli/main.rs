//! The `kvern` binary, run as a user would run it, on tiny models.

mod adapters;
mod batch;
mod call;
mod chat;
mod constraints;
mod diagnostics;
#[cfg(unix)]
mod disk_cache;
mod downloads;
mod drafts;
mod embed;
mod files;
mod finetune;
mod flags;
mod generation;
mod help;
mod hub;
#[cfg(target_os = "linux")]
mod limits;
mod messages;
mod models;
mod output_files;
mod pipes;
mod reports;
mod saved_chats;
mod server;
mod snapshot;
#[cfg(unix)]
mod terminal;
mod text;
#[cfg(unix)]
mod unfinished;
mod variables;
