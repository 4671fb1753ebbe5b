import assert from "node:assert/strict";
import { test } from "node:test";
import { assistant, Example, say } from "./example.js";

const streamMode = ["values", "messages-tuple"];
const approve = { resume: { decisions: [{ type: "approve" }] } };
const contents = (values, type) => values.messages.filter((m) => m.type === type).map((m) => m.content);

// typed returns the text that the tokens of one message add up to.
function typed(events, id) {
  const deltas = events.filter((e) => e.event === "messages" && e.data[0].id === id).map((e) => e.data[0]);
  return deltas.reduce((text, delta) => (delta.type === "remove" ? "" : text + delta.content), "");
}

const lastValues = (events) => events.findLast((e) => e.event === "values").data;

test("chat streams the tokens of its reply", async (t) => {
  const { chat, operator } = await Example.start(t);
  const [{ assistant_id }] = await chat.assistants.search({ graphId: assistant });
  assert.ok((await chat.assistants.getGraph(assistant_id)).nodes.some((n) => n.id === "model"));
  const { thread_id } = await chat.threads.create({ metadata: { team: "red" } });
  const events = [];
  for await (const e of chat.runs.stream(thread_id, assistant_id, { input: say("where is order 7?"), streamMode })) events.push(e);

  const reply = lastValues(events).messages.at(-1);
  assert.match(reply.content, /7/);
  assert.equal(typed(events, reply.id), reply.content);
  assert.ok(events.filter((e) => e.event === "messages" && e.data[0].id === reply.id).length > 3);
  assert.deepEqual((await chat.threads.getState(thread_id)).values, lastValues(events));
  const found = await operator.threads.search({ metadata: { graph_id: assistant, team: "red" } });
  assert.deepEqual(found.map((thread) => [thread.thread_id, thread.status]), [[thread_id, "idle"]]);
  await chat.threads.delete(thread_id);
  await assert.rejects(chat.threads.get(thread_id), { status: 404 });
});

test("a refund waits for an operator, and two approvals give one", async (t) => {
  const example = await Example.start(t);
  const { chat, operator } = example;
  const thread = await example.thread();
  const paused = await chat.runs.wait(thread, assistant, { input: say("refund order 8") });
  assert.equal(paused.__interrupt__.length, 1);
  await assert.rejects(chat.runs.wait(thread, assistant, { command: approve }), { status: 403 });

  const { tasks, checkpoint } = await operator.threads.getState(thread);
  assert.equal(tasks[0].interrupts[0].value.action_requests[0].name, "refund");
  const results = await Promise.allSettled([1, 2].map(() => operator.runs.wait(thread, assistant, { command: approve, checkpoint })));
  assert.deepEqual(results.map((r) => r.reason?.status ?? 200).sort(), [200, 409]);
  assert.equal((await chat.threads.get(thread)).status, "idle");
  await example.assertOneRefund(thread);
});

test("edit and regenerate branch the history", async (t) => {
  const example = await Example.start(t);
  const { chat } = example;
  const thread = await example.thread();
  const first = await chat.runs.wait(thread, assistant, { input: say("where is order 7?") });
  const before = async (message) =>
    (await chat.threads.getHistory(thread, { limit: 100 })).findLast((s) => s.values.messages?.some((m) => m.id === message.id)).parent_checkpoint;

  const again = await chat.runs.wait(thread, assistant, { checkpoint: await before(first.messages.at(-1)) });
  assert.deepEqual(contents(again, "ai"), contents(first, "ai"));
  assert.notEqual(again.messages.at(-1).id, first.messages.at(-1).id);
  const edited = await chat.runs.wait(thread, assistant, { input: say("where is order 9?"), checkpoint: await before(first.messages[0]) });
  assert.deepEqual(contents(edited, "human"), ["where is order 9?"]);
});

test("a background run is cancelled", async (t) => {
  const example = await Example.start(t, "2s");
  const { chat } = example;
  const thread = await example.thread();
  const { run_id } = await chat.runs.create(thread, assistant, { input: say("hello") });
  await assert.rejects(chat.runs.create(thread, assistant, { input: say("hello"), multitaskStrategy: "reject" }), { status: 422 });
  await chat.runs.cancel(thread, run_id, true);
  assert.deepEqual((await chat.runs.list(thread)).map((run) => run.status), ["interrupted"]);
  assert.deepEqual(contents(await chat.runs.join(thread, run_id), "ai"), []);
});

test("a stream goes on after the server is killed", async (t) => {
  const example = await Example.start(t, "500ms");
  const thread = await example.thread();
  const events = [];
  let crashed;
  const options = { input: say("refund order 7"), streamMode, maxReconnectAttempts: 300, reconnectDelayMs: () => 200 };
  for await (const e of example.chat.runs.stream(thread, assistant, options)) {
    events.push(e);
    if (e.event === "messages" && e.data[0].type === "ai" && e.data[0].content) crashed ??= example.crash();
  }
  await crashed;

  assert.deepEqual(events.filter((e) => e.event === "metadata").map((e) => e.data.attempt), [1, 2]);
  const ids = events.filter((e) => e.event !== "end").map((e) => Number(e.id));
  assert.ok(ids.every((id, i) => i === 0 || id > ids[i - 1]), `ids rise: ${ids}`);
  const reply = lastValues(events).messages.at(-1);
  assert.equal(typed(events, reply.id), reply.content);
  assert.deepEqual((await example.chat.runs.list(thread)).map((run) => run.status), ["success"]);
  await example.assertOneRefund(thread);
});

test("the chat key reaches only threads whose ids it has", async (t) => {
  const { chat } = await Example.start(t);
  const threadId = crypto.randomUUID();
  await chat.threads.create({ threadId });
  await chat.runs.wait(threadId, assistant, { input: say("hello") });
  assert.deepEqual((await chat.threads.search({ ids: [threadId] })).map((thread) => thread.thread_id), [threadId]);
  await assert.rejects(chat.threads.search(), { status: 403, message: /Config.Identify/ });
  await assert.rejects(chat.store.listNamespaces(), { status: 403, message: /Config.Identify/ });
});

test("the store keeps items", async (t) => {
  const { operator } = await Example.start(t);
  await operator.store.putItem(["likes", "drink"], "k", { what: "tea" });
  assert.deepEqual((await operator.store.getItem(["likes", "drink"], "k")).value, { what: "tea" });
  assert.equal((await operator.store.searchItems(["likes"], { filter: { what: "tea" } })).items.length, 1);
  assert.deepEqual(await operator.store.listNamespaces(), { namespaces: [["likes", "drink"]] });
  await operator.store.deleteItem(["likes", "drink"], "k");
  assert.equal(await operator.store.getItem(["likes", "drink"], "k"), null);
});
