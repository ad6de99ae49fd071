//! A small database with a little of everything, for targets that patch one of its files.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use widerow::vfs::sim::{START, SimVfs};
use widerow::{
    Aggregate, Alteration, Batch, Database, Durability, Family, Granularity, KeyRange, Mutation,
    Options, Query, Result, Rule, Schema, Tuning,
};

/// A copy of the disk that a killed process left: data files, barriers, range tombstones and a log.
pub fn killed() -> SimVfs {
    static DISK: LazyLock<SimVfs> = LazyLock::new(|| build().expect("the disk has no faults"));
    DISK.fork()
}

/// A new database on a simulated disk. Its commits wait for no sync, since it has no threads.
pub fn empty() -> Database {
    let options = Options::default().vfs(Arc::new(SimVfs::new(0))).manual_background();
    let options = options.durability(Durability::Buffered).memory_budget_bytes(1 << 20);
    Database::open_with("/db", options).expect("the disk has no faults")
}

/// Opens the database, and reads, writes and compacts it. It may fail, but not panic or hang.
pub fn exercise(vfs: &SimVfs) -> Result<()> {
    let db = open(vfs)?;
    for name in db.table_names() {
        let table = db.table(&name)?;
        for query in [Query::all(), Query::all().reverse()] {
            table.scan(query).try_for_each(|row| row.map(|row| row.cells().for_each(drop)))?;
        }
        table.get_rows(["a", "c"])?;
        table.apply(Mutation::row("a").delete_versions("f", "q", START..))?;
    }
    db.run_background_work()?;
    db.compact()?;
    db.close()
}

fn open(vfs: &SimVfs) -> Result<Database> {
    let tuning = Tuning { block_bytes: 64, ..Tuning::default() };
    let options = Options::default().vfs(Arc::new(vfs.clone())).manual_background().tuning(tuning);
    Database::open_with("/db", options.memory_budget_bytes(1 << 20))
}

fn build() -> Result<SimVfs> {
    let vfs = SimVfs::new(0);
    let db = open(&vfs)?;
    let rule = Rule::MaxAge(Duration::from_secs(9)).and(Rule::MaxVersions(1));
    let table = db.create_table("t", [Family::new("f").rule(rule), Family::new("g")])?;
    let sums = Schema::new([Family::new("f").aggregate(Aggregate::Sum)]);
    let sums = db.create_table("u", sums.granularity(Granularity::Millis).metadata("m", "x"))?;
    for keys in [["a", "d"], ["b", "e"]] {
        for key in keys {
            table.apply(Mutation::row(key).set("f", "q", "text").increment("g", "n", 1))?;
        }
        db.flush()?;
    }
    table.apply(Mutation::row("c").replace("f", "q", 1.5).idempotency_token("token"))?;
    table.delete_rows(KeyRange::new("b".."c"))?;
    table.alter([Alteration::SetRule("f".into(), Rule::MaxVersions(2))])?;
    let deletes = Mutation::row("a").delete_family("g").delete_versions("f", "q", START..);
    let sum = Mutation::row("a").delete_row().accumulate("f", "q", START, 3);
    db.commit(Batch::new().with(&table, deletes).with(&sums, sum))?;
    Ok(vfs.kill())
}
