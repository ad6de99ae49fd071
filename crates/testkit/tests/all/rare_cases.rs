//! Shrunk failures, written out so that they do not depend on the generator.

use std::sync::Arc;

use widerow::vfs::sim::SimVfs;
use widerow::{Database, Family, Loss, Mutation, Options, Result};

/// A memtable fold cuts a long row into records. A cut before a delete that is then left out as
/// needless would end the row with an empty record, which misleads the search among them.
#[test]
fn a_folded_row_that_ends_in_a_needless_delete_keeps_its_cells() -> Result<()> {
    let options = Options::default().vfs(Arc::new(SimVfs::new(0))).manual_background();
    let table = Database::open_with("/db", options)?.create_table("t", [Family::new("f")])?;
    let long = "a".repeat(3000);
    // A fold takes at least six deltas. A range of counts still reaches one if that number changes.
    for small_commits in 0..16 {
        let key = format!("{small_commits} small commits");
        table.apply(Mutation::row(&key).delete_family("f").delete_column("f", "z"))?;
        for n in 0..small_commits {
            table.apply(Mutation::row(&key).set("f", format!("{n}"), n))?;
        }
        table.apply(Mutation::row(&key).set("f", "x", &long).set("f", "y", &long))?;
        // A fold takes in only visible commits, so it is the next one that folds the long cells.
        table.apply(Mutation::row(&key).set("f", "a", 1))?;
        for qualifier in ["x", "y"] {
            assert!(table.get_cell(&key, "f", qualifier)?.is_some(), "{key}: {qualifier} is lost");
        }
    }
    Ok(())
}

#[test]
fn a_lost_manifest_casts_no_doubt_on_a_sound_log() -> Result<()> {
    let vfs = Arc::new(SimVfs::new(0));
    let db = Database::open_with("/db", Options::default().vfs(vfs.clone()).manual_background())?;
    let table = db.create_table("t", [Family::new("f")])?;
    table.apply(Mutation::row("k").set("f", "q", 1))?;
    // The table of tokens starts an epoch that only the manifest knows of.
    db.lower_clock()?;
    table.apply(Mutation::row("k").set("f", "q", 2).idempotency_token("token"))?;
    vfs.delete("/db/MANIFEST")?;
    let damage = widerow::check_on(vfs, "/db".as_ref())?.damage;
    assert_eq!(Vec::from_iter(damage.into_iter().map(|it| it.loss)), [Loss::Catalog]);
    Ok(())
}
