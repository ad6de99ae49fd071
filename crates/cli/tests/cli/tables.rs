//! Finding the database, and managing its tables.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use crate::Shell;

#[test]
fn tables_are_made_described_altered_and_dropped() {
    let shell = Shell::new();
    shell.run(
        "create-table users profile:maxversions=1 'events:maxage=30d or maxversions=9' pictures",
    );
    shell.run("create-table totals low::min all:maxage=1h:intsum");
    assert_eq!(shell.run("tables"), "totals\nusers\n");
    assert_eq!(shell.run("describe totals"), "all:maxage=1h:sum\nlow:never:min\n");
    let users = "events:maxage=30d or maxversions=9\npictures:never\nprofile:maxversions=1\n";
    assert_eq!(shell.run("describe users"), users);

    shell.fails("alter-table users --drop events --rule nope:never", "nope");
    assert_eq!(shell.run("describe users"), users);
    shell.run("alter-table users --drop events --add top::max --rule pictures:maxversions=2");
    let users = "pictures:maxversions=2\nprofile:maxversions=1\ntop:never:max\n";
    assert_eq!(shell.run("describe users"), users);

    shell.fails("create-table users f", "users");
    shell.fails("drop-table users", "--yes");
    assert_eq!(shell.run("tables"), "totals\nusers\n");
    shell.run("drop-table users --yes");
    assert_eq!(shell.run("tables"), "totals\n");
    shell.fails("describe users", "users");
}

#[test]
fn mistaken_arguments_are_explained() {
    let shell = Shell::with_table();
    shell.fails("create-table u f:maxage=30", "with a unit");
    shell.fails("create-table u f::avg", "sum, min or max");
    shell.fails("alter-table t", "--add");
    shell.fails("set t k f=1", "FAMILY:QUALIFIER=VALUE");
    shell.fails("set t k f:q=1 --timestamp 2027-01-01", "RFC 3339");
    shell.fails("incr t k f:q 1.5", "1.5");
}

#[test]
fn only_create_table_makes_a_database() {
    let shell = Shell::new();
    shell.fails("tables", "create-table");
    shell.fails("set t k f:q=1", "create-table");
    assert!(!shell.path("db").exists());
}

#[test]
fn the_option_goes_on_either_side_and_beats_the_variable() {
    let shell = Shell::with_table();
    shell.run("--db other create-table u f");
    assert_eq!(shell.run("tables --db other"), "u\n");
    let unnamed = shell.command("tables").env_remove("WIDEROW_DB").output().unwrap();
    assert_eq!(unnamed.status.code(), Some(2));
    assert!(String::from_utf8(unnamed.stderr).unwrap().contains("--db"));
}

#[test]
fn a_locked_directory_is_waited_for_but_not_for_ever() {
    let shell = Shell::with_table();
    let db = shell.open();
    shell.fails("incr t k f:n", "gave up");
    let waiting = shell.command("incr t k f:n").stdout(Stdio::piped()).spawn().unwrap();
    thread::sleep(Duration::from_millis(300));
    db.close().unwrap();
    assert_eq!(waiting.wait_with_output().unwrap().stdout, b"1\n");
}
