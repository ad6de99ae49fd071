//! The same commands on a server, and copies to and from it.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread;

use crate::Shell;

/// A `widerow serve` process on the database `served`.
pub struct Server {
    process: Child,
    host: String,
    pub address: String,
}

impl Server {
    pub fn start(shell: &Shell) -> Self {
        let mut command = shell.command("serve --db served --bigtable 0 --log-level warn");
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let host = line.rsplit(' ').next().unwrap().to_string();
        Self { process, address: format!("grpc://{host}"), host }
    }

    /// Starts a copy of `db` to the server, and kills it once it has sent this many bytes.
    pub fn interrupt_copy(&self, shell: &Shell, bytes: u64) {
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = format!("copy db grpc://{}", relay.local_addr().unwrap());
        let mut copy = shell.command(&line).spawn().unwrap();
        let (near, far) = (relay.accept().unwrap().0, TcpStream::connect(&self.host).unwrap());
        let (mut back_from, mut back_to) = (far.try_clone().unwrap(), near.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut back_from, &mut back_to));
        assert_eq!(io::copy(&mut (&near).take(bytes), &mut &far).unwrap(), bytes);
        copy.kill().and_then(|()| copy.wait()).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn commands_work_on_a_server_or_say_that_they_cannot() {
    let shell = Shell::new();
    let server = Server::start(&shell);
    let at_server = |line: &str| format!("{line} --db {}", server.address);
    std::fs::write(shell.path("in.csv"), "id,note\na,x\nb,y\n").unwrap();
    for line in [
        "create-table t f:maxversions=1",
        "alter-table t --add g",
        "import t in.csv --key id --family f",
        "set t b f:n=2 --type int",
        "incr t b f:n 3",
        "delete-rows t --end b",
    ] {
        shell.run(&at_server(line));
    }
    assert_eq!(shell.cells(&at_server("scan t")), ["b f:n=5", r#"b f:note="y""#]);
    for line in ["tables", "describe t", "count t", "export t"] {
        assert_eq!(shell.run(&at_server(line)), shell.run(&format!("{line} --db served")));
    }
    shell.fails(&at_server("get tt k"), r#"did you mean "t"?"#);
    for line in ["compact", "stats", "backup copy", "check"] {
        shell.fails(&at_server(line), "works on a directory");
    }
}

#[test]
fn a_copy_is_not_overwritten_from_a_server_whose_clock_hides_cells() {
    use std::time::{Duration, SystemTime};
    use widerow::{Database, Family, ManualClock, Options};

    let shell = Shell::new();
    let clock = ManualClock::new(SystemTime::now() - Duration::from_hours(24));
    let db = Database::open_with(shell.path("served"), Options::default().clock(&clock)).unwrap();
    let family = Family::new("f").max_age(Duration::from_hours(1));
    db.create_table("t", [family]).unwrap().increment("k", "f", "n", 5).unwrap();
    db.close().unwrap();

    let server = Server::start(&shell);
    let copy = format!("copy {} copy", server.address);
    assert!(shell.outputs(&copy, true)[1].contains("hidden but kept"));
    assert!(shell.outputs(&format!("{copy} --overwrite"), false)[1].contains("only hidden"));
}
