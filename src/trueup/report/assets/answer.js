// The top of the page: what it cost, and why. `filter` shows the calls behind a figure.

function answer(view, unit, filter) {
  const { sum } = view, both = unit.of(sum.spent) + unit.of(sum.saved);
  const tile = (label, bill, note, tone, kind) => {
    const figure = unit.show(bill);
    const mark = tone && h(`i.${tone}`);
    return h("button.tile", { onclick: () => filter({ kind }), disabled: !bill[REQUESTS] && "" },
      stat([mark, label], figure.endsWith(" tokens") ? [figure.slice(0, -7), h("small", " tokens")] : figure, bill[REQUESTS] ? note : "none"));
  };
  const part = (cause, kind) => {
    // Where the whole has a cost, requests with no reply are in it as free.
    const bill = isKnown(sum.spent) ? sum[cause].with(UNANSWERED, 0) : sum[cause];
    const share = unit.of(bill) > 0 && `, ${percent(unit.of(bill) / unit.of(sum.spent))}`;
    return tile(CAUSES[cause].title, bill, [counted(bill[REQUESTS], "request"), share], CAUSES[cause].tone, kind);
  };
  const isFolder = view.kind === "recordings";
  if (!sum.calls) return h("section.card.answer", h("p.lead", "No call to a model was made."), caveats(view));
  return h("section.card.answer",
    h("p.lead", sentences(view, unit)),
    h("div.tiles",
      tile(isFolder ? "Cost to record" : "Spent", sum.spent, `${counted(sum.spent[REQUESTS], "request")}, ${unit.other(sum.spent)}`, null, "live"),
      h("div.parts", part("first", "live"), part("repairs", "repaired"), !isFolder && part("retries", "retried"), part("failed", "failed")),
      !isFolder && tile("Saved by replay", sum.saved, `${whole(sum.hits)} of ${counted(sum.calls, "call")}`, "saved", "replayed")),
    both > 0 && causeBar(sum, unit, both),
    caveats(view));
}

function sentences(view, unit) {
  const { sum } = view, spent = unit.of(sum.spent), strong = (text) => h("strong", text);
  if (!sum.spent[REQUESTS]) {
    return sum.hits === sum.calls ? ["Nothing was spent. Every call was replayed, which saved ", strong(unit.show(sum.saved)), "."] : "No request was sent.";
  }
  if (!spent) return `${counted(sum.spent[REQUESTS], "request")} went out, with no usage reported.`;
  const opening = { run: "This run spent ", log: "These consumers spent ", recordings: "Recording these calls took " }[view.kind];
  const top = view.nodes.reduce((a, b) => (unit.of(b.spent) > unit.of(a.spent) ? b : a));
  const share = unit.of(top.spent) / spent, lost = ["repairs", "retries", "failed"].filter((cause) => unit.of(sum[cause]) > 0);
  const names = new Intl.ListFormat("en-GB").format(lost.map((cause) => CAUSES[cause].title.toLowerCase()));
  const basis = unit === UNITS.dollars && !isKnown(sum.spent) ? "the known part" : "it";
  const extra = lost.reduce((total, cause) => total + unit.of(sum[cause]), 0);
  return [opening, strong(unit.show(sum.spent).replace("≥", "at least")), `, ${share < 1 ? percent(share) : "all"} of ${basis} in `, strong(top.name), ". ",
    extra > 0 && [`${raised(names)} took `, strong(percent(extra / spent)), ". "],
    unit.of(sum.saved) > 0 && ["Replay saved ", strong(unit.show(sum.saved).replace("≥", "at least")), ". "],
    mainCause(view, unit)];
}

const misses = (view) => groups(view.calls, (call) => (call.miss ? [call.miss] : []));

function mainCause(view, unit) {
  const [cause] = misses(view).sort((a, b) => unit.of(b.spent) - unit.of(a.spent));
  if (!cause || !unit.of(cause.spent)) return null;
  const share = percent(unit.of(cause.spent) / unit.of(view.sum.spent));
  return h("span.cause", `Why ${share} of the spend was not replayed: `, h("strong", lowered(cause.name)), ".");
}

function caveats(view) {
  const { spent } = view.sum, list = [...view.warnings];
  const models = groups(view.calls, (call) => (call.spent[UNPRICED] ? [call.model] : [])).map((group) => group.name);
  const open = view.steps.filter((step) => step.seconds == null && /running|interrupted/.test(step.status)).length;
  if (spent[UNPRICED]) list.push(`The cost of ${counted(spent[UNPRICED], "request")} is unknown: no price is listed, or no usage was reported (${models.join(", ")}).`);
  if (spent[UNANSWERED]) list.push(`${counted(spent[UNANSWERED], "request")} got an error and no reply. Such requests count as free, though a provider may bill one that timed out.`);
  if (open) list.push(`${counted(open, "attempt")} began and did not end. What was spent there is unknown, and is not counted.`);
  return list.map((text) => h("p.caveat", text));
}

const numberColumn = (title, value, kind = "num", format = whole) => ({ title, kind, value, cell: (row) => format(value(row)) });
const spendColumn = (unit, title = "Spent", billOf = (row) => row.spent) => ({
  title, kind: "num", value: (row) => unit.of(billOf(row)),
  cell: (row) => (unit === UNITS.dollars || !billOf(row)[REQUESTS] ? costCell(billOf(row)) : whole(tokensOf(billOf(row)))),
});
const nameColumn = (title) => ({ title, kind: "grow", value: (row) => row.name, cell: (row) => h("span", { title: row.name }, row.name) });
const inUnit = (unit, title) => (unit === UNITS.tokens ? "Tokens" : title);

function nodeTable(view, unit, filter) {
  const nodes = view.nodes.filter((node) => node.calls), most = largest(nodes, (node) => unit.of(node.spent) + unit.of(node.saved));
  const isFolder = view.kind === "recordings", other = unit === UNITS.tokens ? UNITS.dollars : UNITS.tokens;
  const columns = [
    { title: { run: "Node", log: "Consumer", recordings: "Output type" }[view.kind], kind: "name", value: (node) => node.name, cell: (node) => node.name },
    { title: "", kind: "grow", cell: (node) => causeBar(node, unit, most) },
    spendColumn(unit, inUnit(unit, "Spent")),
    { ...spendColumn(other, inUnit(other, "Cost")), kind: "num wide" },
    !isFolder && { ...spendColumn(unit, "Saved", (node) => node.saved), kind: "num wide" },
    numberColumn("Calls", (node) => node.calls),
    !isFolder && numberColumn("Replayed", (node) => node.hits, "num wide"),
    numberColumn("Repairs", (node) => node.repairs[REQUESTS], "num wide"),
    !isFolder && numberColumn("Time", (node) => node.seconds, "num wide", duration),
  ];
  return nodes.length > 0 && section("Where it went", table(columns.filter(Boolean), nodes, { sort: 2, size: 12, pick: (node) => filter({ node: node.name }) }));
}

function reasons(view, unit, filter) {
  const live = view.calls.filter((call) => !call.cached), spent = spendColumn(unit, inUnit(unit, "Spent"));
  const card = (title, columns, rows, pick) =>
    rows.length > 0 && h("section", h("h2", title), table(columns, rows, { sort: columns.length - 1, size: 5, pick }));
  const calls = numberColumn("Calls", (row) => row.calls);
  const costly = [...live].sort((a, b) => unit.of(b.spent) - unit.of(a.spent)).slice(0, 5).filter((call) => unit.of(call.spent) > 0);
  const target = { ...nameColumn("Call"), value: null, cell: (call) => [call.step.target, " ", outcome(call)] };
  const problem = { ...nameColumn("Field and error"), cell: (row) => h("span", { title: row.example }, row.name, " ", h("span.soft", row.example)) };
  const cards = [
    card("Why calls were not replayed", [nameColumn("Cause"), calls, spent], misses(view), (row) => filter({ miss: row.name })),
    card("Why replies were rejected", [problem, calls, spendColumn(unit, inUnit(unit, "Asking again"))], rejections(live), (row) => filter({ problem: row.name, kind: "live" })),
    card("Costliest calls", [target, spent], costly, (call) => filter({ call })),
    card("By model", [nameColumn("Model"), calls, spent], groups(live, (call) => [call.model]), (row) => filter({ model: row.name, kind: "live" })),
    card(view.kind === "log" ? "By thread" : "By prompt variant", [nameColumn(view.kind === "log" ? "Thread" : "Variant"), calls, spent],
      groups(live, (call) => call.choices ?? []), (row) => filter({ choice: row.name, kind: "live" })),
  ].filter(Boolean);
  return cards.length > 0 && h("div.card.reasons", cards);
}

// Each kind of problem, with the cost of the replies that followed one.
function rejections(calls) {
  const found = new Map();
  for (const call of calls) {
    for (const name of call.problems) {
      const own = (reply) => reply.problems?.find((problem) => problemName(problem) === name);
      if (!found.has(name)) found.set(name, { name, example: gist(textAt(own(call.replies.find(own))[2])), calls: 0, spent: noBill() });
      const row = found.get(name);
      row.calls++;
      call.replies.slice(1).forEach((reply, before) => own(call.replies[before]) && addTo(row.spent, reply.bill));
    }
  }
  return [...found.values()];
}

function unfinished(view) {
  const columns = [
    { title: "Where", kind: "name", value: (row) => row.target, cell: (row) => row.target },
    { title: "Status", value: (row) => row.status, cell: (row) => badge(row.status, statusTone(row.status)) },
    { title: "Why", kind: "grow", cell: (row) => h("span.soft", gist(textAt(row.message))) },
  ];
  const open = (row) => h("pre", textAt(row.message) || "It began, and has not ended.");
  return view.unfinished.length > 0 && section("What is not done", table(columns, view.unfinished, { size: 5, open }));
}
