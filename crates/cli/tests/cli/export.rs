//! Exports, copies, and imports of JSON Lines.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use widerow::vfs::sim::SimVfs;
use widerow::{Family, Mutation, Options, Timestamp};

use crate::Shell;
use crate::remote::Server;

#[test]
fn an_export_makes_the_table_in_a_new_database_and_a_cut_one_says_so() {
    let shell = Shell::with_table();
    shell.run("set t k f:n=7 --type int");
    shell.run("set t k f:b=/w== --type base64");
    let exported = shell.run("export t");
    fs::write(shell.path("t.jsonl"), &exported).unwrap();
    shell.run("--db new import t t.jsonl");
    assert_eq!(shell.run("--db new export t"), exported);
    assert_eq!(shell.cells("--db new get t k"), [r#"k f:b={"base64":"/w=="}"#, "k f:n=7"]);

    fs::write(shell.path("t.jsonl"), exported.replace("{\"end\":true}\n", "")).unwrap();
    shell.fails("--db cut import t t.jsonl", "the export is cut short");
}

#[test]
fn csv_output_starts_no_formula() {
    let shell = Shell::with_table();
    shell.run("set t =k f:a==1+1 'f:b= @x' f:c=-5 'f:d=-1+2;=3' 'f:e=x,\"y\"'");
    shell.run("set t other f:c=-5 --type int");
    let expected =
        "key,f:a,f:b,f:c,f:d,f:e\n'=k,'=1+1,' @x,-5,'-1+2;'=3,\"x,\"\"y\"\"\"\nother,,,-5,,\n";
    assert_eq!(shell.run("export t --format csv"), expected);
}

const IMPORT: &str = "import t in.jsonl --key id --family f";

fn with_file(contents: impl AsRef<[u8]>) -> Shell {
    let shell = Shell::with_table();
    fs::write(shell.path("in.jsonl"), contents).unwrap();
    shell
}

#[test]
fn everyday_variants_of_json_lines_read_like_the_clean_file() {
    let clean =
        "{\"id\":\"007\",\"n\":7,\"s\":\"7\",\"x\":null}\n{\"id\":1.10,\"list\":[1],\"n\":7.0}\n";
    let expected = ["007 f:n=7", r#"007 f:s="7""#, r#"1.10 f:list="[1]""#, "1.10 f:n=7.0"];
    for variant in [
        clean.into(),
        clean.trim_end().into(),
        format!("\u{FEFF}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("\n{}", clean.replace('\n', "\n\n  \n")),
        clean.replace(':', " : ").replace(',', " , "),
        clean.replacen("\"id\"", "\"ID\"", 1),
        clean.replace("\"n\":7,\"s\":\"7\"", "\"s\":\"\\u0037\",\"n\":7"),
    ] {
        let shell = with_file(&variant);
        assert_eq!(shell.run(IMPORT), "stored 2 lines\n", "{variant:?}");
        assert_eq!(shell.cells("scan t"), expected, "{variant:?}");
    }
}

#[test]
fn other_json_is_refused_with_its_cause() {
    for (contents, cause) in [
        (&b"[\n {\"id\": 1}\n]"[..], "a JSON array"),
        (b"{\n  \"id\": 1\n}", "line 1: the line ends within an object"),
        (b"{\"id\":1},\n", "line 1: at column 9: trailing characters"),
        (b"{\"id\":1,\"n\":1,\"n\":2}", r#"two columns named "n""#),
        (b"{\"id\":1,\"n\":9223372036854775808}", "does not fit in 64 bits"),
        (b"{\"name\":1}", r#"line 1: no column is named "id""#),
        (b"{\"id\":null}", "the key is empty"),
        (b"{\"id\":\"caf\xE9\"}", "not UTF-8"),
        (b"Report\n{\"id\":1,\"n\":2}\n", r#"no column "id""#),
        (b"\x1f\x8b\x08", "compressed"),
    ] {
        with_file(contents).fails(IMPORT, cause);
    }
    let [_, warning] =
        with_file("{\"id\":1,\"n\":2}").outputs(&format!("{IMPORT} --type m=text"), true);
    assert!(warning.contains(r#"no line had the columns ["m"]"#), "{warning}");
}

#[test]
fn a_copy_counts_the_cells_that_were_too_old_for_the_target_apart() -> widerow::Result<()> {
    // As in Bigtable, which shows expired cells until it has collected them.
    let disk = Arc::new(SimVfs::new(1));
    disk.set_time(Timestamp::from_secs(1_577_836_800));
    let source = widerow::Database::open_with("/db", Options::default().vfs(disk))?;
    let families = [Family::new("f").max_age(Duration::from_hours(1)), Family::new("g")];
    let table = source.create_table("t", families)?;
    table.apply(Mutation::row("a").set("f", "q", 1))?;
    table.apply(Mutation::row("b").set("f", "q", 1).set("g", "q", 1))?;

    let shell = Shell::new();
    let server = Server::start(&shell);
    for address in [shell.path("db"), server.address.clone().into()] {
        let target = widerow_client::Database::open(address)?;
        let copied = widerow_transfer::Copy::default().run(&table.clone().into(), &target)?;
        assert_eq!((copied.rows, copied.cells, copied.expired_cells), (1, 1, 2));
    }
    Ok(())
}

#[test]
fn a_counter_that_arrives_as_eight_bytes_counts_on() {
    let shell = Shell::with_table();
    let server = Server::start(&shell);
    // 41, as Bigtable holds it.
    let counter = "AAAAAAAAACk=";
    shell.run(&format!("set t k f:n={counter} --type base64"));
    shell.run("copy db copied");
    shell.run(&format!("copy db {}", server.address));
    fs::write(shell.path("t.jsonl"), shell.run("export t")).unwrap();
    shell.run("import t t.jsonl --db restored");
    fs::write(shell.path("t.csv"), format!("id,n\nk,{counter}\n")).unwrap();
    shell.run("create-table t f --db imported");
    shell.run("import t t.csv --key id --family f --type n=base64 --db imported");
    for db in ["copied", &server.address, "restored", "imported"] {
        assert_eq!(shell.run(&format!("incr t k f:n --db {db}")), "42\n", "{db}");
    }
}
