// Driver for the Node peers.
import assert from "node:assert";
import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

export const url = process.env.DATABASE_URL;
export const knob = (name, fallback) => Number(process.env[name] ?? fallback);
export const bill = (id) => ({
  name: "bill", // named, so prepared once per connection
  text: "INSERT INTO bills(account_id, amount) SELECT id, balance*0.015 FROM accounts WHERE id=$1",
  values: [id],
});
const now = () => Number(process.hrtime.bigint() / 1000n); // microseconds, machine-wide
const round = (x) => Math.round(x * 1000) / 1000;
const WARMUP = 20;

// Called first thing by a latency handler.
export const started = (sent) => void process.send((now() - sent) / 1000);
// Called by a worker once connected; resolves when the driver says go.
export const ready = () => (process.send("ready"), once(process, "message"));

async function latency(enqueue, worker, n) {
  await sleep(1000);
  const rssKb = readFileSync(`/proc/${worker.pid}/status`, "utf8").match(/VmRSS:\s+(\d+)/)[1];
  let ms = [];
  for (let i = 0; i < WARMUP + n; i++) {
    const [[value]] = await Promise.all([once(worker, "message"), enqueue([now()])]);
    ms.push(value);
    await sleep(knob("GAP_MS", 25));
  }
  ms = ms.slice(WARMUP).sort((a, b) => a - b);
  const at = (p) => round(ms[Math.ceil((n * p) / 100) - 1]);
  return { p50_ms: at(50), p99_ms: at(99), idle_rss_mb: Math.round(rssKb / 1024) };
}

export async function main({ peer, version, producer, worker, pendingSql, procs }) {
  const [workload, arg] = process.argv.slice(2);
  if (workload === "worker") {
    process.on("disconnect", () => process.exit(1));
    return worker(arg);
  }
  const n = Number(arg);
  assert(url && n > 0 && ["bill", "noop", "latency"].includes(workload), "usage: bill|noop|latency N");
  const workers = [];
  process.on("exit", () => workers.forEach((w) => w.kill("SIGKILL")));
  setTimeout(() => assert.fail("timed out"), knob("TIMEOUT", 300) * 1000);
  const db = new pg.Client(url);
  await db.connect();
  await db.query(`
    CREATE TABLE accounts(id bigint PRIMARY KEY, balance numeric);
    CREATE TABLE bills(account_id bigint PRIMARY KEY, amount numeric);
    INSERT INTO accounts SELECT i, 100 + i % 1000 FROM generate_series(1, ${n}) i;
    ANALYZE accounts`);
  const enqueue = await producer(workload);
  for (let i = workload === "latency" ? 1 : knob("PROCS", procs); i > 0; i--)
    workers.push(fork(process.argv[1], ["worker", workload]));
  await Promise.all(workers.map((w) => once(w, "message")));
  const go = () => workers.forEach((w) => w.send("go"));

  let result;
  if (workload === "latency") {
    go();
    result = await latency(enqueue, workers[0], n);
  } else {
    const overlap = knob("OVERLAP", 0), chunk = knob("CHUNK", 5000);
    if (overlap) go(), await sleep(500);
    const t0 = now();
    for (let i = 1; i <= n; i += chunk)
      await enqueue(Array.from({ length: Math.min(chunk, n + 1 - i) }, (_, k) => i + k));
    if (knob("ANALYZE", 1)) await db.query("ANALYZE " + pendingSql.split(" ")[3]);
    const t1 = now();
    if (!overlap) go();
    while ((await db.query(`SELECT EXISTS(${pendingSql})`)).rows[0].exists)
      await sleep(Math.max(10, (now() - t1) / 1e5));
    const t2 = now();
    if (workload === "bill")
      assert.equal((await db.query("SELECT count(*) FROM bills")).rows[0].count, n, "bills missing");
    result = { seconds: round((t2 - t0) / 1e6), drain_seconds: overlap ? null : round((t2 - t1) / 1e6) };
  }
  process.stdout.write(JSON.stringify({ peer, version, workload, n, ...result }) + "\n", () => process.exit(0));
}
