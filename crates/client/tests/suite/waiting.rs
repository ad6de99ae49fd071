//! No async call blocks its thread while the disk syncs.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use widerow::vfs::sim::SimVfs;
use widerow_client::*;

use crate::servers::{SPARE_THREADS, Server, connect, simulated};

/// Fails unless `work` ends while the disk's syncs are held. Then it releases them.
#[track_caller]
fn without_waiting<T: Send>(disk: &SimVfs, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let (done, result) = channel();
        scope.spawn(move || done.send(work()).is_ok());
        let result = result.recv_timeout(Duration::from_secs(10));
        disk.unblock_syncs();
        result.expect("it waited for a sync")
    })
}

/// Returns whether a sync is being held. It gives up, so that a test that has failed does not hang.
#[must_use]
fn wait_for_blocked_sync(disk: &SimVfs) -> bool {
    let deadline = Instant::now() + Duration::from_secs(8);
    while disk.blocked_syncs() == 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    disk.blocked_syncs() > 0
}

fn set(key: &str) -> Mutation {
    Mutation::row(key).set("f", "q", 1)
}

#[test]
fn embedded_calls_leave_the_thread_during_a_schema_change() -> Result<()> {
    type Call<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;
    let (disk, families) = (SimVfs::new(1), || [Family::new("f").max_age(Duration::from_hours(1))]);
    let db = nonblocking::Database::from(simulated(&disk));
    let table = pollster::block_on(db.create_table("t", families()))?;
    db.blocking().create_table("doomed", families())?;
    let pair = [set("a"), set("b")];
    disk.block_syncs("");
    let mut calls: Vec<Call<'_>> = vec![
        async { db.create_table("u", families()).await.map(drop) }.boxed(),
        async { table.increment("n", "f", "q", 1).await.map(drop) }.boxed(),
        async { table.apply_all(&pair).await.map(drop) }.boxed(),
        async { table.apply_each(&pair).await.remove(0).map(drop) }.boxed(),
        async { db.table("t").await?.get_rows(["a", "b"]).await.map(drop) }.boxed(),
        async { table.scan(Query::all()).count().await.map(drop) }.boxed(),
        async { db.ensure_table("v", families()).await.map(drop) }.boxed(),
        db.drop_table("doomed").boxed(),
        table.alter([Alteration::AddFamily(Family::new("g"))]).boxed(),
        table.delete_rows(KeyRange::prefix("z")).boxed(),
    ];
    without_waiting(&disk, || {
        calls.retain_mut(|call| {
            let is_pending = call.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending();
            assert!(wait_for_blocked_sync(&disk));
            is_pending
        });
    });
    calls.into_iter().try_for_each(pollster::block_on)
}

#[test]
fn the_last_async_handle_closes_in_the_background() -> Result<()> {
    let (disk, mut options) = (SimVfs::new(1), Options::default());
    options.embedded = options.embedded.vfs(Arc::new(disk.clone()));
    for last in 0..3 {
        let db = pollster::block_on(nonblocking::Database::open_with("/db", options.clone()))?;
        let table = pollster::block_on(db.ensure_table("t", [Family::new("f")]))?;
        assert_eq!(pollster::block_on(table.increment("k", "f", "n", 1))?, last as i64 + 1);
        let scan = table.scan(Query::all());
        let mut handles: Vec<Box<dyn Send>> = vec![Box::new(db), Box::new(table), Box::new(scan)];
        handles.swap(last, 2);
        disk.block_syncs("");
        without_waiting(&disk, || {
            drop(handles);
            assert!(wait_for_blocked_sync(&disk));
        });
    }
    Ok(())
}

#[test]
fn a_server_answers_reads_while_admin_calls_wait_for_a_sync() -> Result<()> {
    let disk = SimVfs::new(1);
    let server = Server::on(simulated(&disk), Default::default());
    let db = connect(&server.host, true, Options::default());
    let table = db.create_table("t", [Family::new("f")])?;
    table.apply(set("k"))?;
    disk.block_syncs("");
    thread::scope(|scope| {
        let (db, table) = (&db, &table);
        let mut calls = Vec::from_iter((0..2 * SPARE_THREADS).map(|number| {
            scope.spawn(move || db.create_table(&number.to_string(), [Family::new("f")]).map(drop))
        }));
        let is_sync_held = wait_for_blocked_sync(&disk);
        calls.push(scope.spawn(|| table.apply_each(&[set("a"), set("b")]).remove(0).map(drop)));
        // The calls have no way to say that they have arrived.
        thread::sleep(Duration::from_millis(500));
        assert!(without_waiting(&disk, || table.get_row("k"))?.is_some());
        assert!(is_sync_held);
        calls.into_iter().try_for_each(|call| call.join().unwrap())
    })
}
