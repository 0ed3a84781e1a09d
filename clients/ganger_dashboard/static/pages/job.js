// One job: why it waits, its replicas and their attempts, its events and its logs.

import { finished } from "../lib/cluster.js";
import { h } from "../lib/dom.js";
import { feed, now, problem } from "../lib/feeds.js";
import { here, link, nodeLink, parameter } from "../lib/route.js";
import { duration, jobName, moment, resources, second, sentence } from "../lib/words.js";
import * as parts from "../parts/basics.js";
import { logPanel } from "../parts/log.js";
import { whyPanel } from "../parts/why.js";

const ATTEMPTS_SHOWN = 5;

function summary(job, why) {
  const latest = (!why?.reason && why?.notes?.join("; ")) || job.message;
  return h(
    "section.panel",
    { key: "summary", "aria-label": "Summary" },
    parts.facts({
      Kind: job.kind,
      Indices: job.indices,
      Queue: parts.queueLink(job.queue),
      User: h("a", { href: link(["jobs"], { user: job.user }) }, job.user),
      Resources: resources(job.resources),
      Priority: job.priority,
      Retries: job.retries,
      Submitted: moment(job.create_time),
      [finished(job) ? "Took" : "Age"]: duration((job.completion_time ?? now()) - job.create_time),
      Labels: parts.labels(job.manifest?.metadata?.labels),
      Latest: latest,
    }),
  );
}

/** A row for each replica's latest attempts, the newest first. */
function replicasPanel(job, withheld) {
  const [replicas, pager] = parts.paged(job.replicas);
  const rows = replicas.flatMap(({ name, attempts }) =>
    (attempts.length
      ? attempts.slice(-ATTEMPTS_SHOWN).reverse()
      : [{ state: "Waiting", gpus: [] }]
    ).map((attempt, age) => ({ ...attempt, name, earlier: age > 0 })),
  );
  const ran = (row) => row.start_time && duration((row.end_time ?? now()) - row.start_time);
  const exit = (row) => (row.signal ? `${row.exit_code} (${row.signal})` : row.exit_code);
  const showLog = () =>
    document.querySelector('[aria-label="Log"]').scrollIntoView({ block: "nearest" });
  const log = (row) => {
    const attempt = row.earlier && `${row.number}`;
    const href = here({ replica: row.name, attempt, page: parameter("page") });
    return !withheld && row.node && h("a.more", { href, onclick: showLog }, "Log");
  };
  return parts.panel(
    "Replicas",
    null,
    h(
      "div.scrolls.tall",
      null,
      parts.table(
        [
          ["Replica", (row) => h("span", { class: row.earlier ? "earlier" : "strong" }, row.name)],
          ["Attempt", (row) => row.number, "figure"],
          ["State", (row) => parts.badge(row.state)],
          ["Node", (row) => row.node && h("a", { href: nodeLink(row.node) }, row.node)],
          ["GPUs", (row) => row.gpus.join(", "), "minor quiet"],
          ["Ran for", ran, "figure minor quiet"],
          ["Exit", exit, "figure minor quiet"],
          ["Message", (row) => row.message, "wide wraps minor quiet"],
          ["", log],
        ],
        rows,
        (row) => `${row.name} ${row.number}`,
      ),
    ),
    pager,
  );
}

function eventsPanel(events) {
  const item = (event) =>
    h(
      "li",
      null,
      h(
        "header",
        null,
        parts.badge(event.reason),
        h(
          "time",
          { title: moment(event.event_time) },
          (now() - event.event_time < 43200 ? second : moment)(event.event_time),
        ),
      ),
      h(
        "p",
        null,
        event.replica && !event.message?.includes(event.replica) && `${event.replica}: `,
        event.message,
      ),
    );
  return parts.panel(
    "Events",
    null,
    h("ol.events", { tabindex: 0 }, events.toReversed().map(item)),
  );
}

function manifestPanel(manifest) {
  return h(
    "details.panel",
    null,
    h("summary", null, "Manifest"),
    h("pre", { tabindex: 0 }, JSON.stringify(manifest, null, 2)),
  );
}

export function jobPage(cluster, namespace, name) {
  const data = feed("job", { namespace, name });
  const { job, why, events, withheld } = data;
  const title = jobName({ namespace, name });
  if (!job) {
    const missing =
      job === null ? "There is no such job. It may have been deleted." : problem(data);
    return [parts.pageHeading(title), missing ? parts.note(sentence(missing)) : parts.loading()];
  }
  return [
    parts.pageHeading([title, parts.badge(job.state)]),
    summary(job, why),
    whyPanel(cluster, why),
    !job.indices && replicasPanel(job, withheld),
    withheld
      ? parts.panel("Log and events", null, parts.note("Not shown: ", withheld))
      : job.indices
        ? eventsPanel(events)
        : h("div.thirds", null, logPanel(job), eventsPanel(events)),
    job.manifest && manifestPanel(job.manifest),
  ];
}
