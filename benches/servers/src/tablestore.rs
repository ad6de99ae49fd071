//! Measures the Tablestore server: reads, writes, and synced increments of one counter.

use std::os::unix::fs::FileExt;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::TcpStream;
use widerow::{Durability, Value};
use widerow_benches::draw;
use widerow_tablestore::DEFAULT_SECRET;
use widerow_tablestore::wire::messages::*;
use widerow_tablestore::wire::plainbuffer::{Cell, Datum, Operation, decode_row, encode_row};
use widerow_tablestore::wire::signature::{API_VERSION, SigningKey, content_md5, header};

use crate::Args;
use crate::load::{Report, rate};
use crate::server::Server;

const ROWS: u64 = 20_000;
const IN_FLIGHT: usize = 64;
const VALUE: &str = "A value of forty-eight bytes, as in most columns";

pub async fn compare(args: &Args) -> Result<()> {
    let mut report = Report::default();
    for _ in 0..args.rounds {
        // Signed beforehand, so that the client's work does not hide the server's.
        let [puts, gets, increments] =
            [put, get, increment].map(|make| Vec::from_iter((0..ROWS).map(make)));
        let buffered = with_table(args, Durability::Buffered).await?;
        let synced = with_table(args, Durability::Synced).await?;
        let mut connection = connect(&buffered).await?;
        for (put, get) in puts.iter().zip(&gets) {
            put.send(&mut connection).await?;
            ensure!(get.send(&mut connection).await?.len() > 4 * VALUE.len(), "a lost row");
        }
        for (name, calls) in [("GetRow", &gets), ("PutRow", &puts), ("Increment", &increments)] {
            if name.contains(&args.only) {
                report.add(name, [run(args, &buffered, calls).await?]);
            }
        }
        let name = "Synced increments of one counter, against bare syncs";
        if name.contains(&args.only) {
            let hot = [increment(0)];
            report.add(name, [run(args, &synced, &hot).await?, sync_rate(args)?]);
            check_count(&hot[0], &synced).await?;
        }
    }
    report.print("Bare syncs");
    Ok(())
}

async fn run(args: &Args, server: &Server, calls: &[Call]) -> Result<f64> {
    let connections = try_join_all((0..IN_FLIGHT).map(|_| connect(server))).await?;
    rate(args.seconds, connections, async |connection, number| {
        calls[draw(1, number, calls.len() as u64) as usize].send(connection).await.map(|_| 1)
    })
    .await
}

/// Checks that no increment was lost: one more must give the number that were sent.
async fn check_count(increment: &Call, server: &Server) -> Result<()> {
    let answer = RowResponse::decode(increment.send(&mut connect(server).await?).await?)?;
    let row = answer.row.unwrap_or_default();
    let count = decode_row(&row)?.attributes.first().and_then(|cell| cell.datum);
    let sent = increment.sent.get();
    ensure!(count == Some(Datum::Value(Value::Int(sent))), "{sent} increments gave {count:?}");
    Ok(())
}

/// How many times a second the disk can write a few bytes and sync them.
fn sync_rate(args: &Args) -> Result<f64> {
    let (file, start, mut syncs) = (tempfile::tempfile()?, Instant::now(), 0_u32);
    while start.elapsed().as_secs_f64() < args.seconds {
        file.write_all_at(&syncs.to_le_bytes(), 0)?;
        file.sync_data()?;
        syncs += 1;
    }
    Ok(f64::from(syncs) / start.elapsed().as_secs_f64())
}

async fn with_table(args: &Args, durability: Durability) -> Result<Server> {
    let server = Server::widerow(args, "--tablestore", durability)?;
    let mut request = CreateTableRequest::default();
    let key = ColumnSchema { name: "id".into(), kind: KeyType::Integer as i32, option: None };
    (request.table_meta.table_name, request.table_meta.primary_key) = ("t".into(), vec![key]);
    (request.table_options.time_to_live, request.table_options.max_versions) = (Some(-1), Some(1));
    Call::new("/CreateTable", request).send(&mut connect(&server).await?).await?;
    Ok(server)
}

fn row<'a>(id: u64, attributes: impl IntoIterator<Item = Cell<'a>>) -> Bytes {
    encode_row([Cell::new("id", Value::Int(id as i64))], attributes).into()
}

fn put(id: u64) -> Call {
    let row = row(id, ["a", "b", "c", "d"].map(|name| Cell::new(name, Value::Text(VALUE))));
    Call::new("/PutRow", WriteRowRequest { table_name: "t".into(), row, ..Default::default() })
}

fn get(id: u64) -> Call {
    let (table_name, primary_key, max_versions) = ("t".into(), row(id, []), Some(1));
    let request = GetRowRequest { table_name, primary_key, max_versions, ..Default::default() };
    Call::new("/GetRow", request)
}

fn increment(id: u64) -> Call {
    let cell = Cell { operation: Some(Operation::Increment), ..Cell::new("n", Value::Int(1)) };
    let mut request =
        WriteRowRequest { table_name: "t".into(), row: row(id, [cell]), ..Default::default() };
    request.return_content.return_type = ReturnType::AfterModify as i32;
    request.return_content.return_column_names.push("n".into());
    Call::new("/UpdateRow", request)
}

type Connection = SendRequest<Full<Bytes>>;

async fn connect(server: &Server) -> Result<Connection> {
    let stream = TcpStream::connect(&server.host).await?;
    stream.set_nodelay(true)?;
    let (connection, driver) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

/// A signed request, which can be sent many times.
struct Call {
    path: &'static str,
    headers: HeaderMap,
    body: Bytes,
    sent: std::cell::Cell<i64>,
}

impl Call {
    fn new(path: &'static str, request: impl Message) -> Self {
        let body = Bytes::from(request.encode_to_vec());
        let text = |text: &[u8]| text.try_into().expect("plain ASCII");
        let mut headers = HeaderMap::from_iter([
            (header::ACCESS_KEY_ID, text(b"load")),
            (header::API_VERSION, text(API_VERSION.as_bytes())),
            (header::CONTENT_MD5, text(content_md5(&body).as_bytes())),
            (header::DATE, text(format!("{:.3}", jiff::Timestamp::now()).as_bytes())),
            (header::INSTANCE, text(b"local")),
        ]);
        let signature = SigningKey::v2(DEFAULT_SECRET.as_bytes()).sign_request(path, &headers);
        headers.insert(header::SIGNATURE, text(signature.as_bytes()));
        Self { path, headers, body, sent: 0.into() }
    }

    async fn send(&self, connection: &mut Connection) -> Result<Bytes> {
        let mut request = Request::post(self.path).body(Full::new(self.body.clone()))?;
        request.headers_mut().clone_from(&self.headers);
        self.sent.update(|sent| sent + 1);
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{} failed: {body:?}", self.path);
        Ok(body)
    }
}
