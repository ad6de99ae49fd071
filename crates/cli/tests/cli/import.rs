//! Files as people save them either read like a clean one or are refused with the cause.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::Shell;
use crate::remote::Server;

const IMPORT: &str = "import t in.csv --key id --family f --add n";

fn with_file(contents: impl AsRef<[u8]>) -> Shell {
    let shell = Shell::with_table();
    fs::write(shell.path("in.csv"), contents).unwrap();
    shell
}

#[test]
fn everyday_variants_read_like_the_clean_file() {
    let clean = "id,note,n\n007,\"a,b;\n\"\"c\"\"\",2\nx,,\n007,,-5\n";
    let expected = ["007 f:n=-3", "007 f:n=2", r#"007 f:note="a,b;\n\"c\"""#];
    let split_by =
        |delimiter| clean.replace(',', delimiter).replace(&format!("a{delimiter}"), "a,");
    let ended_by = |ending| clean.replace('\n', ending).replace(&format!(";{ending}"), ";\n");
    for variant in [
        clean.into(),
        clean.trim_end().into(),
        format!("\u{FEFF}{clean}"),
        ended_by("\r\n"),
        ended_by("\r"),
        ended_by(",,\n"),
        ended_by("\n\n,,\n  \n"),
        split_by(";"),
        split_by("\t"),
        format!("sep=;\n{}", split_by(";")),
        format!("Id, n\n{}", split_by(";")),
        format!("id,n,,\n{clean}"),
        format!("\"Best\" of all\n{clean}"),
        format!("Report\nMade by, me,\n\n{clean}"),
        clean.replace("id,note,n", " ID , note,N "),
    ] {
        let shell = with_file(&variant);
        assert_eq!(shell.run(IMPORT), "stored 3 lines\n", "{variant:?}");
        assert_eq!(shell.cells("scan t"), expected, "{variant:?}");
    }
}

#[test]
fn spaces_are_data_unless_the_header_has_one_after_every_delimiter() {
    for (header, cell) in [("n,id,note", r#" a f:note=" b""#), ("n, id, note", r#"a f:note="b""#)] {
        let shell = with_file(format!("{header}\n, a, b\n"));
        shell.run(IMPORT);
        assert_eq!(shell.cells("scan t"), [cell]);
    }
    with_file("id, n, note\na, 1, \"b\"\n").fails(IMPORT, "line 2: a space stands between");
}

#[test]
fn key_parts_are_joined_in_the_order_given() {
    let shell = with_file("a,b,c\n1,2,3\n1,2,\n");
    shell.run("import t in.csv --key b,a --family f --count seen");
    assert_eq!(shell.cells("scan t"), [r#"2#1 f:c="3""#, "2#1 f:seen=2", "2#1 f:seen=1"]);
}

#[test]
fn a_bad_line_is_named_and_exactly_those_before_it_are_stored() {
    for (ending, line, cause) in [
        ("\n", &b"c,1.5,x"[..], "\"n\" is \"1.5\""),
        ("\r\n", b"c,1", "the header has 3 fields, but this line has 2"),
        ("\r", b"c,1,x,y", "the header has 3 fields, but this line has 4"),
        ("\n", b",1,x", "the key is empty"),
        ("\r\n", b"c,1,caf\xE9", "the text is not UTF-8"),
        ("\n", b"c,1,\"x", "a quote is never closed"),
        ("\n", b"c,1,\"x\nc,1,\"y\"", "text follows a closing quote"),
        ("\n", b"c,1,\"a \"b\" c\"", "text follows a closing quote"),
        ("\n", b" ,1,x", "the key is empty"),
        ("\n", b"ID,N,Note", "this line repeats the header"),
        ("\n", b"a,9223372036854775807,x", ""),
    ] {
        let start = "id,n,note\na,1,\"two\nlines\"\nb,1,x\n\n".replace('\n', ending);
        let shell = with_file([start.as_bytes(), line, b"\nd,1,x\n"].concat());
        let [_, message] = shell.outputs(IMPORT, false);
        assert!(message.starts_with(&format!("error: in.csv: line 6: {cause}")), "{message}");
        assert!(message.contains("stored 2 lines, up to and including line 4; "), "{message}");
        assert_eq!(shell.cells("scan t").len(), 4);

        assert!(message.ends_with("add --from-line 5\n"), "{message}");
        fs::write(shell.path("in.csv"), format!("{start}c,1,x\nd,1,x\n")).unwrap();
        assert_eq!(shell.run(&format!("{IMPORT} --from-line 5")), "stored 2 lines\n");
        assert_eq!(
            shell.cells("scan t --columns f:n"),
            ["a", "b", "c", "d"].map(|it| format!("{it} f:n=1"))
        );
    }
}

#[test]
fn a_line_that_is_not_text_can_be_passed_over() {
    let shell = with_file(b"id,n\n\xE9,1\nb,1\n");
    assert_eq!(shell.run(&format!("{IMPORT} --from-line 3")), "stored 1 line\n");
}

#[test]
fn settings_that_would_misread_are_refused() {
    let shell = with_file("id,n,s,ms\na,1,1357034400,1357034400000\n");
    for (options, cause) in [
        ("--timestamp s --time-format ms", "no likely time"),
        ("--timestamp ms --time-format s", "no likely time"),
        ("--type n=float", "two types"),
    ] {
        shell.fails(&format!("{IMPORT} {options}"), cause);
    }
    shell.run(&format!("{IMPORT} --timestamp s --time-format s --count lines --family lines=f"));
}

#[test]
fn a_bad_header_stores_nothing() {
    for (contents, cause) in [
        (&b""[..], "the file is empty"),
        (b"Title\nkey;n\n1;2\n", r#"no column "id", only ["key", "n"]"#),
        (b"a,b\nid,n\n1,2\n", r#"no column "id""#),
        (b"Sum of,n,id\nid,n,x\n1,2,3\n", "could be the header"),
        (b"id,n,x,x\n1,2,3,4\n", r#"line 1: there are two columns named "x""#),
        (b"id,,n\n1,2,3\n", "line 2: field 2 has no name"),
        (b"\xFF\xFEi\0d\0,\0n\0\n\0", "not UTF-8"),
    ] {
        let shell = with_file(contents);
        shell.fails(IMPORT, cause);
        assert_eq!(shell.run("count t"), "0\n");
    }
    let shell = with_file("id,n\n1,2\n");
    shell.fails(&format!("{IMPORT} --count n"), "a name of its own");
    shell.fails("import t in.csv --key id --family nope", "no family \"nope\"");
    shell.fails("import t nope.csv --key id --family f", "nope.csv");
}

#[test]
fn a_load_stores_the_lines_before_a_bad_one_or_if_atomic_none() {
    let shell = with_file("id,n\na,1\nb,x\nc,3\n");
    let import = "import t in.csv --key id --family f --type n=int";
    shell.fails(&format!("{import} --atomic"), "line 3: \"n\" is \"x\": expected a 64-bit integer");
    assert_eq!(shell.run("count t"), "0\n");
    shell.fails(import, "stored 1 line, up to and including line 2");
    shell.run(&format!("{import} --from-line 4"));
    assert_eq!(shell.cells("scan t"), ["a f:n=1", "c f:n=3"]);
}

#[test]
fn columns_get_types_and_families_only_when_asked() {
    let shell = with_file("id,code,n,x,ok\n007,007,007,1.5,YES\n");
    shell.run("alter-table t --add g");
    shell.run("import t in.csv --key id --family f --family X=g --type n=int --type x=float --type ok=bool");
    assert_eq!(
        shell.cells("scan t"),
        [r#"007 f:code="007""#, "007 f:n=7", "007 f:ok=true", "007 g:x=1.5"]
    );
    with_file("id;x\na;1,5\n")
        .fails("import t in.csv --key id --family f --type x=float", "a decimal point");
}

#[test]
fn a_time_is_read_in_any_clear_spelling_and_refused_in_any_other() {
    let import = |time: &str, options: &str| {
        let shell = with_file(format!("id,at,n\nk,{time},1\n"));
        (shell, format!("import t in.csv --key id --family f --timestamp at {options}"))
    };
    for (time, options) in [
        ("2027-01-02T00:00:00Z", ""),
        ("2027-01-02 01:00+01:00", ""),
        ("1798848000000000", ""),
        ("2027-01-02", "--time-zone UTC"),
        ("2027-01-02 00:00:00", "--time-zone UTC"),
        ("1798848000", "--time-format s"),
        ("2/1/2027", "--time-format %d/%m/%Y --time-zone UTC"),
    ] {
        let (shell, line) = import(time, options);
        shell.run(&line);
        assert_eq!(
            shell.rows("get t k")[0]["cells"][0]["timestamp"],
            1_798_848_000_000_000_i64,
            "{time}"
        );
    }
    for (time, cause) in [
        ("2/1/2027", "give a time format"),
        ("2027-01-02 00:00:00", "give a time zone"),
        ("1798848000", "no likely time"),
        ("20270102", "no likely time"),
        ("", "expected a time"),
    ] {
        let (shell, line) = import(time, "");
        shell.fails(&line, cause);
    }
}

#[test]
fn an_interrupted_import_says_exactly_what_it_stored() {
    let shell = Shell::with_table();
    let mut command = shell.command("import t --key id --family f --count n");
    let mut import = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = import.stdin.take().unwrap();
    input.write_all(format!("id\n{}", format!("{:099}\n", 0).repeat(30_000)).as_bytes()).unwrap();
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", import.id())])
            .status()
            .unwrap()
            .success()
    );
    let message = String::from_utf8(import.wait_with_output().unwrap().stderr).unwrap();
    let stored = shell.rows("scan t --versions 1")[0]["cells"][0]["value"].clone();
    assert!(message.contains(&format!("interrupted; stored {stored} lines")), "{message}");
}

const PLAIN: &str = "import t in.csv --key id --family f";

/// What a command that succeeds says on standard error.
#[track_caller]
fn stderr_of(shell: &Shell, line: &str) -> String {
    let [_, stderr_of] = shell.outputs(line, true);
    stderr_of
}

#[test]
fn quotes_that_could_swallow_lines_are_refused_until_an_option_says_what_they_mean() {
    let tsv = "id\ttext\n1\t\"Go, he said\n2\tplain\n3\ta 12\"\n4\tlast\n";
    let csv = tsv.replace(',', "").replace('\t', ",");
    for contents in [tsv.into(), tsv.replace('\n', "\r\n"), csv.replace(',', ";"), csv] {
        let shell = with_file(&contents);
        shell.fails(PLAIN, "line 2: a quoted field runs on to line 4");
        shell.fails(PLAIN, "--quotes none");
        shell.fails(&format!("{PLAIN} --from-line 3"), "--quotes none");
        assert_eq!(shell.run("count t"), "0\n");
        assert_eq!(shell.outputs(&format!("{PLAIN} --quotes csv"), true), ["stored 2 lines\n", ""]);
        assert_eq!(shell.run(&format!("{PLAIN} --quotes none")), "stored 4 lines\n");
        assert_eq!(shell.cells("get t 3"), [r#"3 f:text="a 12\"""#]);
    }
    with_file("id\t\"text\n1\ta 12\"\n2\tlast\n").fails(PLAIN, "line 1: a quoted field runs on");
}

#[test]
fn an_open_or_stray_quote_names_the_option_that_makes_it_text() {
    for (text, cause) in
        [("\"Blue\" Monday", "text follows a closing quote"), ("\"Blue", "a quote is never closed")]
    {
        for end in ["", "\n", "\n2,last\n"] {
            let shell = with_file(format!("id,text\n1,{text}{end}"));
            shell.fails(PLAIN, &format!("line 2: {cause}"));
            shell.fails(PLAIN, "--quotes none");
            shell.run(&format!("{PLAIN} --quotes none"));
            assert_eq!(shell.cells("get t 1"), [format!("1 f:text={text:?}")]);
        }
    }
}

#[test]
fn other_quoted_line_breaks_are_read_with_a_note() {
    let address = "12 Main St\nApt 4, rear\nSpringfield, IL";
    for delimiter in [',', '\t'] {
        let shell = with_file(format!("id{delimiter}to\n1{delimiter}\"{address}\"\n"));
        let note = stderr_of(&shell, PLAIN);
        assert!(note.contains("lines 2 to 4") && note.contains("--quotes none"), "{note}");
        assert_eq!(shell.cells("scan t"), [format!("1 f:to={address:?}")]);
    }
}

#[test]
fn quoted_line_breaks_of_our_own_export_need_no_option() {
    for format in ["csv", "tsv"] {
        let (shell, text) = (Shell::with_table(), "a\nb,\tc\nd,\te");
        shell.run(&format!("set t k 'f:q={text}'"));
        fs::write(shell.path("out"), shell.run(&format!("export t --format {format}"))).unwrap();
        shell.run("create-table u f");
        shell.run("import u out --key key --family f");
        assert_eq!(shell.rows("scan u")[0]["cells"][0]["value"], text);
    }
}

#[test]
fn different_keys_never_become_one_row() {
    let import = "import t in.csv --key a,b --family f";
    let keys = |shell: &Shell| {
        Vec::from_iter(shell.rows("scan t").iter().map(|row| row["key"].to_string())).join(" ")
    };
    let json = "{\"a\":\"x#y\",\"b\":\"z\",\"v\":1}\n{\"a\":\"x\",\"b\":\"y#z\",\"v\":2}\n";
    for (contents, line) in [("a,b,v\nx#y,z,1\nx,y#z,2\n", 2), (json, 1)] {
        let shell = with_file(contents);
        shell.fails(import, &format!("line {line}: the key field \"x#y\" has a #"));
        shell.fails(import, "--hash-in-key escape");
        shell.run(&format!("{import} --hash-in-key escape"));
        assert_eq!(keys(&shell), r#""x#y#z" "x%23y#z""#);
    }

    let shell = with_file("a,b,v\n#,z,1\n%23,z,1\n%2523,z,1\n5%,%23#,1\n");
    shell.run(&format!("{import} --hash-in-key escape"));
    assert_eq!(keys(&shell), r#""%23#z" "%2523#z" "%252523#z" "5%#%23#""#);

    let shell = with_file("a,b,v\n%23,y#z,1\nuser#1,z,1\n");
    shell.fails(import, "stored 1 line");
    shell.run(&format!("{import} --hash-in-key keep --from-line 3"));
    shell.run("import t in.csv --key a --family f --from-line 3");
    assert_eq!(keys(&shell), r#""%23#y#z" "user#1" "user#1#z""#);
}

#[test]
fn an_option_that_could_mean_two_things_is_refused() {
    let shell = with_file("id,ab,AB\n1,2,3\n");
    shell.run("alter-table t --add g");
    shell.fails("import t in.csv --key Ab --family f", r#""Ab" could be "ab" or "AB""#);
    shell.fails(&format!("{PLAIN} --type Ab=int"), r#""Ab" could be "ab" or "AB""#);
    shell.fails(&format!("{PLAIN} --family ab=f --family ab=g"), "two families");
    shell.fails(&format!("{PLAIN} --count n --family n=f --family n=g"), "two families");
    shell.run(&format!("{PLAIN} --type AB=int"));
    assert_eq!(shell.cells("scan t"), ["1 f:AB=3", r#"1 f:ab="2""#]);
}

#[test]
fn lines_that_write_over_earlier_ones_are_counted() {
    let shell = with_file(
        "id,at,v\na,2027-01-01T00:00:00Z,1\nb,2027-01-01T00:00:00Z,2\n\
         a,2027-01-02T00:00:00Z,3\na,2027-01-02T00:00:00.0000001Z,4\n",
    );
    let note = stderr_of(&shell, PLAIN);
    assert!(note.contains("2 lines had the key of an earlier line, first at line 4"), "{note}");
    let note = stderr_of(&shell, &format!("{PLAIN} --timestamp at"));
    assert!(note.contains("1 line had the key and the time of an earlier line"), "{note}");
    assert_eq!(stderr_of(&shell, &format!("{PLAIN} --count lines")), "");

    let note = stderr_of(&with_file("{\"id\":1,\"v\":1}\n{\"id\":\"1\",\"v\":2}\n"), PLAIN);
    assert!(note.contains("1 line had the key of an earlier line, first at line 2"), "{note}");
}

#[test]
fn json_keys_that_differ_only_in_type_are_reported() {
    let import = format!("{PLAIN} --count n");
    let warning = stderr_of(&with_file("{\"id\":1}\n{\"id\":\"1\"}\n"), &import);
    assert!(warning.contains(r#"the key columns ["id"] have both strings and"#), "{warning}");
    assert_eq!(stderr_of(&with_file("{\"id\":1}\n{\"id\":2}\n"), &import), "");
}

#[test]
fn an_import_says_how_many_cells_were_too_old_to_keep() {
    let shell = Shell::new();
    let server = Server::start(&shell);
    let lines = "id,at,a,b,c\nold,2020-01-01T00:00:00Z,1,2,3\nnew,2999-01-01T00:00:00Z,1,2,3\n";
    fs::write(shell.path("in.csv"), lines).unwrap();
    fs::write(shell.path("cut.csv"), format!("{lines}cut\n")).unwrap();
    let cell = r#"{"family":"f","qualifier":"q","timestamp":1577836800000000,"value":1}"#;
    fs::write(shell.path("in.jsonl"), format!(r#"{{"key":"k","cells":[{cell}]}}"#)).unwrap();
    for db in ["db", &server.address] {
        // The newest cell of `g` stays at any age.
        shell.run(&format!(
            "create-table t f:maxage=30d 'g:maxage=30d and maxversions=1' --db {db}"
        ));
        let options = format!("--key id --family f --family c=g --timestamp at --db {db}");
        for (line, succeeds, expected) in [
            (format!("import t in.csv {options}"), true, "2 cells in 1 line were too old"),
            (format!("import t cut.csv {options}"), false, "2 cells in 1 line were too old"),
            (format!("import t in.jsonl --db {db}"), true, "1 cell in 1 line was too old"),
        ] {
            let [_, warning] = shell.outputs(&line, succeeds);
            assert!(warning.contains(expected), "{line}: {warning}");
        }
        assert_eq!(shell.cells(&format!("scan t --end p --start k --db {db}")).len(), 4);
    }
}

#[test]
fn a_plain_import_over_a_future_cell_is_the_latest_or_is_refused() {
    let shell = with_file("id,v\nk,new\n");
    let server = Server::start(&shell);
    shell.run(&format!("create-table t f --db {}", server.address));
    // A plain import into a directory is a bulk load, which cannot date a cell after a future one.
    for (db, options, is_stored) in
        [("db", "", false), ("db", "--count n", true), (&server.address, "", true)]
    {
        shell.run(&format!("replace t k f:v=old --db {db}"));
        shell.run(&format!("set t k f:v=future --timestamp 2999-01-01T00:00:00Z --db {db}"));
        let [_, message] = shell.outputs(&format!("{PLAIN} {options} --db {db}"), is_stored);
        let latest = shell.cells(&format!("get t k --columns f:v --versions 1 --db {db}"));
        assert_eq!(latest, [if is_stored { r#"k f:v="new""# } else { r#"k f:v="future""# }]);
        assert_eq!(message.contains("nothing was stored; if cells are dated in"), !is_stored);
    }
}
