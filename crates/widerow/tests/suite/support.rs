//! What the scenarios share.

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use crossbeam::channel::{RecvTimeoutError, Sender, bounded};
use widerow::vfs::sim::{START, SimVfs};
use widerow::*;

pub const DIR: &str = "/db";
/// Far longer than anything should take, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// A database on a simulated disk, with one table.
pub struct Rig {
    pub vfs: SimVfs,
    pub db: Database,
    pub table: Table,
    options: Options,
    way: Way,
}

/// Where [`Rig::stir`] moves the data.
#[derive(Clone, Copy, Debug)]
enum Way {
    Memtable,
    Flushed,
    Compacted,
    Reopened,
}

/// Runs a scenario once for each place where its data can be when it is read.
pub fn four_ways(
    schema: impl Into<Schema>,
    scenario: impl Fn(&mut Rig) -> Result<()>,
) -> Result<()> {
    let schema = schema.into();
    [Way::Memtable, Way::Flushed, Way::Compacted, Way::Reopened].into_iter().try_for_each(|way| {
        println!("{way:?}");
        scenario(&mut Rig { way, ..Rig::new(stepped(), schema.clone())? })
    })
}

impl Rig {
    pub fn new(options: Options, schema: impl Into<Schema>) -> Result<Self> {
        let vfs = SimVfs::new(1);
        open(&vfs, options.clone())?.create_table("t", schema)?;
        Self::open(vfs, options)
    }

    pub fn open(vfs: SimVfs, options: Options) -> Result<Self> {
        let db = open(&vfs, options.clone())?;
        Ok(Self { table: db.table("t")?, db, vfs, options, way: Way::Memtable })
    }

    /// Does what must change no answer.
    pub fn stir(&mut self) -> Result<()> {
        match self.way {
            Way::Memtable => Ok(()),
            Way::Flushed => self.db.flush(),
            Way::Compacted => self.db.compact(),
            Way::Reopened => self.reopen(),
        }
    }

    pub fn reopen(&mut self) -> Result<()> {
        self.db.close()?;
        self.kill()
    }

    pub fn kill(&mut self) -> Result<()> {
        self.restart(self.vfs.kill())
    }

    pub fn cut_power(&mut self) -> Result<()> {
        self.restart(self.vfs.power_cut())
    }

    fn restart(&mut self, vfs: SimVfs) -> Result<()> {
        *self = Self { way: self.way, ..Self::open(vfs, self.options.clone())? };
        Ok(())
    }

    /// Leaves the database alone while time passes, in `ticks` steps.
    pub fn idle(&self, duration: Duration, ticks: u32) -> Result<()> {
        (0..ticks).try_for_each(|_| {
            self.vfs.advance(duration / ticks);
            self.db.run_background_work()
        })
    }

    pub fn stats(&self) -> TableStats {
        self.db.stats().tables.into_iter().find(|table| table.name == "t").unwrap()
    }
}

pub fn open(vfs: &SimVfs, options: Options) -> Result<Database> {
    Database::open_with(DIR, options.vfs(Arc::new(vfs.clone())))
}

/// No threads, so that nothing happens unless the test asks.
pub fn stepped() -> Options {
    Options::default().manual_background()
}

/// Sizes at which a few hundred rows make many blocks and files.
pub fn tiny() -> Tuning {
    Tuning {
        memtable_bytes: 32 << 10,
        block_bytes: 256,
        file_bytes: 8 << 10,
        merge_width: 2,
        ..Tuning::default()
    }
}

/// One family, `f`, that keeps everything.
pub fn plain() -> [Family; 1] {
    [Family::new("f")]
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A time this many seconds after the simulated clock's start.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_micros(START.as_micros() + seconds * 1_000_000)
}

pub fn key(number: usize) -> String {
    format!("row{number:08}")
}

/// Bytes that do not compress, and so can be looked for in files.
pub fn noise(seed: usize, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed as u64).fill(&mut noise);
    noise
}

/// The value of a numbered row.
pub fn value(number: usize) -> Vec<u8> {
    noise(number, 100)
}

pub fn numbered(number: usize) -> Mutation {
    Mutation::row(key(number)).set("f", "q", value(number))
}

pub fn fill(table: &Table, numbers: impl IntoIterator<Item = usize>) -> Result<()> {
    numbers.into_iter().try_for_each(|number| table.apply(numbered(number)).map(drop))
}

/// The numbers of a table's rows, each of which must have its right value.
pub fn numbers(table: &Table) -> Result<Vec<usize>> {
    let check = |row: Row| {
        let number = str::from_utf8(&row.key()[3..]).unwrap().parse().unwrap();
        assert_eq!(row.value("f", "q"), Some(Value::Bytes(&value(number))), "row {number}");
        number
    };
    table.scan(Query::all()).map(|row| row.map(check)).collect()
}

/// Writes `value` to the column `f:q` of the row `k`, dated [`at`] `seconds`.
pub fn put(table: &Table, seconds: i64, value: i64) -> Result<()> {
    table.apply(Mutation::row("k").set_at("f", "q", at(seconds), value)).map(drop)
}

/// The integers in a row, in its order.
pub fn ints(row: Option<Row>) -> Vec<i64> {
    row.iter().flat_map(Row::cells).map(|cell| cell.value.as_int().unwrap()).collect()
}

/// The versions of the column `f:q` of the row `k`, on which all kinds of read must agree.
pub fn versions(table: &Table) -> Result<Vec<i64>> {
    let column = Filter::column("f", "q");
    let versions = ints(table.get_row_with("k", &column)?);
    assert_eq!(ints(table.scan(Query::prefix("k").filter(column)).next().transpose()?), versions);
    let latest = table.get_cell("k", "f", "q")?;
    assert_eq!(latest.and_then(|cell| cell.value().as_int()), versions.first().copied());
    Ok(versions)
}

/// The kind of a failure.
#[track_caller]
pub fn kind<T>(result: Result<T>) -> ErrorKind {
    result.map(drop).expect_err("the call should have failed").kind()
}

/// Requires a failure that reports damage to this file, with an offset.
#[track_caller]
pub fn assert_damage<T: Debug>(result: Result<T>, path: &PathBuf) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Corrupt, Some(&**path)), "{error}");
    assert!(error.to_string().contains("offset"), "{error}");
}

pub fn files(vfs: &SimVfs, extension: &str) -> Vec<PathBuf> {
    let has_extension = |path: &PathBuf| path.extension().is_some_and(|found| found == extension);
    vfs.files().into_iter().filter(has_extension).collect()
}

pub fn position(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    haystack.windows(needle.len()).position(|window| window == needle)
}

/// The first file that holds these bytes, and their offset.
pub fn locate(vfs: &SimVfs, bytes: &[u8]) -> Option<(PathBuf, u64)> {
    vfs.files().into_iter().find_map(|path| {
        let offset = position(&vfs.contents(&path).ok()?, bytes)?;
        Some((path, offset as u64))
    })
}

/// Runs `work` on this many threads, which it tells their numbers.
pub fn in_parallel<T: Send>(
    threads: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let work = &work;
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|number| scope.spawn(move || work(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Waits for other threads to bring something about.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE / 4, "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Ends the process, naming the test, unless the result is dropped in time.
pub fn watchdog() -> Sender<()> {
    let (guard, dropped) = bounded(0);
    let test = thread::current();
    thread::spawn(move || {
        if dropped.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            // Unlike `eprintln!`, this is not captured.
            let message = format!("{:?} hangs\n", test.name());
            let _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
            process::exit(1);
        }
    });
    guard
}

const ORDERS: &str = "WIDEROW_TEST_ORDERS";

/// A command that runs the named test again in a process of its own, with at most 256 descriptors.
pub fn child(test: &str, orders: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 256 && exec "$@""#, "sh"]).arg(env::current_exe().unwrap());
    command.args(["--exact", test, "--include-ignored", "--nocapture"]);
    command.env(ORDERS, orders.join("\n"));
    command
}

/// What was passed to [`child`], if this process is one.
pub fn orders<const N: usize>() -> Option<[String; N]> {
    let orders = env::var(ORDERS).ok()?;
    Some(Vec::from_iter(orders.lines().map(String::from)).try_into().unwrap())
}
