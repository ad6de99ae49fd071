//! Looking after a database, also one that is in use.

use std::fs;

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
    assert!(shell.run("stats").contains("level 0    ██████████████████████████████"));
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
