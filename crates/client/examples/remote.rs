//! Counts page views from several threads, in the database at any address.
//!
//! Run it with `cargo run -p widerow-client --example remote -- grpc://127.0.0.1:8086`.

use std::{env, thread};

use widerow_client::{Database, Error, Family, Result};

fn main() -> Result<()> {
    let address = env::args_os().nth(1).ok_or_else(|| Error::invalid("give an address"))?;
    let db = Database::open(address)?;
    let pages = db.ensure_table("example_pages", [Family::new("counters").max_versions(1)])?;
    let add = |views| pages.increment("home", "counters", "views", views);
    let before = add(0)?;
    thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(|| (0..50).try_for_each(|_| add(1).map(drop))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;
    println!("page views: {before} before, {} after 8 threads added 50 each", add(0)?);
    db.close()
}
