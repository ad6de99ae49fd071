//! Output and warnings for data and states that the tests must set up through the library.

use std::fs;
use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use widerow::vfs::sim::SimVfs;
use widerow::{Database, Durability, Family, Mutation, Options, Timestamp};

use crate::Shell;

fn stored(mutation: Mutation) -> Shell {
    let shell = Shell::with_table();
    shell.open().table("t").unwrap().apply(mutation).unwrap();
    shell
}

fn wide_row() -> Shell {
    let set = |row: Mutation, column: u32| row.set("f", format!("{column:05}"), "v".repeat(200));
    stored((0..20_000).fold(Mutation::row("wide"), set))
}

#[test]
fn every_value_is_valid_json_of_its_own_type() {
    let row = Mutation::row(b"\xFF").set("f", "a", b"hi").set("f", "b", 7).set("f", "c", 7.0);
    let row = row.set("f", "d", f64::NAN).set("f", "e", f64::NEG_INFINITY).set("f", b"\xFE", true);
    let row = &stored(row).rows("scan t")[0];
    assert_eq!(row["key"], json!({"base64": "/w=="}));
    assert_eq!(row["cells"][5]["qualifier"], json!({"base64": "/g=="}));
    let values = row["cells"].as_array().unwrap().iter().map(|cell| cell["value"].clone());
    let expected = json!([{"base64": "aGk="}, 7, 7.0, {"float": "NaN"}, {"float": "-inf"}, true]);
    assert_eq!(Value::from_iter(values), expected);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let text = "é\"\x1B[2J\x7F\u{9B}\n";
    let shell = stored(Mutation::row(b"\x07\xFF").set_at("f", "\r\\", Timestamp::MAX, text));
    let lines =
        [r"\x07\xff", r#"  f:\r\\  9223372036854775807          "é\"\x1b[2J\x7f\xc2\x9b\n""#];
    assert_eq!(Vec::from_iter(shell.run("scan t").lines()), lines);
    assert!(!shell.run("scan t --json").trim_end().contains(char::is_control));
    assert_eq!(shell.rows("scan t")[0]["cells"][0]["value"], text);
}

#[test]
fn a_row_of_many_parts_prints_as_one() {
    let shell = wide_row();
    shell.run("set t z f:q=v");
    let rows = shell.rows("scan t");
    let widths = Vec::from_iter(rows.iter().map(|row| row["cells"].as_array().unwrap().len()));
    assert_eq!(widths, [20_000, 1]);
    assert_eq!(shell.run("scan t --limit 1").lines().count(), 20_001);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let shell = wide_row();
    for line in ["scan t", "scan t --json"] {
        let mut command = shell.command(line);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_torn_tail_is_reported_once() {
    let shell = Shell::with_table();
    let db = shell.open();
    let table = db.table("t").unwrap().with_durability(Durability::Buffered);
    table.replace("k", "f", "q", "unfinished").unwrap();
    // A copy of the open directory, without the end of the unsynced commit.
    fs::create_dir(shell.path("crashed")).unwrap();
    for entry in fs::read_dir(shell.path("db")).unwrap().map(Result::unwrap) {
        let mut bytes = fs::read(entry.path()).unwrap();
        if let Some(at) = bytes.windows(10).position(|window| window == b"unfinished") {
            bytes[at..].fill(0);
        }
        fs::write(shell.path("crashed").join(entry.file_name()), bytes).unwrap();
    }
    let [_, warning] = shell.outputs("compact --db crashed", true);
    assert!(warning.contains(".log: dropped"), "{warning}");
    assert_eq!(shell.outputs("compact --db crashed", true), ["", ""]);
    assert_eq!(shell.outputs("count t --db crashed", true), ["0\n", ""]);
}

#[test]
fn a_clock_that_is_well_ahead_is_reported() {
    let disk = Arc::new(SimVfs::new(1));
    disk.set_time((SystemTime::now() + Duration::from_hours(1)).into());
    let db = Database::open_with("/db", Options::default().vfs(disk.clone())).unwrap();
    db.create_table("t", [Family::new("f")]).unwrap();
    db.close().unwrap();
    let shell = Shell::new();
    fs::create_dir(shell.path("db")).unwrap();
    for file in disk.files() {
        let copy = shell.path("db").join(file.file_name().unwrap());
        fs::write(copy, disk.contents(&file).unwrap()).unwrap();
    }
    let [tables, warning] = shell.outputs("tables", true);
    assert!(tables == "t\n" && warning.contains("ahead of the system's"), "{tables}{warning}");
}
