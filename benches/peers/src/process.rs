//! What the operating system can tell about an engine, the same way for each.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};

const QUIET: Duration = Duration::from_millis(20);
const GIVE_UP: Duration = Duration::from_secs(600);

/// Waits until the other threads have stopped working, and returns when they did. Not every engine
/// has a call that waits for its background work.
pub fn wait_until_quiet() -> Result<Instant> {
    let start = Instant::now();
    let mut last_busy = start;
    while last_busy.elapsed() < QUIET {
        if busy_threads()? > 1 {
            last_busy = Instant::now();
        }
        ensure!(start.elapsed() < GIVE_UP, "background work does not end");
        sleep(Duration::from_millis(2));
    }
    Ok(last_busy)
}

/// The threads that are running or waiting for the disk, this one included.
fn busy_threads() -> Result<usize> {
    let is_busy = |stat: &String| {
        stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'D']))
    };
    let threads = fs::read_dir("/proc/self/task")?.flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    Ok(stats.filter(is_busy).count())
}

/// The bytes that this process has sent towards the disk, through mappings too.
pub fn written_bytes() -> Result<u64> {
    io_counter("write_bytes: ")
}

/// The bytes that this process has had read from the disk, through mappings and read-ahead too.
pub fn read_bytes() -> Result<u64> {
    io_counter("read_bytes: ")
}

fn io_counter(label: &str) -> Result<u64> {
    let io = fs::read_to_string("/proc/self/io")?;
    let bytes = io.lines().find_map(|line| line.strip_prefix(label));
    Ok(bytes.context("the kernel does not count a process's I/O")?.parse()?)
}

/// Drops the files under `path` from the page cache, but for pages that are mapped.
pub fn drop_from_page_cache(path: &Path) -> Result<()> {
    for_each_file(path, &|file| {
        // Only clean pages can be dropped.
        file.sync_all()?;
        Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
    })
}

/// Reads the files under `path`, so that they are in the page cache.
pub fn read_into_page_cache(path: &Path) -> Result<()> {
    for_each_file(path, &|mut file| io::copy(&mut file, &mut io::sink()).map(drop))
}

fn for_each_file(path: &Path, visit: &dyn Fn(File) -> io::Result<()>) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| for_each_file(&entry?.path(), visit));
    }
    match File::open(path) {
        // A compaction may have just deleted the file.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => Ok(visit(file?)?),
    }
}

/// The size of everything under `path`, less holes and space reserved past a file's end.
pub fn disk_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        // A compaction may have just deleted the file.
        Err(_) => fs::metadata(path).map_or(0, |file| file.len().min(file.blocks() * 512)),
    }
}
