//! Shrunk failures, written out so that they do not depend on the generator.

use std::sync::Arc;

use widerow::vfs::sim::SimVfs;
use widerow::{Database, Family, Mutation, Options, Result};

#[test]
fn a_folded_row_that_ends_in_a_needless_delete_keeps_its_cells() -> Result<()> {
    let options = Options::default().vfs(Arc::new(SimVfs::new(0))).manual_background();
    let table = Database::open_with("/db", options)?.create_table("t", [Family::new("f")])?;
    let long = "a".repeat(3000);
    table.apply(Mutation::row("k").delete_family("f").delete_column("f", "z"))?;
    table.apply(Mutation::row("k").set("f", "a", &long).set("f", "b", &long))?;
    // The next commit of the row folds those two.
    table.apply(Mutation::row("k").set("f", "c", 1))?;
    for qualifier in ["a", "b"] {
        assert!(table.get_cell("k", "f", qualifier)?.is_some(), "{qualifier} is lost");
    }
    Ok(())
}
