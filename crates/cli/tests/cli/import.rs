//! Files as people save them either read like a clean one or are refused with the cause.

use std::fs;

use crate::Shell;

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
        ("\n", b"id,n,note", "this line repeats the header"),
        ("\n", b"a,9223372036854775807,x", ""),
    ] {
        let start = "id,n,note\na,1,\"two\nlines\"\nb,1,x\n\n".replace('\n', ending);
        let shell = with_file([start.as_bytes(), line, b"\nd,1,x\n"].concat());
        let [_, message] = shell.outputs(IMPORT, false);
        assert!(message.starts_with(&format!("error: in.csv: line 6: {cause}")), "{message}");
        assert!(message.ends_with("stored 2 lines, up to and including line 4\n"), "{message}");
        assert_eq!(shell.cells("scan t").len(), 4);
    }
}

#[test]
fn a_bad_header_stores_nothing() {
    for (contents, cause) in [
        (&b""[..], "the file is empty"),
        (b"Title\nkey;n\n1;2\n", r#"no column "id", only ["key", "n"]"#),
        (b"a,b\nid,n\n1,2\n", r#"no column "id""#),
        (b"id,n,x,x\n1,2,3,4\n", r#"line 1: the header has two columns named "x""#),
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
