//! Visibility, failures and rotation, one case at a time.

use std::task::{Context, Waker};
use std::thread;

use widerow_base::ErrorKind;
use widerow_vfs::sim::{Call, Fault};

use crate::rig::{RECORD_OVERHEAD, Rig};

#[test]
fn a_buffered_commit_is_one_write_and_visible_at_once() {
    let rig = Rig::new(0);
    let calls = rig.vfs.calls();
    let ticket = rig.append(b"abc", false);
    assert_eq!((rig.log.visible(), rig.log.last_ticket()), (1, ticket));
    rig.log.wait(ticket).unwrap();
    assert_eq!(rig.vfs.calls(), calls + 1);
    assert_eq!(rig.log.segment_bytes(), 3 + RECORD_OVERHEAD);
    assert_eq!(rig.recover(&rig.vfs.kill()).unwrap(), (vec![b"abc".to_vec()], None));
}

#[test]
fn a_buffered_commit_waits_behind_a_synced_one_and_they_share_a_sync() {
    let rig = Rig::new(0);
    let tickets = [rig.append(b"a", true), rig.append(b"", false), rig.append(b"c", true)];
    assert_eq!(rig.log.visible(), 0);
    let calls = rig.vfs.calls();
    rig.log.wait(tickets[1]).unwrap();
    assert_eq!((rig.log.visible(), rig.vfs.calls()), (3, calls + 1));
    rig.assert_durable(&[b"a", b"", b"c"]);
}

#[test]
fn a_synced_commit_makes_earlier_segments_durable() {
    let mut rig = Rig::new(0);
    rig.append(b"a", false);
    rig.rotate().unwrap();
    rig.rotate().unwrap();
    rig.commit(b"b");
    rig.assert_durable(&[b"a", b"b"]);
}

#[test]
fn retiring_a_segment_leaves_the_empty_one_after_it() {
    let mut rig = Rig::new(0);
    rig.append(b"a", false);
    let first = rig.rotate().unwrap();
    assert!(rig.rotate().unwrap() > first);
    rig.retire_oldest(first);
    rig.commit(b"b");
    rig.commit(b"c");
    rig.assert_durable(&[b"b", b"c"]);
}

#[test]
fn syncing_and_marking_do_nothing_twice() {
    let mut rig = Rig::new(0);
    let assert_no_io = |rig: &Rig, call: fn(&widerow_wal::Log) -> widerow_base::Result<()>| {
        let calls = rig.vfs.calls();
        call(&rig.log).unwrap();
        assert_eq!(rig.vfs.calls(), calls);
    };
    assert_no_io(&rig, |log| log.sync_and_mark());
    rig.append(b"a", false);
    rig.log.sync().unwrap();
    rig.assert_durable(&[b"a"]);
    rig.rotate().unwrap();
    assert_no_io(&rig, |log| log.sync());
    rig.log.sync_and_mark().unwrap();
    assert_no_io(&rig, |log| log.sync_and_mark());
}

#[test]
fn a_poll_leaves_the_sync_to_the_sync_thread() {
    let rig = Rig::new(0);
    let (ticket, cx) = (rig.append(b"a", true), &mut Context::from_waker(Waker::noop()));
    let calls = rig.vfs.calls();
    assert!(rig.log.poll(ticket, cx).is_pending());
    assert_eq!(rig.vfs.calls(), calls);
    rig.log.sync_pending();
    assert!(rig.log.poll(ticket, cx).is_ready());
    rig.assert_durable(&[b"a"]);
}

#[test]
fn a_failed_sync_stops_the_log_until_it_is_retired() {
    let mut rig = Rig::new(0);
    let tickets = [rig.append(b"a", true), rig.append(b"b", false)];
    rig.vfs.inject(Fault::lost_pages().nth(1));
    let calls = rig.vfs.calls();
    for outcome in [
        rig.log.wait(tickets[0]),
        rig.log.wait(tickets[1]),
        rig.log.sync(),
        rig.log.sync_and_mark(),
    ] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    }
    assert_eq!(rig.try_append(b"c", false).unwrap(), None);
    assert_eq!((rig.log.visible(), rig.vfs.calls()), (0, calls + 1));

    let through = rig.rotate().unwrap();
    assert!(!rig.log.is_writable());
    rig.retire_oldest(through);
    rig.log.wait(tickets[1]).unwrap();
    rig.commit(b"d");
    rig.assert_durable(&[b"d"]);
    assert_eq!(rig.vfs.open_descriptors(), 1);
}

#[test]
fn a_failure_outlasts_its_segment_while_later_commits_are_in_doubt() {
    let mut rig = Rig::new(0);
    rig.append(b"a", false);
    let first = rig.rotate().unwrap();
    let ticket = rig.append(b"b", true);
    rig.vfs.inject(Fault::lost_pages().nth(1));
    rig.log.wait(ticket).unwrap_err();
    rig.retire_oldest(first);
    assert!(!rig.log.is_writable() && rig.log.wait(ticket).is_err());
    let second = rig.rotate().unwrap();
    rig.retire_oldest(second);
    assert!(rig.log.is_writable() && rig.log.wait(ticket).is_ok());
}

#[test]
fn the_failed_sync_of_a_segment_retired_meanwhile_harms_nobody() {
    let mut rig = Rig::new(0);
    rig.append(b"a", false);
    let through = rig.rotate().unwrap();
    rig.vfs.block_syncs("1.log");
    thread::scope(|scope| {
        scope.spawn(|| rig.commit(b"b"));
        rig.vfs.wait_for_blocked_sync();
        rig.log.retire(through);
        rig.vfs.inject(Fault::io().path_containing("1.log"));
        rig.vfs.unblock_syncs();
    });
    assert!(rig.log.is_writable());
    rig.live.remove(0);
    rig.assert_durable(&[b"b"]);
}

#[test]
fn a_missing_end_record_stops_appends_but_not_syncs() {
    let mut rig = Rig::new(0);
    let ticket = rig.append(b"a", true);
    rig.vfs.inject(Fault::io().on(Call::Write).path_containing("1.log").nth(1));
    let through = rig.rotate().unwrap();
    assert_eq!(rig.try_append(b"b", true).unwrap(), None);
    rig.log.wait(ticket).unwrap();
    rig.log.sync_and_mark().unwrap();
    rig.assert_durable(&[b"a"]);
    rig.retire_oldest(through);
    assert!(rig.log.is_writable());
}

#[test]
fn a_full_disk_takes_every_record_that_fits() {
    let rig = Rig::new(0);
    rig.vfs.set_capacity(Some(5_000));
    let fitting = (0..).take_while(|_| rig.try_append(&[1; 983], true).is_ok()).count();
    assert_eq!(fitting, 4);
    assert_eq!(rig.try_append(&[2; 983], true).unwrap_err().kind(), ErrorKind::NoSpace);
    rig.commit(b"small");
    let (payloads, torn) = rig.recover(&rig.vfs.power_cut()).unwrap();
    assert_eq!((payloads.len(), &payloads[4][..], torn), (5, &b"small"[..], None));
}

#[test]
fn a_failed_write_is_never_completed_by_its_successor() {
    // The kind byte is alone in the second sector.
    const PAYLOAD_BYTES: usize = 512 - 36 - 16;
    let mut cases = 0;
    for seed in 0..3_000 {
        let rig = Rig::new(seed);
        rig.vfs.inject(Fault::io().on(Call::Write).nth(1));
        rig.try_append(&[1; PAYLOAD_BYTES], false).unwrap_err();
        let lacks_only_its_kind = rig.vfs.contents("/1.log").unwrap()[511] == 1;
        if lacks_only_its_kind {
            cases += 1;
            rig.append(&[2; PAYLOAD_BYTES], false);
            for _ in 0..200 {
                let (payloads, _) = rig.recover(&rig.vfs.power_cut()).unwrap();
                assert!(payloads.iter().all(|payload| payload[0] == 2), "seed {seed}");
            }
        }
    }
    assert!(cases > 0);
}

#[test]
fn many_threads_commit_in_one_order() {
    let rig = Rig::new(0);
    let commit = |id: u16| {
        let ticket = rig.append(&id.to_le_bytes(), !id.is_multiple_of(3));
        rig.log.wait(ticket).unwrap();
        (ticket, id.to_le_bytes().to_vec())
    };
    let mut commits: Vec<_> = thread::scope(|scope| {
        let run =
            |n: u16| scope.spawn(move || Vec::from_iter((n * 200..(n + 1) * 200).map(commit)));
        let threads: Vec<_> = (0..16).map(run).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    commits.sort();
    let expected = commits.into_iter().map(|commit| commit.1).collect();
    assert_eq!(rig.recover(&rig.vfs.kill()).unwrap(), (expected, None));
}
