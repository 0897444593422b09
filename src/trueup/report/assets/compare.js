// Two runs side by side: what each spent, node by node, and which results differ.

function comparison([first, second], { results, unchanged }, unit) {
  const NOTHING = totals([]), unreplayed = (sum) => addTo([...sum.spent], sum.saved);
  const change = (before, after) => (unit === UNITS.dollars && (before[UNPRICED] || after[UNPRICED]) ? null : unit.of(after) - unit.of(before));
  const signed = (amount) => (amount == null ? h("span.soft", "unknown") : Math.abs(amount) < 1e-9 ? h("span.soft", "same")
    : h(`span.toned.${amount > 0 ? "bad" : "good"}`, `${amount > 0 ? "+" : "−"}${unit.figure(Math.abs(amount))}`));
  const pair = (label, billOf) => {
    const [before, after] = [billOf(first.sum), billOf(second.sum)];
    return stat(label, signed(change(before, after)), `${unit.show(before)} → ${unit.show(after)}`);
  };
  const nodesOf = (view) => new Map(view.nodes.map((node) => [node.name, node])), [old, now] = [nodesOf(first), nodesOf(second)];
  const rows = [...new Set([...now.keys(), ...old.keys()])].map((name) => ({ name, a: old.get(name) ?? NOTHING, b: now.get(name) ?? NOTHING, differing: 0 }));
  const byName = new Map(rows.map((row) => [row.name, row]));
  for (const [target] of results) byName.get(target.split("@")[0]).differing++;
  const most = largest(rows, ({ a, b }) => Math.max(unit.of(unreplayed(a)), unit.of(unreplayed(b))));
  const delta = (title, billOf, kind) => {
    const amount = ({ a, b }) => change(billOf(a), billOf(b));
    return { title, kind, value: (row) => Math.abs(amount(row) ?? 0), cell: (row) => signed(amount(row)) };
  };
  const status = ({ a, b }) => a.status !== b.status && badge(`${a.status ?? "absent"} → ${b.status ?? "absent"}`, statusTone(b.status));
  const columns = [
    { title: "Node", kind: "name", value: (row) => row.name, cell: (row) => [row.name, " ", status(row)] },
    { title: "A above, B below", kind: "grow pair", cell: ({ a, b }) => [causeBar(a, unit, most), causeBar(b, unit, most)] },
    { ...spendColumn(unit, "A spent", (row) => row.a.spent), kind: "num wide" },
    { ...spendColumn(unit, "B spent", (row) => row.b.spent), kind: "num wide" },
    delta("Change", (sum) => sum.spent, "num"),
    delta("With no replay", unreplayed, "num wide"),
    numberColumn("Results that differ", (row) => row.differing, "num wide"),
  ];
  const resultColumns = [
    { title: "Result", kind: "name", value: ([target]) => target, cell: ([target]) => target },
    { title: "In B", value: ([, how]) => how, cell: ([, how]) => badge(how, { added: "good", removed: "bad" }[how] ?? "warn") },
    { title: "", kind: "grow", cell: ([, , a, b]) => h("span.soft", gist(textAt(b || a))) },
  ];
  const side = (title, place) => h("div", h("h3", title), h("pre", textAt(place) || h("span.soft", "(nothing stored)")));
  const amount = change(first.sum.spent, second.sum.spent);
  const verdict = amount == null ? "The difference in cost is unknown. " : Math.abs(amount) < 1e-9 ? "Both runs spent the same. "
    : ["B spent ", h("strong", `${unit.figure(Math.abs(amount))} ${amount > 0 ? "more" : "less"}`), " than A. "];
  return [
    h("section.card.answer",
      h("p.lead", verdict, mainCause(second, unit)),
      h("div.stats", pair("Spent", (sum) => sum.spent), pair("With no replay", unreplayed), pair("Repairs", (sum) => sum.repairs),
        stat("Results that differ", whole(results.length), `${whole(unchanged)} are the same`))),
    section(["Node by node", legend(Object.values(CAUSES))], table(columns, rows, { sort: 4, size: 12 })),
    results.length > 0 && section("Results that differ", table(resultColumns, results, { size: 6, open: ([, , a, b]) => h("div.sides", side("A", a), side("B", b)) })),
  ];
}
