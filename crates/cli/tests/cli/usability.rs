//! Help, hints, alignment and the options that choose cells.

use crate::Shell;

#[test]
fn help_and_completions_need_no_database() {
    let shell = Shell::new();
    for name in ["bash", "zsh", "fish"] {
        let mut command = shell.command(&format!("completions {name}"));
        let output = command.env_remove("WIDEROW_DB").output().unwrap();
        assert!(String::from_utf8(output.stdout).unwrap().contains("create-table"));
    }
    for command in ["create-table", "tables", "set", "accumulate", "get", "scan", "drop-table"] {
        let help = shell.run(&format!("help {command}"));
        assert!(help.contains(&format!("\n  widerow {command} ")), "{help}");
    }
    assert!(!shell.path("db").exists());
}

#[test]
fn a_wrong_name_gets_a_hint() {
    let shell = Shell::new();
    shell.run("create-table users profile events");
    shell.fails("get usres k", r#"no table "usres"; did you mean "users"?"#);
    shell.fails("drop-table USERS", r#"did you mean "users"?"#);
    shell.fails("count orders2027", r#"no table "orders2027", only ["users"]"#);
    for line in [
        "set users k profil:a=1",
        "incr users k profil:a",
        "delete users k profil",
        "scan users --columns events,profil:a",
        "alter-table users --rule profil:never",
    ] {
        shell.fails(line, r#"no family "profil"; did you mean "profile"?"#);
    }
}

#[test]
fn times_and_values_are_aligned() {
    let shell = Shell::with_table();
    shell.run("set t a f:x=1 f:名前=2 --timestamp 0");
    shell.run("set t b f:y=3 --timestamp 0");
    let expected = r#"a
  f:x     TIME  "1"
  f:名前  TIME  "2"
b
  f:y     TIME  "3"
"#;
    assert_eq!(shell.run("scan t"), expected.replace("TIME", "1970-01-01T00:00:00.000000Z"));
}

#[test]
fn cells_are_chosen_by_column_time_and_version() {
    let shell = Shell::new();
    shell.run("create-table t f g");
    for time in 1..=3 {
        shell.run(&format!("set t k f:a={time} f:b={time} g:a={time} --timestamp {time}"));
    }
    shell.run("set t k f:new=now");
    let cells = |options| {
        let cells = shell.cells(&format!("get t k {options}"));
        assert_eq!(cells, shell.cells(&format!("scan t {options}")));
        cells.join(",").replace("k ", "").replace('"', "")
    };
    assert_eq!(cells("--columns g"), "g:a=3,g:a=2,g:a=1");
    assert_eq!(cells("--columns g:a,f:b,g --versions 1"), "f:b=3,g:a=3");
    assert_eq!(cells("--columns f:a --since 2 --until 3"), "f:a=2");
    assert_eq!(cells("--until 3 --versions 1"), "f:a=2,f:b=2,g:a=2");
    assert_eq!(cells("--since 7d"), "f:new=now");
    let [_, note] = shell.outputs("get t k --until 1", true);
    assert_eq!(note, "note: there is no row \"k\" with such cells\n");
    shell.fails("scan t --since yesterday", "an age such as");
}

#[test]
fn accumulate_writes_to_aggregate_families() {
    let shell = Shell::new();
    shell.run("create-table t low::min total::sum");
    shell.run("accumulate t k low:a=5 total:a=5");
    shell.run("accumulate t k low:a=-2 total:a=-2");
    shell.run("accumulate t k total:a=9 --timestamp 2027-01-01T00:00:00Z");
    assert_eq!(shell.cells("get t k"), ["k low:a=-2", "k total:a=9", "k total:a=3"]);
    shell.fails("accumulate t k total:a=1.5", "a whole number");
    shell.fails("set t k total:a=1", "accumulate");
}
