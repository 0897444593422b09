const VARIANTS = DATA.variants, INCUMBENT = VARIANTS.find((variant) => variant.incumbent);
const IN_DOLLARS = VARIANTS.every((variant) => !variant.usage || variant.usage.cost_usd != null);
const LINE = 15; // the height of a label

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const fixed = (number) => number.toFixed(3);
const signed = (number) => (number < 0 ? "−" : "+") + fixed(Math.abs(number));
const ranged = (estimate, text) => [text(estimate.mean), h("span.soft", ` [${text(estimate.low)}, ${text(estimate.high)}]`)];
const short = (name, length = 22) => ([...name].length > length ? `${[...name].slice(0, length - 1).join("")}…` : name);
const tokens = (usage) => (usage ? usage.input_tokens + usage.output_tokens : 0);
const cost = (variant) => (IN_DOLLARS ? (variant.usage?.cost_usd ?? 0) : tokens(variant.usage)) / (variant.cells || 1);
const price = (amount) => (IN_DOLLARS ? `$${amount.toLocaleString("en", { maximumSignificantDigits: 3 })}` : whole(amount));
const spent = (usage) => (usage?.cost_usd == null ? counted(tokens(usage), "token") : dollars(usage.cost_usd));
const toneOf = ({ incumbent, difference: gap }) => (incumbent ? "plain" : !gap || gap.within_noise ? "accent" : gap.mean > 0 ? "good" : "bad");
const verdict = (gap) => (gap.within_noise ? "within noise" : gap.mean > 0 ? "higher" : "lower");

// Round ticks that span the values, and the place of a value between two pixels.
function axis(values, from, to) {
  const low = Math.min(...values), span = Math.max(...values) - low || 1;
  const unit = 10 ** Math.floor(Math.log10(span / 4));
  const step = unit * [1, 2, 5, 10].find((times) => span / (unit * times) <= 6);
  const first = Math.floor(low / step + 1e-9), last = Math.ceil((low + span) / step - 1e-9);
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => +((first + index) * step).toPrecision(10));
  return { ticks, at: (value) => from + ((value / step - first) / (last - first)) * (to - from) };
}

// Drawn at the size that it is shown in, so that its text stays readable.
function plot(label, height, draw) {
  const element = svg("svg.plot", { role: "img", "aria-label": label, height }), holder = h("div", element);
  new ResizeObserver(() => fill(element, draw(holder.clientWidth, height))).observe(holder);
  return holder;
}

const rule = (kind, x1, y1, x2, y2) => svg(`line.${kind}`, { x1, y1, x2, y2 });
const label = (text, x, y, anchor, kind = "tick") => svg(`text.${kind}`, { x, y, "text-anchor": anchor }, text);

function scoreAgainstCost(width, height) {
  const scored = VARIANTS.filter((variant) => variant.score), bottom = height - 40;
  const x = axis([0, ...scored.map(cost)], 56, width - 28);
  const y = axis(scored.flatMap(({ score }) => [score.low, score.high]), bottom, 10);
  const taken = [];
  const marks = scored.toSorted((a, b) => b.score.mean - a.score.mean).map((variant) => {
    const { score } = variant, cx = x.at(cost(variant)), cy = y.at(score.mean), name = short(variant.name);
    const size = 7 * name.length, flipped = cx + 10 + size > width, left = flipped ? cx - 10 - size : cx + 10;
    let top = cy + 4;
    while (taken.some((other) => Math.abs(other.top - top) < LINE && left < other.right && other.left < left + size)) top += 3;
    taken.push({ top, left, right: left + size });
    return svg(`g.${toneOf(variant)}`, svg("title", `${variant.name}: ${fixed(score.mean)} for ${price(cost(variant))}`),
      rule("range", cx, y.at(score.low), cx, y.at(score.high)), svg("circle", { cx, cy, r: 6 }),
      label(name, flipped ? cx - 10 : cx + 10, top, flipped ? "end" : "start", "name"));
  });
  return [
    y.ticks.map((tick) => [rule("rule", 44, y.at(tick), width, y.at(tick)), label(`${tick}`, 38, y.at(tick) + 4, "end")]),
    x.ticks.filter((tick) => IN_DOLLARS || Number.isInteger(tick)).map((tick) => label(price(tick), x.at(tick), bottom + 18, "middle")),
    label(`${IN_DOLLARS ? "dollars" : "tokens"} per cell`, (width + 44) / 2, height - 4, "middle"),
    marks,
  ];
}

function differences(compared, width, height) {
  const bottom = height - 40, pitch = bottom / compared.length;
  const x = axis([0, ...compared.flatMap(({ difference: gap }) => [gap.low, gap.high])], 20, width - 20);
  return [
    x.ticks.map((tick) => [rule(tick ? "rule" : "zero", x.at(tick), 0, x.at(tick), bottom), label(`${tick}`, x.at(tick), bottom + 18, "middle")]),
    label(`score less that of ${short(INCUMBENT.name)}, on the same examples`, width / 2, height - 4, "middle"),
    compared.map((variant, index) => {
      const gap = variant.difference, cy = pitch * (index + 0.6), cx = x.at(gap.mean);
      const anchor = cx < width / 4 ? "start" : cx > (3 * width) / 4 ? "end" : "middle";
      return svg(`g.${toneOf(variant)}`, rule("range", x.at(gap.low), cy, x.at(gap.high), cy), svg("circle", { cx, cy, r: 6 }),
        label(`${short(variant.name)}: ${gap.better} better, ${gap.worse} worse`, cx, cy - 12, anchor, "name"));
    }),
  ];
}

function failures(title, field, tone) {
  const count = (variant) => sum(Object.values(variant[field]));
  const kinds = (variant) => Object.entries(variant[field]).map(([kind, number]) => `${number} ${kind}`).join(", ");
  const cell = (variant) => (count(variant) ? h(`span.toned.${tone}`, { title: kinds(variant) }, whole(count(variant))) : "0");
  return { title, kind: "num", value: count, cell };
}

function overview() {
  const latency = (variant) => variant.latency ?? DATA.this_run.seconds[variant.name];
  return table([
    { title: "Variant", kind: "about", cell: (v) => [h("div.variant", v.name), h("div.soft", v.hypothesis)] },
    { title: "Score [95%]", kind: "num", value: (v) => v.score?.mean, cell: (v) => (v.score ? ranged(v.score, fixed) : "none") },
    { title: "Difference [95%]", kind: "num", value: (v) => v.difference?.mean, cell: (v) => v.difference && ranged(v.difference, signed) },
    { title: "", cell: (v) => (v.incumbent ? badge("incumbent") : v.difference && badge(verdict(v.difference), toneOf(v))) },
    { title: IN_DOLLARS ? "Cost/cell" : "Tokens/cell", kind: "num", value: cost, cell: (v) => (v.cells ? price(cost(v)) : "") },
    { title: "Latency", kind: "num", value: latency, cell: (v) => duration(latency(v)) },
    failures("Failed", "subject_failures", "bad"),
    failures("Metric failed", "metric_failures", "warn"),
    !DATA.complete && failures("Missing", "missing", "warn"),
  ].filter(Boolean), VARIANTS);
}

function disagreements() {
  for (const row of DATA.rows) {
    row.means = VARIANTS.map(({ name }) => {
      const scores = row.cells.filter((cell) => cell.variant === name && cell.score != null).map((cell) => cell.score);
      return scores.length ? sum(scores) / scores.length : null;
    });
  }
  const score = (row, index) => {
    const own = row.means[index], known = row.means.filter((mean) => mean != null);
    const tone = own === Math.max(...known) ? ".good" : own === Math.min(...known) ? ".bad" : "";
    return own == null ? "none" : h(`span.score${tone}`, own.toFixed(2));
  };
  const open = (row) => [h("h3", `Example ${row.id}`), h("pre", row.text), row.cells.map((cell) =>
    h("div.cell", h("h3", `${cell.variant}, seed ${cell.seed}: ${cell.score == null ? cell.status.replace("_", " ") : fixed(cell.score)}`),
      (cell.status === "scored" || cell.output !== "null") && h("pre", cell.output),
      cell.error ? h("p.toned.bad", `${cell.error.kind}: ${cell.error.message}`) : h("p.soft", cell.feedback)))];
  const columns = VARIANTS.map(({ name }, index) => ({ title: short(name, 14), kind: "num", value: (row) => row.means[index], cell: (row) => score(row, index) }));
  const some = DATA.disputed > DATA.rows.length ? ` These are the ${whole(DATA.rows.length)} widest; the JSON report has all.` : "";
  return [
    h("p.soft", `${whole(DATA.disputed)} of ${counted(DATA.examples, "example")}, the widest gap first.${some} Open a row for the outputs.`),
    table([{ title: "Example", kind: "grow", cell: (row) => row.line }, ...columns], DATA.rows, { open, empty: "The variants score alike on every example." }),
  ];
}

const compared = VARIANTS.filter((variant) => variant.difference), { usage, saved } = DATA.this_run;
show(
  header(DATA.title, ...[
    counted(VARIANTS.length, "variant"), counted(DATA.examples, "example"), counted(DATA.seeds.length, "seed"),
    `${counted(usage?.requests ?? 0, "request")} sent (${spent(usage)})`, `${whole(saved?.requests ?? 0)} replayed`,
  ].map((fact) => h("span", fact)), !DATA.complete && badge("incomplete", "warn")),
  section("Variants", overview(), DATA.notes.length > 0 && h("ul.notes", DATA.notes.map((note) => h("li", note)))),
  h("div.columns",
    VARIANTS.some((variant) => variant.score) && section("Score against cost", plot("Score against cost", 300, scoreAgainstCost)),
    compared.length > 0 && section("Paired differences",
      plot("Paired differences", Math.max(300, 44 * compared.length + 40), (width, height) => differences(compared, width, height)))),
  VARIANTS.length > 1 && section("Where the variants disagree", disagreements()),
);
