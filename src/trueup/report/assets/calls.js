// Every call: searched, filtered, and unfolded to its prompt and its replies.

const KINDS = {
  live: ["Paid for", (call) => !call.cached],
  replayed: ["Replayed", (call) => call.cached],
  repaired: ["Repaired", (call) => call.bills.repairs],
  retried: ["Retried", (call) => call.bills.retries],
  failed: ["Failed", (call) => call.error],
  unpriced: ["Cost unknown", (call) => !isKnown(call.spent)],
};
// Each filter is a test of a call. Those with a label are set by a click elsewhere on the page.
const FILTERS = {
  kind: { test: (call, kind) => KINDS[kind][1](call) },
  node: { test: (call, node) => call.step.node === node },
  model: { test: (call, model) => call.model === model },
  target: { test: (call, target) => call.step.target === target, label: (target) => target },
  call: { test: (call, one) => call === one, label: (call) => `One call of ${call.step.target}` },
  miss: { test: (call, miss) => call.miss === miss, label: (miss) => miss },
  choice: { test: (call, choice) => call.choices?.includes(choice), label: (choice) => choice },
  problem: { test: (call, name) => call.problems.includes(name), label: (name) => `Rejected for ${name}` },
};

const outcome = (call) => [
  call.cached && badge("replayed", "good"),
  call.error && badge(call.error, "bad"),
  !call.cached && !call.error && call.repairs > 0 && badge(counted(call.repairs, "repair"), "warn"),
  call.bills.retries && badge("retried", "info"),
].filter(Boolean);

function placesOf(call) {
  const replies = (call.replies ?? []).flatMap((reply) => [reply.text, ...(reply.problems ?? []).flatMap((problem) => problem.slice(2))]);
  return [...(call.prompt ?? []).map(([, text]) => text), ...replies, call.accepted, call.failure, call.step.message].filter(Boolean);
}

// A call must hold every word, in any case. A text that many calls share is searched once.
function searched(calls, query) {
  for (const word of query.match(/"[^"]+"|[^\s"]+/g) ?? []) {
    const pattern = new RegExp(word.replaceAll('"', "").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i"), holds = [];
    calls = calls.filter((call) => {
      call.names ??= [call.step.target, call.model, call.output, call.key, call.error, call.miss, call.choices, call.problems].join("\n");
      return pattern.test(call.names) || (call.places ??= placesOf(call)).some((place) => (holds[place] ??= pattern.test(TEXTS[place])));
    });
  }
  return calls;
}

function callList(view, unit) {
  const start = view.busy[0]?.[0], isFolder = view.kind === "recordings", other = unit === UNITS.tokens ? UNITS.dollars : UNITS.tokens;
  const spend = (own, kind) => {
    const column = spendColumn(own, inUnit(own, "Cost"));
    const saved = (call) => h("s.soft", { title: "Saved by replay" }, spendColumn(own, "", () => call.bill).cell(call));
    return { ...column, kind, cell: (call) => (call.cached && own.of(call.bill) > 0 ? saved(call) : column.cell(call)) };
  };
  const said = (call) => h("span.soft", gist(textAt(isFolder ? call.prompt?.at(-1)[1] : call.accepted ?? call.failure ?? call.step.message)));
  const columns = [
    { title: "Call", kind: "name", value: (call) => call.step.target, cell: (call) => call.step.target },
    { title: isFolder ? "Prompt" : "Outcome", kind: "grow", cell: (call) => [outcome(call), " ", said(call)] },
    spend(unit, "num"),
    spend(other, "num wide"),
    { title: "Model", kind: "name wide", value: (call) => call.model, cell: (call) => call.model },
    isFolder ? numberColumn("Recorded", (call) => call.start, "num wide", moment) : numberColumn("Start", (call) => call.start - start, "num wide", duration),
    !isFolder && numberColumn("Time", (call) => call.seconds ?? 0, "num wide", duration),
  ];
  const list = table(columns.filter(Boolean), [], { sort: 2, open: (call) => callDetail(call), empty: "No call matches." });
  let chosen = {};
  const menu = (name, all, choices) => h("select", { name, "aria-label": name, hidden: choices.length < 2 && "", onchange: (event) => ((chosen[name] = event.target.value), update()) },
    h("option", { value: "" }, all), choices.map(([value, title = value]) => h("option", { value }, title)));
  const distinct = (valueOf) => [...new Set(view.calls.map(valueOf))].sort().map((value) => [value]);
  const menus = [
    menu("kind", "Any outcome", Object.entries(KINDS).map(([kind, [title]]) => [kind, title])),
    menu("node", isFolder ? "Any type" : "Any node", distinct((call) => call.step.node)),
    menu("model", "Any model", distinct((call) => call.model)),
  ];
  const search = h("input", { type: "search", placeholder: "Search prompts, replies, errors and keys", "aria-label": "Search", oninput: () => update() });
  const summary = h("div.summary", { role: "status" });

  function update() {
    const given = Object.entries(chosen).filter(([, value]) => value);
    const calls = searched(view.calls.filter((call) => given.every(([name, value]) => FILTERS[name].test(call, value))), search.value);
    const sum = totals(calls), count = calls.length < view.calls.length ? `${whole(calls.length)} of ` : "";
    // While a list shrinks under the reader's eyes, the page must not jump.
    element.style.minHeight = count ? "calc(100vh - 24px)" : "";
    for (const each of menus) each.value = chosen[each.name] ?? "";
    fill(summary, h("span", `${count}${counted(view.calls.length, "call")}`, sum.spent[REQUESTS] > 0 && `, spent ${unit.show(sum.spent)}`, sum.hits > 0 && `, saved ${unit.show(sum.saved)}`),
      given.filter(([name]) => FILTERS[name].label).map(([name, value]) =>
        h("button.chip", { title: "Remove this filter", onclick: () => (delete chosen[name], update()) }, FILTERS[name].label(value), " ✕")));
    list.show(calls);
    return calls;
  }

  const element = section("Calls", h("div.controls", search, menus), summary, list);
  element.id = "calls";
  update();
  const filter = (filters) => {
    [chosen, search.value] = [{ ...filters }, ""];
    if (update().length === 1) list.querySelector("tbody tr").click();
    element.scrollIntoView();
  };
  return { element, filter };
}

function callDetail(call) {
  const block = (title, ...children) => h("div", h("h3", title), children);
  const fold = (title, ...children) => h("details", h("summary", title), children);
  const tools = Object.entries(call.tools ?? {}).map(([name, times]) => `${name} × ${times}`);
  const facts = [call.step.target, call.model, call.output, call.step.attempt > 1 && `attempt ${call.step.attempt}`, ...(call.choices ?? []), ...tools, moment(call.start), call.key && h("code", call.key)];
  const diff = textAt(call.diff).split("\n").map((line) => h({ "+": "ins", "-": "del" }[line[0]] ?? "div", line));
  const replies = call.replies ?? [], size = (call.prompt ?? []).reduce((sum, [, text]) => sum + TEXTS[text].length, 0);
  const failure = call.error && (call.failure ?? call.step.message);
  return h("div.call",
    h("div.facts", facts.filter(Boolean).map((fact) => h("span", fact))),
    h("div.facts", `${call.cached ? "Replayed, which saved" : "Spent"} ${usageText(call.bill)}`),
    (call.notes ?? []).map((note) => h("p.caveat", textAt(note))),
    call.miss && block(`Why it was not replayed: ${lowered(call.miss)}`, call.diff && h("pre.diff", diff)),
    call.prompt && fold(["Prompt ", h("span.soft", gist(textAt(call.prompt.at(-1)?.[1]), 120), size > 120 && "…")],
      call.prompt.map(([role, text]) => block(role, h("pre", textAt(text)))),
      block("settings", h("pre", textAt(call.settings)))),
    replies.map((reply, index) => replyDetail(reply, index, index === replies.length - 1 && !call.error)),
    call.accepted && call.accepted !== replies.at(-1)?.text && block("The accepted answer", h("pre", textAt(call.accepted))),
    failure && block("The failure", h("pre", textAt(failure))));
}

function replyDetail(reply, index, isAccepted) {
  const problem = ([where, code, message, got]) =>
    h("li", where && h("code.where", where), h("div", textAt(message)), h("div.soft", h("code", code), got > 0 && [" · got ", h("code", textAt(got))]));
  return h(`div.reply.${isAccepted ? "good" : "bad"}`,
    h("div.facts", h("strong", `Reply ${index + 1}`), badge(isAccepted ? "accepted" : "rejected", isAccepted ? "good" : "bad"),
      reply.finish && badge(`ended by ${reply.finish}`, "warn"), reply.bill[REQUESTS] > 0 && h("span", usageText(reply.bill)),
      reply.fixes && h("span", `read with fixes: ${reply.fixes.join(", ")}`)),
    h("div.sides", h("pre", reply.text ? textAt(reply.text) : h("span.soft", "(empty)")), reply.problems && h("ul.problems", reply.problems.map(problem))));
}

function usageText(bill) {
  const part = (place, noun, inner, name) => `${whole(bill[place])} ${noun}${bill[inner] ? ` (${whole(bill[inner])} ${name})` : ""}`;
  const requests = bill[REQUESTS] > 1 && counted(bill[REQUESTS], "request"), errors = bill[UNANSWERED] && `${whole(bill[UNANSWERED])} with no reply`;
  return [cost(bill).replace("unknown", "an unknown cost"), part(INPUT, "tokens in", CACHED, "cached"), part(OUTPUT, "out", REASONING, "reasoning"), requests, errors].filter(Boolean).join(" · ");
}
