//! Writing and reading rows.

use crate::Shell;
use crate::remote::Server;

#[test]
fn set_adds_versions_and_replace_leaves_one() {
    let shell = Shell::with_table();
    shell.run("set t k f:a=1 f:b:c=x=y");
    shell.run("set t k f:a=2");
    assert_eq!(shell.cells("get t k"), [r#"k f:a="2""#, r#"k f:a="1""#, r#"k f:b:c="x=y""#]);
    shell.run("replace t k f:a=3");
    shell.fails("set t k f:a=4 nope:a=4", "nope");
    assert_eq!(shell.cells("get t k"), [r#"k f:a="3""#, r#"k f:b:c="x=y""#]);
}

#[test]
fn a_time_is_rfc_3339_or_microseconds() {
    let shell = Shell::with_table();
    shell.run("set t user#42 f:name=Eve --timestamp 1798761600000000");
    shell.run("set t user#42 f:name=Ada --timestamp 2027-01-01T01:00:00+01:00");
    let cell = r#"{"family":"f","qualifier":"name","timestamp":1798761600000000,"value":"Ada"}"#;
    let row = format!("{{\"key\":\"user#42\",\"cells\":[{cell}]}}\n");
    assert_eq!(shell.run("get t user#42 --json"), row);
    let row = "user#42\n  f:name  2027-01-01T00:00:00.000000Z  \"Ada\"\n";
    assert_eq!(shell.run("get t user#42"), row);
}

#[test]
fn incr_prints_the_new_value_alone() {
    let shell = Shell::with_table();
    assert_eq!(shell.run("incr t k f:n"), "1\n");
    assert_eq!(shell.run("incr t k f:n -3"), "-2\n");
    shell.fails("incr t k f:n -9223372036854775808", "overflow");
    assert_eq!(shell.run("incr t k f:n 0"), "-2\n");
    shell.run("set t k f:text=1");
    shell.fails("incr t k f:text", "text");
}

#[test]
fn delete_takes_a_column_a_family_or_the_row() {
    let shell = Shell::new();
    shell.run("create-table t f g");
    shell.run("set t k f:a= f:b= g:a=");
    shell.run("delete t k f:a");
    assert_eq!(shell.cells("get t k"), [r#"k f:b="""#, r#"k g:a="""#]);
    shell.run("delete t k f");
    assert_eq!(shell.cells("get t k"), [r#"k g:a="""#]);
    shell.run("delete t k");
    assert_eq!(shell.outputs("get t k", true), ["", "note: there is no row \"k\"\n"]);
}

#[test]
fn ranges_of_rows_are_scanned_and_deleted() {
    let shell = Shell::with_table();
    for key in ["a", "b1", "b2", "b3", "c"] {
        shell.run(&format!("set t {key} f:q=v"));
    }
    let keys = |options: &str| {
        let rows = shell.rows(&format!("scan t {options}"));
        Vec::from_iter(rows.iter().map(|row| row["key"].as_str().unwrap())).join(" ")
    };
    assert_eq!(keys("--prefix b"), "b1 b2 b3");
    assert_eq!(keys("--start b2 --end c"), "b2 b3");
    assert_eq!(keys("--prefix b --end b3 --reverse"), "b2 b1");
    assert_eq!(keys("--reverse --limit 2"), "c b3");
    assert_eq!(keys("--limit 0"), "");
    assert_eq!(keys("--start c --end a"), "");

    shell.fails("delete-rows t", "--all");
    shell.fails("delete-rows t --prefix ''", "--all");
    shell.fails("delete-rows t --prefix a --all", "--all");
    shell.run("delete-rows t --start b2 --end b3");
    assert_eq!(keys(""), "a b1 b3 c");
    shell.run("delete-rows t --prefix b");
    shell.run("compact t");
    assert_eq!(shell.run("count t"), "2\n");
    shell.run("delete-rows t --all");
    assert_eq!(shell.run("count t"), "0\n");
}

#[test]
fn a_write_says_how_many_cells_were_too_old_to_keep() {
    let shell = Shell::new();
    let server = Server::start(&shell);
    for db in ["db", &server.address] {
        let stderr_of = |line: &str| shell.outputs(&format!("{line} --db {db}"), true)[1].clone();
        stderr_of("create-table t f:maxage=30d sums:maxage=30d:sum one:maxversions=1");
        for (line, expected) in [
            ("set t k f:a=1 f:b=2 one:a=3", "2 cells were too old"),
            ("accumulate t k sums:a=1", "1 cell was too old"),
        ] {
            let warning = stderr_of(&format!("{line} --timestamp 2020-01-01T00:00:00Z"));
            assert!(warning.contains(expected), "{line}: {warning}");
            assert_eq!(stderr_of(&format!("{line} --timestamp 2999-01-01T00:00:00Z")), "");
        }
        let warning = stderr_of("set t k f:a=1 one:a=4 --timestamp 2998-01-01T00:00:00Z");
        assert!(warning.starts_with("warning: one:a was not kept"), "{warning}");
    }
}

#[test]
fn arguments_that_would_be_passed_over_are_refused() {
    let shell = Shell::with_table();
    shell.fails("set t k f:a=1 f:b=1 f:a=2", "f:a is given twice");
    shell.fails("replace t k f:a=1 f:a=2", "f:a is given twice");
    shell.fails("delete-rows t --start c --end a", "no key can");
    shell.fails("delete-rows t --prefix a --start b", "no key can");
}
