//! Damage must be told from a torn tail.

use widerow_base::{Error, ErrorKind};
use widerow_vfs::sim::{Call, Fault};
use widerow_wal::{LogItem, LogReader, TornTail, replay};

use crate::rig::{FIRST_RECORD, RECORD_OVERHEAD, Rig};

const PAYLOAD: [u8; 13] = [7; 13];
const RECORD: u64 = PAYLOAD.len() as u64 + RECORD_OVERHEAD;
const MARK: std::ops::Range<u64> = 24..FIRST_RECORD;

fn with_commits(count: u64) -> Rig {
    let rig = Rig::new(0);
    (0..count).for_each(|_| rig.commit(&PAYLOAD));
    rig
}

#[track_caller]
fn assert_damage(error: Error, path: &str, offset: u64) {
    assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
    let place = format!("{path}: damaged at offset {offset}:");
    assert!(error.to_string().starts_with(&place), "expected {place} in {error}");
}

#[test]
fn every_flipped_bit_of_a_marked_log_is_located() {
    let rig = with_commits(3);
    rig.log.sync_and_mark().unwrap();
    let marked = rig.vfs.power_cut();
    for (offset, bit) in (0..(FIRST_RECORD + 3 * RECORD) * 8).map(|n| (n / 8, n as u8 % 8)) {
        let vfs = marked.fork();
        vfs.flip_bit("/1.log", offset, bit).unwrap();
        if MARK.contains(&offset) {
            assert_eq!(rig.recover(&vfs).unwrap(), (vec![PAYLOAD.to_vec(); 3], None));
        } else {
            let record = offset.checked_sub(FIRST_RECORD).map_or(0, |n| offset - n % RECORD);
            assert_damage(rig.recover(&vfs).unwrap_err(), "/1.log", record);
        }
    }
}

#[test]
fn without_a_mark_only_the_last_record_can_pass_for_torn() {
    let rig = with_commits(100);
    for index in 0..100 {
        let (vfs, offset) = (rig.vfs.fork(), FIRST_RECORD + index * RECORD);
        vfs.flip_bit("/1.log", offset + index % RECORD, 0).unwrap();
        if index < 99 {
            assert_damage(rig.recover(&vfs).unwrap_err(), "/1.log", offset);
        } else {
            let torn = TornTail { path: "/1.log".into(), offset, bytes: RECORD };
            assert_eq!(rig.recover(&vfs).unwrap(), (vec![PAYLOAD.to_vec(); 99], Some(torn)));
        }
    }
}

#[test]
fn truncation_after_a_kill_is_damage() {
    let rig = with_commits(300);
    for size in (0..40).chain((40..FIRST_RECORD + 300 * RECORD).step_by(7)) {
        let vfs = rig.vfs.fork();
        vfs.truncate("/1.log", size).unwrap();
        assert_damage(rig.recover(&vfs).unwrap_err(), "/1.log", size);
    }
}

#[test]
fn a_later_segment_proves_an_earlier_one() {
    let proofs: [fn(&Rig); 2] =
        [|rig| rig.log.sync_and_mark().unwrap(), |rig| (0..2).for_each(|_| rig.commit(b"x"))];
    for prove in proofs {
        let mut rig = with_commits(2);
        rig.rotate().unwrap();
        prove(&rig);
        for offset in [FIRST_RECORD + RECORD, FIRST_RECORD + 2 * RECORD] {
            let (vfs, mut contents) = (rig.vfs.fork(), rig.vfs.contents("/1.log").unwrap());
            contents[offset as usize..].fill(0);
            vfs.set_contents("/1.log", contents);
            assert_damage(rig.recover(&vfs).unwrap_err(), "/1.log", offset);
        }
    }
}

#[test]
fn a_torn_tail_takes_later_segments_with_it() {
    let mut rig = with_commits(1);
    rig.append(&PAYLOAD, false);
    rig.rotate().unwrap();
    rig.append(&PAYLOAD, false);
    let offset = FIRST_RECORD + RECORD;
    rig.vfs.flip_bit("/1.log", offset, 0).unwrap();
    let torn = TornTail { path: "/1.log".into(), offset, bytes: 2 * RECORD + RECORD_OVERHEAD };
    assert_eq!(rig.recover(&rig.vfs).unwrap(), (vec![PAYLOAD.to_vec()], Some(torn)));
}

#[test]
fn both_readers_give_the_same_verdict_on_any_flipped_byte() {
    let mut rig = with_commits(2);
    rig.append(&PAYLOAD, false);
    rig.rotate().unwrap();
    rig.append(&PAYLOAD, false);
    for offset in 0..FIRST_RECORD + 4 * RECORD {
        let (vfs, mut reader) = (rig.vfs.fork(), LogReader::default());
        vfs.flip_bit("/1.log", offset, 0).unwrap();
        reader.catch_up(&vfs, &rig.live);
        let read = reader.read(|item| if let LogItem::Damage(e) = item { Err(e) } else { Ok(()) });
        let verdicts =
            [read.map(|()| reader.torn_tail().cloned()), rig.recover(&vfs).map(|it| it.1)];
        let [read, replayed] = verdicts.map(|it| it.map_err(|error| error.to_string()));
        assert_eq!(read, replayed, "offset {offset}");
    }
}

#[test]
fn a_segment_that_was_listed_but_never_used_is_no_tail() {
    let mut rig = with_commits(1);
    rig.create_segment().unwrap();
    assert_eq!(rig.recover(&rig.vfs.power_cut()).unwrap(), (vec![PAYLOAD.to_vec()], None));
}

#[test]
fn a_copy_of_a_log_inside_a_payload_proves_nothing() {
    let rig = with_commits(5);
    // This log has the same salt, and is longer, so its records claim syncs past the damage.
    let longer = with_commits(10).vfs.contents("/1.log").unwrap();
    assert_eq!(longer[..24], rig.vfs.contents("/1.log").unwrap()[..24]);
    rig.append(&longer, false);
    rig.vfs.flip_bit("/1.log", FIRST_RECORD + 5 * RECORD, 0).unwrap();
    let (payloads, torn) = rig.recover(&rig.vfs).unwrap();
    assert!(payloads.len() == 5 && torn.is_some());
}

#[test]
fn records_may_be_larger_than_the_read_window() {
    let rig = Rig::new(0);
    let payloads = [700_000, 0, 200_000, 100_000, 5].map(|bytes| vec![bytes as u8 | 1; bytes]);
    payloads.iter().for_each(|payload| rig.commit(payload));
    assert_eq!(rig.recover(&rig.vfs).unwrap(), (payloads.to_vec(), None));
    rig.vfs.flip_bit("/1.log", MARK.start, 0).unwrap();
    rig.vfs.flip_bit("/1.log", FIRST_RECORD, 0).unwrap();
    assert_damage(rig.recover(&rig.vfs).unwrap_err(), "/1.log", FIRST_RECORD);
}

#[test]
fn a_missing_segment_or_a_malformed_payload_is_damage() {
    let rig = with_commits(2);
    let mut verdicts = [Some(()), None].into_iter();
    let error = replay(&rig.vfs, &rig.live, |_| verdicts.next()?).unwrap_err();
    assert_damage(error, "/1.log", FIRST_RECORD + RECORD);
    rig.vfs.delete("/1.log").unwrap();
    assert_damage(rig.recover(&rig.vfs).unwrap_err(), "/1.log", 0);
}

#[test]
fn a_failed_read_is_an_error_and_not_the_end() {
    let rig = Rig::new(0);
    (0..600).for_each(|_| rig.commit(&[1; 1_000]));
    for n in 1.. {
        let vfs = rig.vfs.fork();
        vfs.inject(Fault::io().on(Call::Read).nth(n));
        let outcome = rig.recover(&vfs);
        if vfs.faults_hit() == 0 {
            assert!(n > 3 && outcome.is_ok());
            break;
        }
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Io);
    }
}
