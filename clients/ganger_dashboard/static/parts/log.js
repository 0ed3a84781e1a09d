// One attempt's log, which follows its end unless the reader has scrolled up.

import { h } from "../lib/dom.js";
import { feed, problem } from "../lib/feeds.js";
import { parameter } from "../lib/route.js";
import { bytes, sentence } from "../lib/words.js";
import { note, panel } from "./basics.js";
import { menu } from "./filters.js";

const KEPT_CHARACTERS = 200_000;
const START_CHARACTERS = 10_000;
const BLOCK_LINES = 100;
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

/** As a terminal would leave it: with no colour codes, and a progress bar in its last state. */
function plain(line) {
  return line.replace(ESCAPES, "").split("\r").findLast(Boolean) ?? "";
}

/** Finished lines are kept in blocks that never change, so a selection in them survives. */
function absorb(log, { text, cut, start = "", skipped = 0, ...rest }) {
  Object.assign(log, rest);
  if (text === undefined) return;
  if (cut !== undefined) {
    Object.assign(log, { cut, skipped, blocks: [], bytes: [], unfinished: "", made: 0, size: 0 });
    log.start = start.split("\n").map(plain).join("\n");
  }
  const lines = (log.unfinished + text).split("\n");
  const last = lines.pop();
  log.unfinished = last
    .slice(Math.max(last.lastIndexOf("\r", last.length - 2), 0))
    .slice(-KEPT_CHARACTERS);
  for (let first = 0; first < lines.length; first += BLOCK_LINES) {
    const some = lines.slice(first, first + BLOCK_LINES);
    const block = some.map((line) => `${plain(line)}\n`).join("");
    log.blocks.push(h("span", { key: log.made++ }, block));
    log.bytes.push(new TextEncoder().encode(some.join("\n")).length + 1);
    log.size += block.length;
  }
  while (log.size > KEPT_CHARACTERS && log.blocks.length > 1) {
    const [block, size] = [log.blocks.shift().children[0], log.bytes.shift()];
    log.size -= block.length;
    if (!log.skipped && log.start.length < START_CHARACTERS) log.start += block;
    else Object.assign(log, { cut: true, skipped: log.skipped + size });
  }
}

/** The log's start, and how much lies between that and its end. */
function opening({ start, skipped }) {
  const gap = `ganger: ${bytes(skipped)} of output is left out here\n`;
  const text = skipped ? start.replace(/[^\n]$/, "$&\n") + gap : start;
  return text && h("span", { key: "start" }, text);
}

/** Such as "1 to 4, 7": the attempts that the job's record no longer has. */
function forgotten({ attempts }) {
  const gaps = attempts.map(({ number }, at) => [(attempts[at - 1]?.number ?? -1) + 1, number - 1]);
  return gaps
    .filter(([first, last]) => first <= last)
    .map(([first, last]) => (first < last ? `${first} to ${last}` : `${first}`))
    .join(", ");
}

function output(log, key) {
  const onscroll = ({ target }) => {
    const atEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
    if (atEnd || target.scrollTop < log.scrollTop) log.held = !atEnd;
    log.scrollTop = target.scrollTop;
  };
  const drawn = (element) => {
    if (!log.held) element.scrollTop = element.scrollHeight;
  };
  return h(
    "pre.log",
    { key, tabindex: 0, role: "log", "aria-live": "off", onscroll, drawn },
    opening(log),
    log.blocks,
    plain(log.unfinished),
  );
}

export function logPanel(job) {
  const ran = (replica) => replica.attempts.filter((attempt) => attempt.node);
  const replica = job.replicas.find(({ name }) => name === parameter("replica")) ?? job.replicas[0];
  const attempts = replica ? ran(replica) : [];
  const attempt =
    attempts.find(({ number }) => `${number}` === parameter("attempt")) ?? attempts.at(-1);
  const names = job.replicas.map(({ name }) => [name, name]);
  const controls = h(
    "div.filters",
    null,
    names.length > 1 && menu("replica", names, { chosen: replica.name, also: { attempt: "" } }),
    attempts.length > 1 &&
      menu("attempt", [
        ["", "Latest attempt"],
        ...attempts.map(({ number }) => [`${number}`, `Attempt ${number}`]),
      ]),
  );
  if (!attempt) return panel("Log", controls, note("It has not started."));

  const request = { uid: job.uid, replica: `${job.name}-${replica.name}`, attempt: attempt.number };
  const log = feed("log", request, absorb);
  const printed = log.blocks?.length > 0 || log.unfinished;
  const whole = h("code", null, `ganger logs ${job.namespace}/${job.name}`);
  return panel(
    "Log",
    controls,
    problem(log) ? note(sentence(problem(log))) : !printed && note("No output so far."),
    printed && output(log, JSON.stringify(request)),
    log.cut && h("p.footnote", null, whole, " prints all that its node has kept."),
    forgotten(replica) && h("p.footnote", null, `Attempts no longer kept: ${forgotten(replica)}.`),
  );
}
