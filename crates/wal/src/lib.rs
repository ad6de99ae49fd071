//! The write-ahead log: framed, checksummed records, group commit and replay.
//!
//! The log is a chain of [`Segment`] files, each written once from start to end. The caller names
//! them, records which are live, and deletes them. Payloads are opaque bytes.
//!
//! [`Log`] writes. [`replay`] reads the log back for recovery, and [`LogReader`] reads one that is
//! damaged or still being written. The `format` module defines the bytes.
//!
//! ```
//! use std::path::PathBuf;
//! use widerow_wal::{Frame, Log, Segment, replay};
//!
//! # let vfs = widerow_vfs::sim::SimVfs::new(0);
//! let path = PathBuf::from("1.log");
//! let log = Log::new(0);
//! log.writer().rotate(Some(Segment::create(&vfs, &path, true)?));
//!
//! let mut frame = Frame::default();
//! frame.buffer().extend_from_slice(b"hello");
//! let ticket = log.writer().append(&mut frame, true, |_sequence, _payload| {})?;
//! log.wait(ticket.expect("the log has a segment"))?;
//!
//! let mut payloads = Vec::new();
//! replay(&vfs, &[path], |payload| Some(payloads.push(payload.to_vec())))?;
//! assert_eq!(payloads, [b"hello"]);
//! # Ok::<(), widerow_base::Error>(())
//! ```

mod adaptive_yield;
mod format;
mod frame;
mod log;
mod log_reader;
mod primitives;
mod progress;
mod replay;
#[cfg(test)]
mod schedules;
mod segment;
mod segment_reader;
mod tail;
mod waiters;
mod writer;

pub use frame::Frame;
pub use log::{Log, Ticket};
pub use log_reader::{LogItem, LogReader};
pub use replay::{malformed_record, replay};
pub use segment::Segment;
pub use tail::TornTail;
pub use writer::Writer;
