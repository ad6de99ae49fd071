// Google's Node client creates, writes, filters, increments and deletes.
const assert = require('node:assert/strict');
const {Bigtable} = require('@google-cloud/bigtable');
const {PassThroughClient} = require('google-auth-library');

async function main() {
  const authClient = new PassThroughClient();
  const bigtable = new Bigtable({projectId: 'p', metricsEnabled: false, authClient});
  const instance = bigtable.instance('node');
  assert.deepEqual(await instance.exists(), [true]);
  const [table] = await instance.createTable('t', {families: [{name: 'f', rule: {versions: 2}}]});

  await table.insert(['Ada', 'Grace', 'Edith'].map(name => ({key: name, data: {f: {name}}})));
  const keys = async options => (await table.getRows(options))[0].map(row => row.id);
  assert.deepEqual(await keys({filter: [{column: 'name'}, {value: /.*d.*/}]}), ['Ada', 'Edith']);

  const row = table.row('Ada');
  await row.increment('f:views', 5);
  assert.equal((await row.increment('f:views', -2))[0], 3);
  await assert.rejects(row.increment('f:name'), {code: 9});

  const large = 'x'.repeat(1 << 19);
  await table.row('Grace').save({f: {a: large, b: large}});
  const [[, , grace]] = await table.getRows();
  assert.ok(grace.data.f.a[0].value === large && grace.data.f.b[0].value === large);

  await row.delete();
  await table.deleteRows('G');
  assert.deepEqual(await keys({}), ['Edith']);
  await table.delete();
  assert.deepEqual(await table.exists(), [false]);
  await bigtable.close();
}

// Node exits with 0 if a promise is never resolved, so only reaching the end counts as success.
process.exitCode = 1;
main().then(() => (process.exitCode = 0));
