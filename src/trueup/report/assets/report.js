// Puts the page together.

const VIEWS = DATA.views.map(prepare);
const [SPENT, SAVED] = ["spent", "saved"].map((part) => VIEWS.reduce((sum, view) => addTo(sum, view.sum[part]), noBill()));
const NARROW = matchMedia("(max-width: 720px)");
// Ranked by dollars, whatever has no price would seem to be free.
const isMostlyPriced = (bill) => bill[USD] > 0 && bill[UNPRICED] * 2 < bill[REQUESTS];
const state = { view: VIEWS.at(-1), unit: isMostlyPriced(SPENT[REQUESTS] ? SPENT : SAVED) ? UNITS.dollars : UNITS.tokens };

function choice(name, options) {
  const button = ([title, value]) => h("button", { "aria-pressed": String(state[name] === value), onclick: () => ((state[name] = value), render()) }, title);
  return h("span.choice", options.map(button));
}

function facts(view) {
  const seconds = view.busy.reduce((sum, [from, to]) => sum + to - from, 0), params = Object.entries(view.params ?? {});
  return [
    view.status && badge(view.status, statusTone(view.status)),
    { run: `Run ${view.id}`, log: "Event log", recordings: "Recordings" }[view.kind],
    view.busy.length && `${view.kind === "run" ? "" : "since "}${moment(view.busy[0][0])}`,
    seconds && `${duration(seconds)} at work`,
    ...params.slice(0, 6).map(([name, value]) => h("code", gist(`${name}=${JSON.stringify(value)}`, 60))),
  ].filter(Boolean).map((fact) => h("span", fact));
}

function render() {
  const { view, unit } = state, { element, filter } = callList(view, unit), isPair = VIEWS.length > 1;
  const top = header(view.title, isPair ? VIEWS.map((each, index) => h("span", h("strong", "AB"[index]), ` ${each.id}`)) : facts(view));
  if (SPENT[USD] + SAVED[USD] > 0) top.lastChild.before(choice("unit", [["Dollars", UNITS.dollars], ["Tokens", UNITS.tokens]]));
  show(top,
    isPair && [
      comparison(VIEWS, DATA.comparison, unit),
      h("div.facts.runs", choice("view", VIEWS.map((each, index) => [`Run ${"AB"[index]}`, each])), facts(view)),
    ],
    answer(view, unit, filter),
    nodeTable(view, unit, filter),
    reasons(view, unit, filter),
    unfinished(view),
    view.kind !== "recordings" && view.nodes.length > 0 && graph(view, unit, filter, NARROW.matches),
    timeline(view, unit, filter),
    view.calls.length > 0 && element,
    h("footer.soft", "Written by trueup. A cost is the one that was reported, or else the list price.",
      DATA.shortened > 0 && ` The middle of ${counted(DATA.shortened, "long text")} is left out, also from the search: trueup cache show KEY prints a call whole.`));
}

NARROW.addEventListener("change", render);
render();
