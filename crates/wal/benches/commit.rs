//! The cost of a commit on real files, beside that of the bare system calls.
//!
//! Run it with `cargo bench -p widerow-wal`. The files go in the temporary directory.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use widerow_base::Result;
use widerow_vfs::{OsVfs, Vfs};
use widerow_wal::{Frame, Log, Segment};

const ROUNDS: usize = 5;
const RECORD_OVERHEAD_BYTES: usize = 17;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let path = &dir.path().join("bench.log");
    for bytes in [50, 380] {
        report(&format!("bare append, {bytes} B"), || bare(path, bytes, false, 100_000))?;
        report(&format!("buffered, {bytes} B"), || commit(path, bytes, false, 1, 100_000))?;
    }
    report("buffered, 4 threads", || commit(path, 380, false, 4, 25_000))?;
    report("bare overwrite and sync", || bare(path, 380, true, 3_000))?;
    for (threads, each) in [(1, 3_000), (2, 1_500), (4, 1_500), (16, 1_000), (64, 500)] {
        report(&format!("synced, {threads} threads"), || commit(path, 380, true, threads, each))?;
    }
    for (threads, each) in [(16, 3_000), (64, 1_000)] {
        let measure = || on_busy_cores(|| commit(path, 380, true, threads, each));
        report(&format!("synced, {threads}, busy cores"), measure)?;
    }
    Ok(())
}

/// Runs `body` while other threads compute on every core.
fn on_busy_cores<T>(body: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    std::hint::black_box(());
                }
            });
        }
        let result = body();
        is_done.store(true, Relaxed);
        result
    })
}

fn report(name: &str, measure: impl Fn() -> Result<Duration>) -> Result<()> {
    let mut times = (0..ROUNDS).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!("{name:<26} median {:>9.2?}   best {:>9.2?}", times[ROUNDS / 2], times[0]);
    Ok(())
}

fn bare(path: &Path, payload_bytes: usize, synced: bool, count: u32) -> Result<Duration> {
    let record = vec![7; payload_bytes + RECORD_OVERHEAD_BYTES];
    let offsets = (0..).step_by(record.len()).take(count as usize);
    let file = OsVfs::default().create(path)?;
    if synced {
        offsets.clone().try_for_each(|offset| file.write_at(offset, &record))?;
        file.sync()?;
    }
    let start = Instant::now();
    for offset in offsets {
        file.write_at(offset, &record)?;
        if synced {
            file.sync()?;
        }
    }
    Ok(start.elapsed() / count)
}

fn commit(path: &Path, bytes: usize, synced: bool, threads: u32, each: u32) -> Result<Duration> {
    let log = Log::new(0);
    log.writer().rotate(Some(Segment::create(&OsVfs::default(), path, true)?));
    let write = || {
        let (payload, mut frame) = (vec![7; bytes], Frame::new());
        (0..each).try_for_each(|_| {
            frame.clear();
            frame.buffer().extend_from_slice(&payload);
            frame.prepare();
            let ticket = log.writer().append(&mut frame, synced, |_, _| {})?;
            log.wait(ticket.expect("the log is writable"))
        })
    };
    let start = Instant::now();
    thread::scope(|scope| {
        let writers: Vec<_> = (0..threads).map(|_| scope.spawn(write)).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("no writer panics"))
    })?;
    Ok(start.elapsed() / (threads * each))
}
