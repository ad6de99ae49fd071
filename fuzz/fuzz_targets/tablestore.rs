//! Sends requests through the whole Tablestore handler, and checks that none causes a panic or an
//! internal error. Each is a valid request with a few bytes patched. Its rows are built from fuzzed
//! cells, so that their checksums are right.

#![no_main]

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::USER_AGENT;
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use prost::Message;
use widerow::Value;
use widerow_fuzz::{patch_briefly, serving};
use widerow_tablestore::wire::messages::*;
use widerow_tablestore::wire::plainbuffer::Operation::{DeleteAll, DeleteOne, Increment};
use widerow_tablestore::wire::plainbuffer::{Cell, Datum, put_datum, put_row};
use widerow_tablestore::wire::signature::{SigningKey, content_md5, header};
use widerow_tablestore::{AccessKey, DEFAULT_SECRET, OPERATIONS, Tablestore};
use widerow_testkit::Choices;

use self::Corruption::{AfterSigning, BeforeSigning};

/// UpdateTable sleeps for 10 ms, so more of them would take most of the fuzzing time.
const MAX_TABLE_UPDATES: usize = 3;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    serving(async |context| {
        let choices = &mut Choices::Bytes(input);
        let key = AccessKey::new("id", DEFAULT_SECRET).ok().filter(|_| choices.below(2) == 1);
        let server = Tablestore::new(context, key);
        let body = create(choices);
        let created = server.respond(post(choices, "CreateTable", body, None)).await;
        assert_eq!(created.status(), StatusCode::OK);
        let (mut transaction, mut table_updates) = (None, 0);
        while !choices.is_exhausted() {
            let operation = choices.pick(&OPERATIONS);
            table_updates += usize::from(operation == "UpdateTable");
            if operation == "UpdateTable" && table_updates > MAX_TABLE_UPDATES {
                continue;
            }
            let mut body = request(choices, operation, &transaction);
            patch_briefly(choices, &mut body);
            let corruption = choices.pick(&[None, None, Some(BeforeSigning), Some(AfterSigning)]);
            let (head, body) =
                server.respond(post(choices, operation, body, corruption)).await.into_parts();
            let Ok(body) = body.collect().await.map(|body| body.to_bytes());
            assert_ne!(head.status, StatusCode::INTERNAL_SERVER_ERROR, "{body:?}");
            assert_eq!(head.headers[header::CONTENT_MD5], content_md5(&body));
            if operation == "StartLocalTransaction" && head.status.is_success() {
                transaction = TransactionId::decode(body).ok();
            }
        }
    });
});

/// When the head, or the compressed body, is patched.
#[derive(Clone, Copy, PartialEq)]
enum Corruption {
    BeforeSigning,
    AfterSigning,
}

/// Builds a signed request.
fn post(
    choices: &mut Choices<'_>,
    operation: &str,
    mut body: Vec<u8>,
    corruption: Option<Corruption>,
) -> Request<Full<Bytes>> {
    let is_compressed = choices.below(8) == 1;
    if is_compressed {
        body = miniz_oxide::deflate::compress_to_vec_zlib(&body, 1);
        if corruption == Some(BeforeSigning) {
            patch_briefly(choices, &mut body);
        }
    }
    let (digest, now) = (content_md5(&body), format!("{:.3}", jiff::Timestamp::now()));
    let valid = [
        (header::ACCESS_KEY_ID, "id"),
        (header::API_VERSION, "2015-12-31"),
        (header::CONTENT_MD5, &digest),
        (header::DATE, &now),
        (header::INSTANCE, "i"),
        (header::SIGN_DATE, "20270101"),
        (header::SIGN_REGION, "r"),
        (USER_AGENT, "aliyun-tablestore-sdk-python"),
    ];
    let valid = valid.into_iter().chain(is_compressed.then_some((header::COMPRESSION, "deflate")));
    let mut headers = HeaderMap::from_iter(
        valid.map(|(name, value)| (name, value.parse().expect("plain ASCII"))),
    );
    let (mut method, mut path) = (Method::POST, format!("/{operation}").into_bytes());
    if corruption == Some(BeforeSigning) {
        headers = patched(choices, &headers);
        patch_briefly(choices, &mut path);
        method = if choices.below(8) == 1 { Method::GET } else { method };
    }
    let (uri, secret) = (Uri::try_from(path).unwrap_or_default(), DEFAULT_SECRET.as_bytes());
    let (name, key) = match choices.below(2) {
        0 => (header::SIGNATURE, SigningKey::v2(secret)),
        _ => (header::SIGNATURE_V4, SigningKey::v4(secret, b"20270101", b"r")),
    };
    let signature = key.sign_request(uri.path(), &headers);
    headers.insert(name, signature.as_bytes().try_into().expect("Base64"));
    let mut request = Request::new(body.into());
    (*request.method_mut(), *request.uri_mut()) = (method, uri);
    *request.headers_mut() =
        if corruption == Some(AfterSigning) { patched(choices, &headers) } else { headers };
    request
}

/// Copies the headers and patches one. That one is left out if its value becomes invalid in HTTP.
fn patched(choices: &mut Choices<'_>, headers: &HeaderMap) -> HeaderMap {
    let victim = choices.below(headers.len());
    let patched = headers.iter().enumerate().filter_map(|(position, (name, value))| {
        let mut value = Vec::from(value.as_bytes());
        if position == victim {
            patch_briefly(choices, &mut value);
        }
        Some((name.clone(), value.try_into().ok()?))
    });
    patched.collect()
}

fn create(choices: &mut Choices<'_>) -> Vec<u8> {
    let mut request = CreateTableRequest::default();
    let column = |name: &str, kind, option| ColumnSchema { name: name.into(), kind, option };
    request.table_meta.table_name = "t".into();
    request.table_meta.primary_key =
        vec![column("a", 2, None), column("b", 1, choices.pick(&[None, Some(1)]))];
    request.table_options.time_to_live = Some(choices.pick(&[-1, 86_400]));
    request.table_options.max_versions = Some(choices.pick(&[1, 3]));
    request.table_options.deviation_cell_version_in_sec = Some(1 << 40);
    request.encode_to_vec()
}

fn datum(choices: &mut Choices<'_>, usual: Value<'static>) -> Datum<'static> {
    let values = [
        usual,
        Value::Int(i64::MAX),
        Value::Text("\0\u{1}"),
        Value::Bytes(b"\xff"),
        Value::Float(f64::NAN),
        Value::Bool(true),
    ];
    let others = [Datum::Min, Datum::Max, Datum::AutoIncrement];
    choices.pick(&Vec::from_iter(values.map(Datum::Value).into_iter().chain(others)))
}

fn row(choices: &mut Choices, key_columns: usize, attributes: usize, is_deleted: bool) -> Bytes {
    let key = [(b"a", Value::Text("k")), (b"b", Value::Int(1))];
    let key =
        key.map(|(name, it)| Cell { name, datum: Some(datum(choices, it)), ..Cell::default() });
    let cells = Vec::from_iter((0..attributes).map(|_| Cell {
        name: choices.pick(&[&b"x"[..], b"y", b"a", b""]),
        datum: (!choices.one_in(4)).then(|| datum(choices, Value::Int(1))),
        operation: choices.pick(&[None, Some(Increment), Some(DeleteAll), Some(DeleteOne)]),
        millis: choices.pick(&[None, Some(5), Some(-1), Some(i64::MAX)]),
    }));
    let mut out = Vec::new();
    put_row(&mut out, key.into_iter().take(key_columns), cells, is_deleted);
    out.into()
}

fn filter(choices: &mut Choices<'_>, depth: usize) -> Filter {
    let (kind, filter) = match choices.below(3) {
        1 if depth < 3 => {
            let sub_filters = (0..choices.below(4)).map(|_| filter(choices, depth + 1)).collect();
            let combinator = choices.within(1..=3) as i32;
            (2, CompositeColumnValueFilter { combinator, sub_filters }.encode_to_vec())
        }
        2 => {
            let page = ColumnPaginationFilter { offset: choices.pick(&[0, i32::MAX]), limit: 1 };
            (3, page.encode_to_vec())
        }
        _ => {
            let mut value = Vec::new();
            put_datum(&mut value, datum(choices, Value::Int(1)));
            let single = SingleColumnValueFilter {
                comparator: choices.within(1..=7) as i32,
                column_name: "x".into(),
                column_value: value.into(),
                filter_if_missing: choices.one_in(2),
                latest_version_only: choices.one_in(2),
                value_trans_rule: None,
            };
            (1, single.encode_to_vec())
        }
    };
    Filter { kind, filter: filter.into() }
}

fn request(choices: &mut Choices, operation: &str, transaction: &Option<TransactionId>) -> Vec<u8> {
    let (table_name, max_versions) = (String::from("t"), Some(choices.pick(&[1, 2])));
    let transaction_id =
        transaction.clone().filter(|_| choices.one_in(2)).map(|it| it.transaction_id);
    let filter = choices.one_in(3).then(|| filter(choices, 0).encode_to_vec().into());
    let columns_to_get =
        Vec::from_iter(["x", "a"].map(String::from).into_iter().take(choices.below(3)));
    let time_range =
        choices.one_in(4).then_some(TimeRange { specific_time: Some(5), ..TimeRange::default() });
    let condition =
        Condition { row_existence: choices.below(3) as i32, column_condition: filter.clone() };
    let return_content = ReturnContent {
        return_type: choices.below(3) as i32,
        return_column_names: columns_to_get.iter().cloned().map(Into::into).collect(),
    };
    let change = |choices: &mut Choices<'_>, is_deleted| {
        let attributes = choices.below(3);
        row(choices, 2, attributes, is_deleted)
    };
    match operation {
        "GetRow" => GetRowRequest {
            table_name,
            primary_key: row(choices, 2, 0, false),
            columns_to_get,
            time_range,
            max_versions,
            filter,
            transaction_id,
            ..Default::default()
        }
        .encode_to_vec(),
        "PutRow" | "UpdateRow" | "DeleteRow" => WriteRowRequest {
            table_name,
            row: change(choices, operation == "DeleteRow"),
            condition,
            return_content,
            transaction_id,
        }
        .encode_to_vec(),
        "GetRange" => GetRangeRequest {
            table_name,
            direction: choices.below(2) as i32,
            inclusive_start_primary_key: row(choices, 2, 0, false),
            exclusive_end_primary_key: row(choices, 2, 0, false),
            limit: Some(1),
            columns_to_get,
            time_range,
            max_versions,
            filter,
            transaction_id,
            ..Default::default()
        }
        .encode_to_vec(),
        "BatchGetRow" => {
            let table = TableInBatchGetRowRequest {
                table_name,
                primary_key: vec![row(choices, 2, 0, false)],
                columns_to_get,
                max_versions,
                filter,
                ..Default::default()
            };
            BatchGetRowRequest { tables: vec![table] }.encode_to_vec()
        }
        "BatchWriteRow" => {
            let rows = (0..choices.below(4)).map(|_| {
                let kind = choices.within(1..=3);
                RowInBatchWriteRowRequest {
                    kind: kind as i32,
                    row_change: change(choices, kind == 3),
                    condition: condition.clone(),
                    return_content: return_content.clone(),
                }
            });
            let tables = vec![TableInBatchWriteRowRequest { table_name, rows: rows.collect() }];
            BatchWriteRowRequest { tables, transaction_id, is_atomic: choices.one_in(2) }
                .encode_to_vec()
        }
        "StartLocalTransaction" => {
            StartLocalTransactionRequest { table_name, key: row(choices, 1, 0, false) }
                .encode_to_vec()
        }
        "CommitTransaction" | "AbortTransaction" => {
            transaction.clone().unwrap_or_default().encode_to_vec()
        }
        "CreateTable" => create(choices),
        _ => {
            let table_options = TableOptions { max_versions, ..TableOptions::default() };
            UpdateTableRequest { table_name, table_options, ..Default::default() }.encode_to_vec()
        }
    }
}
