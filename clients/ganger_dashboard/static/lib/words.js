// Amounts, times and names as people read them.

const TITLES = { gpu: "GPUs", vcores: "vcores", memory: "Memory" };
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const DATE = { month: "short", day: "numeric" };
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

const formatter = (options) => {
  const { format } = new Intl.DateTimeFormat("en", options);
  return (time) => format(time * 1000);
};

export const number = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;
export const day = formatter(DATE);
export const minute = formatter(TIME);
export const second = formatter({ ...TIME, second: "2-digit" });
export const moment = (time) => `${day(time)}, ${second(time)}`;

export const count = (many, noun) => `${number(many)} ${noun}${many === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;
export const resourceTitle = (name) => TITLES[name] ?? name;
export const queueName = (path) => path.replace(/^root\./, "");
export const jobName = (job) =>
  job.namespace === "default" ? job.name : `${job.namespace}/${job.name}`;

/** Ganger's messages start in lower case, to follow "error: ". */
export function sentence(text) {
  return text.replace(/^[a-z]+(?=[ ,])/, (word) => word[0].toUpperCase() + word.slice(1));
}

/** Memory comes in MiB. */
export function amount(resource, value = 0) {
  const rounded = (figure) => number(figure.toFixed(figure < 10 ? 2 : figure < 100 ? 1 : 0));
  if (resource !== "memory" || !value) return rounded(value);
  const power = Math.min(2, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${rounded(value / 1024 ** power)} ${"MGT"[power]}iB`;
}

/** Such as "900 B" or "1.5 MiB". */
export function bytes(many) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(many, 1)) / 10));
  return `${number((many / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Such as "8 GPUs" or "16 GiB". */
export function amountOf(resource, value = 0) {
  if (resource === "gpu") return count(value, "GPU");
  if (resource === "vcores") return count(value, "vcore");
  return resource === "memory" ? amount(resource, value) : `${number(value)} ${resource}`;
}

export function resources(amounts) {
  const names = new Set([...Object.keys(TITLES), ...Object.keys(amounts)]);
  return [...names]
    .filter((n) => amounts[n])
    .map((n) => amountOf(n, amounts[n]))
    .join(" · ");
}

/** In its two largest units, such as "1h 30m". */
export function duration(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const first = UNITS.findIndex(([, size]) => whole >= size);
  if (first < 0) return "0s";
  const [[unit, size], [nextUnit, nextSize] = []] = UNITS.slice(first);
  const rest = nextSize && Math.floor((whole % size) / nextSize);
  return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
}
