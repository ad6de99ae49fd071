//! Statistics, backups, checks, salvage and the clock, also while the database is in use.

use std::fs;
use std::time::{Duration, SystemTime};

use widerow::{Database, Family, ManualClock, Options};

use crate::Shell;

#[test]
fn reads_statistics_and_backups_work_beside_the_writer() {
    let shell = Shell::with_table();
    let db = shell.open();
    let table = db.table("t").unwrap();
    table.replace("flushed", "f", "q", 1).and_then(|()| db.flush()).unwrap();
    table.replace("logged", "f", "q", 2).unwrap();
    let cells = ["flushed f:q=1", "logged f:q=2"];
    assert_eq!(shell.cells("scan t"), cells);
    assert_eq!(shell.run("export t").lines().count(), 4);
    assert!(shell.run("check").starts_with("sound"));

    let stats = &shell.rows("stats")[0];
    assert_eq!(stats["tables"]["t"]["by_run"][0]["file_bytes"], db.stats().tables[0].file_bytes);
    assert!(shell.run("stats").contains("run 0      ██████████████████████████████"));
    shell.run("backup copy");
    shell.fails("backup copy", "not empty");
    assert_eq!(shell.cells("scan t --db copy"), cells);
}

#[test]
fn damage_is_found_explained_and_salvaged_around() {
    let shell = Shell::with_table();
    let lines = (0..3000).map(|n| format!("{n:04},{}\n", n * 7919));
    fs::write(shell.path("in.csv"), "id,n\n".to_string() + &String::from_iter(lines)).unwrap();
    shell.run("import t in.csv --key id --family f");
    let mut files = fs::read_dir(shell.path("db")).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.extension() == Some("sst".as_ref())).unwrap();
    let name = file.file_name().unwrap().to_str().unwrap();
    assert!(shell.run(&format!("dump db/{name}")).contains("row \"2999\""));
    assert!(shell.run("dump db/MANIFEST").contains("family f"));

    let mut bytes = fs::read(&file).unwrap();
    bytes[20_000] ^= 1;
    fs::write(&file, bytes).unwrap();
    let [found, _] = shell.outputs("check", false);
    assert!(
        found.contains(name) && found.contains("lost: rows of the table \"t\" from"),
        "{found}"
    );
    shell.fails("count t", name);
    assert!(shell.run("salvage saved").starts_with(&found));
    assert!(shell.run("check --db saved").starts_with("sound"));
    assert_eq!(shell.run("count t --db saved"), "2968\n");
}

#[test]
fn a_leap_of_the_clock_is_shown_warned_of_and_resolved() {
    let (shell, day) = (Shell::new(), Duration::from_hours(24));
    let clock = ManualClock::new(SystemTime::now() - day);
    let open = || Database::open_with(shell.path("db"), Options::default().clock(&clock)).unwrap();
    let family = Family::new("f").max_age(Duration::from_hours(1));
    open().create_table("t", [family]).unwrap().increment("k", "f", "n", 5).unwrap();

    assert!(shell.run("clock").contains("in doubt  a leap of 864"));
    for command in ["export t", "copy db copy", "compact"] {
        assert!(shell.outputs(command, true)[1].contains("hidden but kept"), "{command}");
    }
    assert!(shell.outputs("copy db copy --overwrite", false)[1].contains("only hidden"));
    shell.fails("incr t k f:n", "widerow clock --accept");
    assert!(!shell.run("clock --accept").contains("in doubt"));
    assert_eq!(shell.run("incr t k f:n"), "1\n");

    clock.advance(2 * day);
    open().accept_clock().unwrap();
    assert!(shell.outputs("clock --lower", true)[1].contains("ahead of the system's"));
    assert_eq!(shell.outputs("count t", true), ["0\n", ""]);
}

#[test]
fn an_error_says_its_cause_once() {
    let shell = Shell::new();
    fs::write(shell.path("file"), "").unwrap();
    let [_, error] = shell.outputs("create-table t f --db file/db", false);
    assert_eq!(error.matches("os error").count(), 1, "{error}");
}
