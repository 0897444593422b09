// The figures of a view, summed once, and the words and colours that all of its parts share.

const TEXTS = DATA.texts;
const [REQUESTS, INPUT, OUTPUT, CACHED, REASONING, USD, UNPRICED, UNANSWERED] = Array(8).keys(); // of a bill
const CAUSES = {
  first: { title: "First replies", tone: "accent" },
  repairs: { title: "Repairs", tone: "warn" },
  retries: { title: "Retries", tone: "info" },
  failed: { title: "Failed calls", tone: "bad" },
  saved: { title: "Saved by replay", tone: "saved" },
};
const STATUS_TONES = { done: "good", failed: "bad", ambiguous: "bad", interrupted: "bad", waiting: "plain", skipped: "plain", running: "accent" };
const statusTone = (status) => (status ? STATUS_TONES[status] ?? "warn" : "plain");

const noBill = () => Array(8).fill(0);
const addTo = (sum, bill) => (bill.forEach((figure, place) => (sum[place] += figure)), sum);
const tokensOf = (bill) => bill[INPUT] + bill[OUTPUT];
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// A cost that is unknown is never shown as nothing, nor one that is partly known as the whole.
const isKnown = (bill) => !bill[UNPRICED] && !(bill[REQUESTS] && bill[UNANSWERED] === bill[REQUESTS]);
const cost = (bill) => (isKnown(bill) ? dollars(bill[USD]) : bill[USD] > 0 ? `≥ ${dollars(bill[USD]).replace("<$0.0001", "$0")}` : "unknown");
const tokens = (bill) => `${COMPACT.format(tokensOf(bill))} tokens`;
const costCell = (bill) => (!bill[REQUESTS] ? h("span.soft", "–") : isKnown(bill) ? cost(bill) : h("span.soft", cost(bill)));

// What bars and rankings measure.
const UNITS = {
  dollars: { of: (bill) => bill[USD], show: cost, other: tokens, figure: dollars },
  tokens: { of: tokensOf, show: tokens, other: (bill) => (cost(bill) === "unknown" ? "cost unknown" : cost(bill)), figure: (n) => `${COMPACT.format(n)} tokens` },
};

function totals(calls) {
  const sum = { calls: calls.length, hits: 0, spent: noBill() };
  for (const cause in CAUSES) sum[cause] = noBill();
  for (const call of calls) {
    if (call.cached) sum.hits++;
    addTo(sum.spent, call.spent);
    for (const cause in call.bills) addTo(sum[cause], call.bills[cause]);
  }
  return sum;
}

// The totals of the calls under each name that `namesOf` gives.
function groups(calls, namesOf) {
  const found = new Map();
  for (const call of calls) for (const name of namesOf(call)) found.get(name)?.push(call) ?? found.set(name, [call]);
  return [...found].map(([name, own]) => ({ name, ...totals(own) }));
}

const problemName = ([where, code]) => `${where ? `${where.replace(/\[\d+\]/g, "[]")}: ` : ""}${code}`;

function prepare(view) {
  for (const step of view.steps) step.calls = [];
  for (const call of view.calls) {
    call.step = view.steps[call.step];
    call.step.calls.push(call);
    call.bills ??= {};
    call.spent = call.cached ? noBill() : Object.values(call.bills).reduce(addTo, noBill());
    call.bill = call.bills.saved ?? call.spent;
    call.repairs = call.replies ? Math.max(call.replies.length - 1, 0) : call.bills.repairs?.[REQUESTS] ?? 0;
    call.problems = [...new Set((call.replies ?? []).flatMap((reply) => (reply.problems ?? []).map(problemName)))];
  }
  const sums = new Map(groups(view.calls, (call) => [call.step.node]).map((group) => [group.name, group]));
  const nodes = new Map(view.nodes.map((node) => [node.name, Object.assign(node, sums.get(node.name) ?? totals([]), { steps: [] })]));
  view.steps.sort((a, b) => a.start - b.start);
  for (const step of view.steps) nodes.get(step.node).steps.push(step);
  for (const node of view.nodes) node.seconds = busy(node.steps).reduce((sum, [from, to]) => sum + to - from, 0);
  return Object.assign(view, { sum: totals(view.calls), busy: busy(view.steps) });
}

// The stretches of time in which any of the steps, given by their start, was at work.
function busy(steps) {
  const spans = [];
  for (const { start, seconds } of steps) {
    const last = spans.at(-1), end = start + (seconds ?? 0);
    if (last && start <= last[1]) last[1] = Math.max(last[1], end);
    else spans.push([start, end]);
  }
  return spans;
}

function causeBar(sum, unit, most) {
  const part = (cause) => ({ ...CAUSES[cause], share: unit.of(sum[cause]) / most, title: `${CAUSES[cause].title}: ${unit.show(sum[cause])}` });
  return bar(Object.keys(CAUSES).map(part));
}

const largest = (rows, sizeOf) => rows.reduce((most, row) => Math.max(most, sizeOf(row)), 0);
const legend = (items) => h("div.legend", items.map(({ tone, title }) => h(`span.${tone}`, h("i"), title)));
const moment = (seconds) => `${new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;
const withheld = (text) => text.replace(/\[sha256:([0-9a-f]{16})(?:, (\d+) chars)?\]/g,
  (_, digest, size) => `‹not kept: ${size ? `${counted(Number(size), "character")}, ` : ""}SHA-256 ${digest}›`);
const textAt = (place) => withheld(TEXTS[place ?? 0]);
const lowered = (text) => text[0].toLowerCase() + text.slice(1);
const raised = (text) => text[0].toUpperCase() + text.slice(1);
const gist = (text, size = 200) => text.slice(0, size).replace(/\s+/g, " ");
