//! The servers that the tests start. All are on loopback, and none needs credentials.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use widerow::vfs::sim::SimVfs;
use widerow_bigtable::Bigtable;
use widerow_client::{Database, Options};
use widerow_service::{Context, Protocol};

/// Where Google's package puts it.
const EMULATOR: &str = "/usr/lib/google-cloud-sdk/platform/bigtable-emulator/cbtemulator";

/// How many threads a [`Server`] has for calls that block.
pub const SPARE_THREADS: usize = 8;

/// A widerow server in this process. It has one thread, which no call may hold up.
pub struct Server {
    pub host: String,
    pub db: widerow::Database,
    _running: (Runtime, Option<TempDir>),
}

impl Server {
    pub fn start() -> Self {
        Self::speaking(Bigtable::new)
    }

    pub fn speaking<P: Protocol>(make: impl FnOnce(Context) -> P) -> Self {
        let dir = TempDir::new().unwrap();
        let db = widerow::Database::open(&dir).unwrap();
        Self::run(db, Some(dir), Default::default(), make)
    }

    pub fn on(db: widerow::Database, options: widerow_service::Options) -> Self {
        Self::run(db, None, options, Bigtable::new)
    }

    fn run<P: Protocol>(
        db: widerow::Database,
        dir: Option<TempDir>,
        options: widerow_service::Options,
        make: impl FnOnce(Context) -> P,
    ) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(SPARE_THREADS)
            .enable_all()
            .build()
            .unwrap();
        let mut server = widerow_service::Server::new(db.clone(), options);
        let host = server.listen("127.0.0.1:0", make).unwrap().to_string();
        runtime.spawn(server.run(std::future::pending()));
        Self { host, db, _running: (runtime, dir) }
    }
}

/// A database on a simulated disk.
pub fn simulated(disk: &SimVfs) -> widerow::Database {
    let options = widerow::Options::default().vfs(Arc::new(disk.clone()));
    widerow::Database::open_with("/db", options).unwrap()
}

/// Connects to `host` as to a widerow server or, if not `is_native`, as to Bigtable.
pub fn connect(host: &str, is_native: bool, mut options: Options) -> Database {
    (options.remote.emulator_host, options.remote.token) = (Some(host.into()), None);
    let address = if is_native { format!("grpc://{host}") } else { "bigtable://p/default".into() };
    Database::open_with(address, options).unwrap()
}

/// Google's Bigtable emulator, which is killed on drop.
pub struct Emulator(Child);

impl Emulator {
    /// Starts it, and gives its host. Panics where it is not installed.
    pub fn start() -> (Self, String) {
        let mut command = Command::new(EMULATOR);
        command.args(["-host", "127.0.0.1", "-port", "0"]).stdout(Stdio::piped());
        let mut emulator = Self(command.spawn().expect("Google's emulator should be installed"));
        let line =
            BufReader::new(emulator.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        (emulator, line.rsplit(' ').next().unwrap().into())
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
