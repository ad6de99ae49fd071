//! A line: one figure that a scenario measures, and its target.

use std::fmt;

/// The name under which the bare overwrite-and-sync loop is recorded.
pub const BARE_DISK: &str = "bare-disk";

pub struct Line {
    pub name: &'static str,
    pub unit: &'static str,
    pub target: Target,
}

/// What widerow's figure should be.
#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times the highest peer's.
    Above(f64),
    /// As `Above` for the log-structured peers, and level with LMDB.
    AboveLogStructured(f64),
    /// As `Above`, among the peers that compress.
    AboveCompressing(f64),
    /// At most the lowest peer's divided by this.
    Below(f64),
    /// At least this fraction of [`BARE_DISK`]'s.
    NearDisk(f64),
    /// Under this, whatever the peers do.
    Under(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Above(ratio) | Self::Below(ratio) => {
                write!(f, "{}x", (ratio * 100.0).round() / 100.0)
            }
            Self::AboveLogStructured(ratio) => write!(f, "{ratio}x; 1x LMDB"),
            Self::AboveCompressing(ratio) => write!(f, "{ratio}x those that compress"),
            Self::NearDisk(ratio) => write!(f, "{ratio}x the disk"),
            Self::Under(limit) => write!(f, "under {limit}"),
        }
    }
}
