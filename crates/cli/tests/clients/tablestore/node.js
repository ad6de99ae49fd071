// Alibaba's Node SDK goes through every operation, and the errors that it can meet.
const assert = require('node:assert/strict');
const ots = require('tablestore');

const [endpoint, accessKeyId, secretAccessKey, scenario] = process.argv.slice(2);
const settings = {endpoint, accessKeyId, secretAccessKey, instancename: 'demo', maxRetries: 0};
const client = new ots.Client(settings);

const tableName = 'node';
const long = ots.Long.fromNumber;
const key = (id, user = 'a') => [{user}, {id: typeof id === 'number' ? long(id) : id}];
const expect = (name, filter = null) => new ots.Condition(ots.RowExistenceExpectation[name], filter);
const condition = expect('IGNORE');
const plain = value => (value.toNumber ? value.toNumber() : value);
const cells = row => (row.attributes ?? []).map(it => [it.columnName, plain(it.columnValue)]);
const ids = answer => answer.rows.map(row => plain(row.primaryKey[1].value));

const get = (id, more) => client.getRow({tableName, primaryKey: key(id), ...more});
const put = (id, attributeColumns, more) =>
  client.putRow({tableName, condition, primaryKey: key(id), attributeColumns, ...more});
const update = (id, updateOfAttributeColumns, more) =>
  client.updateRow({tableName, condition, primaryKey: key(id), updateOfAttributeColumns, ...more});
const range = (from, to, direction, more) =>
  client.getRange({
    tableName,
    direction,
    inclusiveStartPrimaryKey: key(from),
    exclusiveEndPrimaryKey: key(to),
    ...more,
  });
const create = (name, option) =>
  client.createTable({
    tableMeta: {
      tableName: name,
      primaryKey: [{name: 'user', type: 'STRING'}, {name: 'id', type: 'INTEGER', option}],
    },
    reservedThroughput: {capacityUnit: {read: 0, write: 0}},
    tableOptions: {timeToLive: -1, maxVersions: 1},
  });

// The SDK gives the status as the code, and the raw body as the message.
const refused = (call, status, code) =>
  assert.rejects(call, error => error.code === status && error.message.includes(code));
const invalid = call => refused(call, 400, 'OTSParameterInvalid');
// A ListTable that the SDK signs and sends, but would never build.
const altered = change => {
  const other = new ots.Client(settings);
  other.setupRequestListeners = request => {
    client.setupRequestListeners(request);
    request.on('build', () => change(request.httpRequest));
  };
  return other.listTable({});
};

async function tables() {
  await create(tableName);
  await client.updateTable({tableName, tableOptions: {maxVersions: 3}});
  assert.equal((await client.describeTable({tableName})).tableOptions.maxVersions, 3);
  await create('numbered', 'AUTO_INCREMENT');
  const returnContent = {returnType: ots.ReturnType.Primarykey};
  const {row} = await put(ots.PK_AUTO_INCR, [], {tableName: 'numbered', returnContent});
  assert.ok(plain(row.primaryKey[1].value) > 0);
  await client.deleteTable({tableName: 'numbered'});
  assert.deepEqual((await client.listTable({})).tableNames, [tableName]);

  await refused(create(tableName), 409, 'OTSObjectAlreadyExist');
  await refused(client.describeTable({tableName: 'numbered'}), 404, 'OTSObjectNotExist');
  await invalid(create('9'));
  await invalid(client.listStream({tableName}));
  const stranger = new ots.Client({...settings, secretAccessKey: 'wrong'});
  await refused(stranger.listTable({}), 403, 'OTSAuthFailed');
}

async function rows() {
  const timestamp = Date.now() - 1000;
  await put(1, [{a: 'old', timestamp}, {a: 'new'}, {b: Buffer.from([0])}, {c: 0.5}, {d: true}]);
  await update(1, [{DELETE: [{a: long(timestamp)}]}, {DELETE_ALL: ['b']}]);
  const found = await get(1, {maxVersions: 3});
  assert.deepEqual(cells(found.row), [['a', 'new'], ['c', 0.5], ['d', true]]);
  assert.equal(found.consumed.capacityUnit.read, 1);
  const page = new ots.ColumnPaginationFilter(1, 1);
  assert.deepEqual(cells((await get(1, {columnFilter: page})).row), [['c', 0.5]]);

  const isOld = new ots.SingleColumnCondition('a', 'old', ots.ComparatorType.EQUAL);
  await refused(put(1, [], {condition: expect('IGNORE', isOld)}), 403, 'OTSConditionCheckFail');
  await refused(put(1, [], {primaryKey: [{user: 'a'}]}), 400, 'OTSInvalidPK');
  const large = ['x', 'y', 'z'].map(name => ({[name]: 'a'.repeat(2 << 20)}));
  await refused(put(1, large), 413, 'OTSRequestBodyTooLarge');
  await client.deleteRow({tableName, condition: expect('EXPECT_EXIST'), primaryKey: key(1)});
  assert.deepEqual((await get(1)).row, {});
}

async function counters() {
  const returning = (returnColumns, returnType = ots.ReturnType.AfterModify) => ({
    returnContent: {returnType, returnColumns},
  });
  const add = [{INCREMENT: [{m: long(1)}, {n: long(5)}]}, {PUT: [{s: 'text'}]}];
  await update(2, add);
  assert.deepEqual(cells((await update(2, add, returning(['n']))).row), [['n', 10]]);
  await invalid(update(2, add, returning(['s'])));
  await invalid(update(2, add, returning(['n'], ots.ReturnType.Primarykey)));
  await invalid(update(2, [{INCREMENT: [{s: long(1)}]}]));

  const item = (type, id, attributeColumns, more) =>
    ({type, condition, primaryKey: key(id), attributeColumns, ...more});
  const batch = [item('UPDATE', 2, add, returning(['n'])), item('PUT', 3, [{n: long(3)}]), item('DELETE', 4)];
  const written = await client.batchWriteRow({tables: [{tableName, rows: batch}]});
  assert.deepEqual(written.tables.map(it => it.isOk), [true, true, true]);
  assert.deepEqual(cells(written.tables[0]), [['n', 15]]);
  const keys = {tableName, primaryKey: [key(3), key(4)], maxVersions: 1};
  assert.deepEqual((await client.batchGetRow({tables: [keys]})).tables[0].map(cells), [[['n', 3]], []]);

  const first = await range(ots.INF_MIN, ots.INF_MAX, ots.Direction.FORWARD, {limit: 1});
  assert.deepEqual([ids(first), plain(first.nextStartPrimaryKey[1].value)], [[2], 3]);
  assert.deepEqual(ids(await range(ots.INF_MAX, ots.INF_MIN, ots.Direction.BACKWARD)), [3, 2]);
}

async function transactions() {
  const start = () => client.startLocalTransaction({tableName, primaryKey: [{user: 'a'}]});
  for (const [id, end, left] of [[5, 'abortTransaction', []], [6, 'commitTransaction', [['x', 'y']]]]) {
    const {transactionId} = await start();
    await put(id, [{x: 'y'}], {transactionId});
    await refused(start(), 409, 'OTSRowOperationConflict');
    await refused(put(id, [], {transactionId, primaryKey: key(id, 'b')}), 400, 'OTSDataOutOfRange');
    await client[end]({transactionId});
    await refused(client[end]({transactionId}), 404, 'OTSSessionNotExist');
    assert.deepEqual(cells((await get(id)).row), left);
  }
}

async function selections() {
  const timestamp = Date.now() - 1000;
  await put(7, [{a: long(1), timestamp}, {a: long(2)}, {b: 'x'}, {c: 'y'}]);
  const found = async more => cells((await get(7, more)).row);
  assert.deepEqual(await found({timeRange: {specificTime: `${timestamp}`}}), [['a', 1]]);
  assert.deepEqual(await found({columnsToGet: ['c']}), [['c', 'y']]);
  assert.deepEqual(await found({startColumn: 'b', endColumn: 'c'}), [['b', 'x']]);
  const both = new ots.CompositeCondition(ots.LogicalOperator.AND);
  for (const name of ['b', 'c']) both.addSubCondition(new ots.SingleColumnCondition(name, 'x', ots.ComparatorType.EQUAL));
  assert.deepEqual(await found({columnFilter: both}), []);
}

// A large batch runs beside other requests, though not for long, so this may take some tries.
async function overlappingBatches() {
  const attributeColumns = Array.from({length: 100}, (_, n) => ({[`c${n}`]: 'x'}));
  const rows = Array.from({length: 200}, (_, id) => ({type: 'PUT', condition, primaryKey: key(id), attributeColumns}));
  for (let tries = 0; tries < 50; tries++) {
    const {transactionId} = await client.startLocalTransaction({tableName, primaryKey: [{user: 'a'}]});
    const batches = [0, 1].map(() => client.batchWriteRow({tables: [{tableName, rows}], transactionId}));
    await Promise.allSettled(batches);
    await client.abortTransaction({transactionId});
    await Promise.all(batches);
  }
}

async function refusals() {
  await refused(put(7, [], {condition: expect('EXPECT_NOT_EXIST')}), 403, 'OTSConditionCheckFail');
  await invalid(put(7, [{a: 'too old', timestamp: 1000}]));
  await invalid(update(7, [{INCREMENT: [{a: ots.Long.fromString('9223372036854775807')}]}]));
  await invalid(update(7, [{INCREMENT: [{a: long(1)}]}, {PUT: [{a: long(1)}]}]));
  await invalid(client.commitTransaction({transactionId: 'nonsense'}));
  await refused(client.listSearchIndex({tableName: 'missing'}), 404, 'OTSObjectNotExist');
  await refused(new ots.Client({...settings, accessKeyId: 'unknown'}).listTable({}), 403, 'OTSAuthFailed');
  await refused(altered(it => (it.method = 'PUT')), 405, 'OTSMethodNotAllowed');

  await refused(overlappingBatches(), 409, 'OTSSessionBusy');
  const {transactionId} = await client.startLocalTransaction({tableName, primaryKey: [{user: 'a'}]});
  const large = id => put(id, [{x: 'a'.repeat(2 << 20)}], {transactionId});
  await large(8);
  await refused(large(9), 400, 'OTSOutOfTransactionDataSizeLimit');
}

// All but the first two need a server that test_http.py has prepared.
const scenarios = {
  tour: () => tables().then(rows).then(counters).then(transactions).then(selections).then(refusals),
  list: () => client.listTable({}),
  stalled: () => refused(altered(it => (it.headers['Content-Length'] = 10)), 408, 'OTSRequestTimeout'),
  busy: () => refused(get(1), 503, 'OTSServerBusy'),
  damaged: () => refused(get(1), 500, 'OTSInternalServerError'),
};
// Node exits with 0 if a promise is never resolved, so only reaching the end counts as success.
process.exitCode = 1;
scenarios[scenario]().then(() => (process.exitCode = 0));
