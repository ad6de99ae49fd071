//! A small profile service on an on-disk database.
//!
//! Run it with `cargo run -p widerow --example service`. Each run goes on from the last.

use std::thread;
use std::time::Duration;

use widerow::{Condition, Database, Family, Mutation, Result, Table};

const DIRECTORY: &str = "target/example-db";
const USER: &str = "user#42";
const THREADS: i64 = 8;
const EVENT_LIFETIME: Duration = Duration::from_secs(1);

fn main() -> Result<()> {
    let db = Database::open(DIRECTORY)?;
    println!("database: {DIRECTORY}");
    let users = db.ensure_table(
        "example_users",
        [
            Family::new("profile"),
            Family::new("pictures"),
            Family::new("counters").max_versions(1),
            Family::new("events").max_age(EVENT_LIFETIME),
        ],
    )?;
    keep_the_latest_avatar(&users)?;
    count_pictures(&users)?;
    count_page_views(&users)?;
    let_events_expire(&users)?;
    db.close()
}

/// `profile` keeps every version, but `replace` deletes and writes in one step.
fn keep_the_latest_avatar(users: &Table) -> Result<()> {
    for avatar in ["cat.png", "dog.png", "owl.png"] {
        users.replace(USER, "profile", "avatar", avatar)?;
    }
    let row = users.get_row(USER)?.expect("the user was just written");
    let versions = row.versions("profile", "avatar");
    let avatars: Vec<_> = versions.filter_map(|cell| cell.value.to_text()).collect();
    assert_eq!(avatars, ["owl.png"]);
    println!("avatar: set 3 times, and only {avatars:?} is kept");
    Ok(())
}

/// A picture and the count change in one mutation, and only if the picture's state allows it.
/// So threads that race to add and remove the same pictures never see the two disagree.
fn count_pictures(users: &Table) -> Result<()> {
    in_threads(|thread| {
        for step in 0..50 {
            let name = format!("{}.png", (thread + step) % 20);
            let exists = Condition::column_exists("pictures", &name);
            let row = Mutation::row(USER);
            users.apply(if step % 3 == 0 {
                row.when(exists)
                    .delete_column("pictures", &name)
                    .increment("counters", "pictures", -1)
            } else {
                row.when(!exists)
                    .set("pictures", &name, "640x480")
                    .increment("counters", "pictures", 1)
            })?;
            checked_picture_count(users)?;
        }
        Ok(())
    })?;
    let count = checked_picture_count(users)?;
    println!("pictures: {count}, and the counter agreed at every read by {THREADS} threads");
    Ok(())
}

fn checked_picture_count(users: &Table) -> Result<i64> {
    let row = users.get_row(USER)?.expect("the user has an avatar");
    let count = row.value("counters", "pictures").and_then(|value| value.to_int()).unwrap_or(0);
    assert_eq!(row.cells().filter(|cell| cell.family == "pictures").count() as i64, count);
    Ok(count)
}

/// Each increment is on disk when it returns. Threads share their syncs.
fn count_page_views(users: &Table) -> Result<()> {
    const VIEWS_EACH: i64 = 50;
    let add = |views| users.increment(USER, "counters", "views", views);
    let before = add(0)?;
    in_threads(|_| (0..VIEWS_EACH).try_for_each(|_| add(1).map(drop)))?;
    let after = add(0)?;
    assert_eq!(after, before + THREADS * VIEWS_EACH);
    println!(
        "page views: {before} before, {after} after {THREADS} threads added {VIEWS_EACH} each"
    );
    Ok(())
}

/// An expired cell is gone from reads at once, without waiting for a compaction.
fn let_events_expire(users: &Table) -> Result<()> {
    let login = || users.get_cell(USER, "events", "login");
    users.apply(Mutation::row(USER).set("events", "login", "from Paris"))?;
    println!(
        "events: just written, the login is {:?}",
        login()?.as_ref().and_then(|cell| cell.value().to_text())
    );
    thread::sleep(EVENT_LIFETIME + Duration::from_millis(100));
    assert_eq!(login()?, None);
    println!("events: {EVENT_LIFETIME:?} later, it has expired");
    Ok(())
}

fn in_threads(work: impl Fn(i64) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a check failed"))
    })
}
