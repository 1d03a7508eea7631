// A conductor with nothing but an AMQP client. docs/wire.md explains each message.
// Usage: node conductor.js [COUNT] [SHARE_OF_BUILDS_THAT_FAIL], with the broker in AMQP_URL.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";

const [count = 1, failingShare = 0] = process.argv.slice(2).map(Number);
const EXCHANGE = "nova"; // the daemon's control_exchange
const NOVA_API = { version: "4.5" };
const OWN_API = { version: "1.0", namespace: "scheduler_daemon" };
const TIMEOUT_MS = 15_000; // longer than the daemon's request_deadline
const TRIES = 8;

const connection = await amqp.connect(process.env.AMQP_URL ?? "amqp://guest:guest@127.0.0.1:5672");
const channel = await connection.createChannel();
const unpack = (message) => JSON.parse(JSON.parse(message.content)["oslo.message"]);
const print = (value) => console.log(JSON.stringify(value));

// Every reply comes to this queue, and names the call that it answers.
const waiting = new Map();
const { queue: replyQueue } = await channel.assertQueue("", { exclusive: true });
await channel.consume(replyQueue, (message) => {
  const reply = unpack(message);
  waiting.get(reply._msg_id)?.(reply);
}, { noAck: true });

// Resolves to the reply, or to null if none comes in time.
function send(message) {
  const id = randomUUID();
  const inner = JSON.stringify({ ...message, _msg_id: id, _reply_q: replyQueue });
  const body = Buffer.from(JSON.stringify({ "oslo.version": "2.0", "oslo.message": inner }));
  channel.publish(EXCHANGE, "scheduler", body, { contentType: "application/json", expiration: TIMEOUT_MS });
  return new Promise((resolve) => {
    waiting.set(id, resolve);
    setTimeout(resolve, TIMEOUT_MS, null).unref();
  }).finally(() => waiting.delete(id));
}

// A repeat is safe, because it has the same arguments and the same request id.
let sequence = 0;
const sender = randomUUID();
async function call(api, method, args) {
  const context = { _context_request_id: `req-${randomUUID()}`, _context_sender: sender, _context_sequence: ++sequence };
  for (let attempt = 1; ; attempt++) {
    const reply = await send({ ...api, ...context, method, args });
    if (reply && !reply.failure) return reply.result;
    const failure = reply ? JSON.parse(reply.failure) : { class: "Timeout", message: "no reply" };
    const mayPass = ["Timeout", "SchedulerBusy", "SchedulerUnavailable"].includes(failure.class);
    if (!mayPass || attempt === TRIES) throw new Error(`${failure.class}: ${failure.message}`);
    await sleep(500 * attempt);
  }
}

// Start the instance here. Its host's agent then reports it, which confirms the claim.
async function build(uuid, selection) {
  await sleep(20);
  return Math.random() >= failingShare;
}

async function boot(spec) {
  const uuid = randomUUID();
  const [choices] = await call(NOVA_API, "select_destinations", {
    spec_obj: spec, instance_uuids: [uuid], return_objects: true, return_alternates: true,
  });
  for (const [tried, { "nova_object.data": selection }] of choices.entries()) {
    // Only the first choice is claimed already.
    const claim = { spec_obj: spec, instance_uuid: uuid, node_uuid: selection.compute_node_uuid };
    if (tried > 0 && !(await call(OWN_API, "claim", claim))) continue;
    if (await build(uuid, selection)) return { uuid, state: "built", node: selection.nodename, tried };
  }
  await call(OWN_API, "release", { instance_uuids: [uuid] });
  return { uuid, state: "released" };
}

// This queue gets copies of the notifications, for as long as we are connected.
const { queue: copies } = await channel.assertQueue("", { exclusive: true });
for (const key of ["notifications.info", "notifications.error"]) await channel.bindQueue(copies, EXCHANGE, key);
await channel.consume(copies, (message) => {
  const { event_type, payload } = unpack(message);
  print({ event: event_type, instances: payload.instance_uuids ?? [payload.instance_uuid] });
}, { noAck: true });

let left = count;
await Promise.all(Array.from({ length: 8 }, async () => {
  while (left-- > 0) {
    print(await boot({ flavor: { vcpus: 1, memory_mb: 512 } }).catch((error) => {
      process.exitCode = 1;
      return { state: "failed", reason: error.message };
    }));
  }
}));
await sleep(500); // for the last notifications
await connection.close();
