//! Every limit on input, in one place. Each is checked before anything is logged.

use std::time::Duration;

/// The longest row key. A key may not be empty.
pub const MAX_KEY_BYTES: usize = 4 << 10;
/// The longest qualifier. A qualifier may be empty.
pub const MAX_QUALIFIER_BYTES: usize = 16 << 10;
/// The longest value, also as the result of an append.
pub const MAX_VALUE_BYTES: usize = 100 << 20;
/// The most bytes of keys, names and values in one commit, results of appends included.
pub const MAX_COMMIT_BYTES: usize = 256 << 20;
/// The most operations in one list of a mutation, and the most mutations in a batch.
pub const MAX_OPERATIONS: usize = 100_000;
/// The largest row that can be read whole. A scan in parts has no limit.
pub const MAX_ROW_READ_BYTES: usize = 256 << 20;
/// The longest family name, which is made of letters, digits, `-`, `_` and `.`.
pub const MAX_FAMILY_NAME_BYTES: usize = 64;
/// The most families in a table.
pub const MAX_FAMILIES: usize = 10_000;
/// The longest table name, which is any text without control characters.
pub const MAX_TABLE_NAME_BYTES: usize = 1 << 10;
/// The most bytes of metadata, names and values together, on a table.
pub const MAX_METADATA_BYTES: usize = 1 << 20;
/// The most nodes in a filter or a condition.
pub const MAX_NODES: usize = 20_480;
/// The most nodes in a retention rule.
pub const MAX_RULE_NODES: usize = 1 << 10;
/// The deepest nesting below the root of a filter, a condition or a retention rule.
pub const MAX_DEPTH: usize = 256;
/// The longest regular expression in a filter.
pub const MAX_PATTERN_BYTES: usize = 20_480;
/// The most copies of one cell that a filter may make. Interleaves in a chain multiply them.
pub const MAX_COPIES: usize = 1 << 16;
/// The most memory for all of one filter's compiled patterns. It also bounds the time to compile
/// them, and the work for each byte of a subject.
pub const MAX_COMPILED_BYTES: usize = 64 << 20;
/// The longest label, which is made of lower-case letters, digits and `-`.
pub const MAX_LABEL_BYTES: usize = 15;
/// The longest idempotency token.
pub const MAX_TOKEN_BYTES: usize = 1 << 10;
/// How long an idempotency token is remembered.
pub const TOKEN_LIFETIME: Duration = Duration::from_mins(15);
/// How many times a transaction's closure is run before its conflict is returned as an error.
pub const MAX_TRANSACTION_ATTEMPTS: u32 = 50;
/// The longest forward step of the system clock that is trusted at once.
pub const MAX_TRUSTED_LEAP: Duration = Duration::from_mins(5);
/// How long a longer step must last before it is trusted.
pub const LEAP_PROBATION: Duration = Duration::from_mins(11);
/// The shortest maximum age.
pub const MIN_MAX_AGE: Duration = Duration::from_millis(1);
