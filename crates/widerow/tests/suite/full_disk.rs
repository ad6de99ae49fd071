//! A full disk, cured from inside.

use widerow::*;

use crate::support::*;

const CAPACITY: u64 = 3 << 20;

/// A table of one hour's age that has filled the disk. Something else then takes what is left.
fn filled(options: Options) -> Result<(Rig, usize)> {
    let options = options.durability(Durability::Buffered);
    let rig = Rig::new(options, [Family::new("f").max_age(secs(3600))])?;
    rig.vfs.set_capacity(Some(CAPACITY));
    rig.db.step(Worker::Timer)?;
    rig.db.create_table("other", plain())?;
    let mut rows = 0;
    while fill(&rig.table, [rows])
        .inspect_err(|it| assert_eq!(it.kind(), ErrorKind::NoSpace))
        .is_ok()
    {
        rows += 1;
        let _ = rig.db.step(Worker::Flusher);
    }
    Ok((rig, rows))
}

/// As another program would, a second later.
fn take_the_rest(rig: &Rig) {
    let _ = rig.db.step(Worker::Timer);
    rig.vfs.set_capacity(Some(rig.vfs.bytes_stored()));
}

#[track_caller]
fn assert_cured(rig: &Rig) -> Result<()> {
    let other = rig.db.table("other")?;
    eventually(|| {
        rig.vfs.advance(secs(1));
        rig.db.run_background_work().is_ok() && rig.vfs.bytes_stored() < CAPACITY / 2
    });
    assert_eq!(rig.db.stats().pinned_bytes, 0);
    fill(&other, 0..1000)
}

#[test]
fn a_range_delete_a_drop_or_expiry_frees_a_disk_with_no_byte_left() -> Result<()> {
    let cures: [fn(&Rig) -> Result<()>; _] = [
        |rig| rig.table.delete_rows(KeyRange::ALL),
        |rig| rig.db.drop_table("t"),
        |rig| rig.table.alter([Alteration::DropFamily("f".into())]),
        |rig| {
            rig.vfs.advance(secs(3601));
            Ok(())
        },
    ];
    for (cure, options) in cures.iter().flat_map(|it| [(it, stepped()), (it, Options::default())]) {
        let (rig, _) = filled(options)?;
        let _ = rig.db.flush();
        take_the_rest(&rig);
        cure(&rig)?;
        assert_cured(&rig)?;
    }
    Ok(())
}

#[test]
fn so_does_a_drop_after_a_restart_and_after_changes_that_free_nothing() -> Result<()> {
    let (mut rig, _) = filled(stepped())?;
    take_the_rest(&rig);
    rig.kill()?;
    for number in 0..20 {
        take_the_rest(&rig);
        rig.db.table("other")?.delete_rows(KeyRange::key(key(number)))?;
    }
    take_the_rest(&rig);
    rig.db.drop_table("t")?;
    assert_cured(&rig)
}

#[test]
fn rows_can_be_deleted_one_by_one_while_other_writes_are_refused() -> Result<()> {
    let (rig, rows) = filled(stepped())?;
    assert_eq!(kind(fill(&rig.table, rows..2 * rows)), ErrorKind::NoSpace);
    take_the_rest(&rig);
    for number in 0..rows * 2 / 3 {
        rig.table.apply(Mutation::row(key(number)).delete_row())?;
        if number % 500 == 0 {
            rig.vfs.advance(secs(1));
            let _ = rig.db.run_background_work();
        }
    }
    assert_cured(&rig)
}

/// As with one command for each.
#[test]
fn short_lives_on_a_full_disk_refuse_sets_take_deletes_and_close_well() -> Result<()> {
    let mut rig = Rig::new(stepped(), plain())?;
    rig.vfs.set_capacity(Some(CAPACITY));
    fill(&rig.table, 0..1000)?;
    rig.reopen()?;
    for row in 0..300 {
        take_the_rest(&rig);
        rig.reopen()?;
        let set = rig.table.apply(Mutation::row("new").set("f", "q", 1));
        assert_eq!(set.unwrap_err().kind(), ErrorKind::NoSpace);
        // Each takes a log of its own, out of the reserve.
        let is_deleted = rig.table.apply(Mutation::row(key(row)).delete_row()).is_ok();
        assert!(is_deleted || row >= 10, "{row}");
        rig.reopen()?;
        assert_eq!(rig.table.get_row(key(row))?.is_none(), is_deleted);
    }
    Ok(())
}
