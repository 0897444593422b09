// Each attempt as a bar in its node's row, on a canvas, which stays quick however many there are.

const MARKS = {
  accent: "Paid for", warn: "Repaired", info: "Retried", bad: "Failed", saved: "Replayed", plain: "No call",
};
const MAX_BREAKS = 5, BREAK = 30, MAX_ROWS = 60;

function markOf(step) {
  const has = (cause) => step.calls.some((call) => call.bills[cause]);
  if (/failed|ambiguous|interrupted|retrying/.test(step.status) || has("failed")) return "bad";
  return has("repairs") ? "warn" : has("retries") ? "info" : has("first") ? "accent" : has("saved") ? "saved" : "plain";
}

// Time with its longest idle stretches cut out, such as the wait for an approval.
function stretches(spans) {
  const gaps = spans.slice(1).map(([start], index) => [spans[index][1], start]).sort((a, b) => b[1] - b[0] - (a[1] - a[0]));
  const [start, end] = [spans[0][0], spans.at(-1)[1]], longest = gaps.slice(0, MAX_BREAKS);
  const rest = longest.reduce((left, [from, to]) => left - (to - from), end - start);
  const edges = [start, ...longest.filter(([from, to]) => to - from > Math.max(rest / 2, 0.25)).flat().sort((a, b) => a - b), end];
  return edges.flatMap((from, index) => (index % 2 ? [] : [{ from, to: edges[index + 1] }]));
}

function timeline(view, unit, filter) {
  const active = view.nodes.filter((node) => node.steps.length);
  const kept = new Set([...active].sort((a, b) => unit.of(b.spent) - unit.of(a.spent) || b.seconds - a.seconds).slice(0, MAX_ROWS));
  const nodes = active.filter((node) => kept.has(node)).sort((a, b) => a.steps[0].start - b.steps[0].start);
  if (!nodes.length) return null;
  const bars = [], rows = [], parts = stretches(view.busy), spends = unit.of(view.sum.spent) > 0;
  let height = spends ? 52 : 0;
  for (const node of nodes) {
    const ends = [], own = node.steps.map((step) => {
      const free = ends.findIndex((end) => end <= step.start), lane = free < 0 ? ends.length : free;
      ends[lane] = step.start + (step.seconds ?? 0);
      return { step, lane, tone: markOf(step) };
    });
    const pitch = Math.min(14, Math.max(64, Math.min(ends.length * 2, 160)) / ends.length);
    rows.push({ name: node.name, top: height, height: pitch * ends.length + 12 });
    for (const each of own) bars.push({ ...each, top: height + 6 + each.lane * pitch, height: pitch > 3 ? pitch - 1.5 : pitch });
    height += rows.at(-1).height;
  }
  const depth = Object.keys(MARKS).toSorted((a, b) => /warn|info|bad/.test(a) - /warn|info|bad/.test(b));
  bars.sort((a, b) => depth.indexOf(a.tone) - depth.indexOf(b.tone)); // what went wrong lies on top
  const canvas = h("canvas", { role: "img", "aria-label": "When each attempt ran. The table of calls has the same times." }), tip = h("div.tip", { hidden: "" });
  const key = legend(Object.entries(MARKS).filter(([tone]) => bars.some((each) => each.tone === tone)).map(([tone, title]) => ({ tone, title })));

  function draw() {
    const width = canvas.clientWidth, pen = canvas.getContext("2d"), margin = Math.min(132, width / 4);
    if (!width) return;
    Object.assign(canvas, { width: width * devicePixelRatio, height: (height + 22) * devicePixelRatio });
    pen.scale(devicePixelRatio, devicePixelRatio);
    const colour = (name) => { // a canvas cannot resolve light-dark() itself
      canvas.style.color = `var(--${{ plain: "soft", warn: "amber" }[name] ?? name})`;
      return getComputedStyle(canvas).color;
    };
    const colours = Object.fromEntries([...depth, "line", "soft", "text", "well"].map((name) => [name, colour(name)]));
    const seconds = parts.reduce((sum, part) => sum + part.to - part.from, 0), pause = Math.min(BREAK, width / 30);
    const room = width - margin - 4 - (parts.length - 1) * pause, least = seconds ? 6 : room / parts.length;
    const scale = seconds ? (room - least * parts.length) / seconds : 0;
    let at = margin;
    for (const part of parts) at = (part.right = (part.left = at) + (part.to - part.from) * scale + least) + pause;
    const x = (time) => {
      const part = parts.findLast((each) => each.from <= time) ?? parts[0];
      return part.left + (Math.min(time, part.to) - part.from) * scale;
    };
    const block = (name, ...box) => ((pen.fillStyle = colours[name]), pen.fillRect(...box));
    const write = (name, text, left, top) => ((pen.fillStyle = colours[name]), pen.fillText(text, left, top));
    pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    for (const row of rows) {
      let name = row.name;
      while (name.length > 2 && pen.measureText(name).width > margin - 10) name = `${name.slice(0, -2)}…`;
      block("line", 0, row.top, width, 1);
      write("text", name, 0, row.top + row.height / 2);
    }
    block("line", 0, height, width, 1);
    const interval = scale && niceInterval(110 / scale);
    let written = 0;
    for (const [index, part] of parts.entries()) {
      if (index) block("well", part.left - pause, 0, pause, height), write("soft", "⋯", part.left - pause / 2 - 6, height / 2);
      for (let time = part.from; time <= part.to; time += interval || Infinity) {
        const label = duration(time - parts[0].from).replace(/^0 ms/, "0"), size = pen.measureText(label).width;
        const left = Math.min(x(time), width - size);
        if (left < written || (time > part.from && left + size + 8 > (parts[index + 1]?.left ?? width))) continue;
        block("line", x(time), 0, 1, height + 4);
        write("soft", label, left, height + 14);
        written = left + size + 8;
      }
    }
    if (spends) {
      const paid = view.calls.filter((call) => !call.cached).map((call) => [call.start + (call.seconds ?? 0), unit.of(call.spent)]).sort((a, b) => a[0] - b[0]);
      const line = new Path2D(`M${margin},46`), y = (sum) => 46 - (40 * sum) / unit.of(view.sum.spent);
      let sum = 0;
      for (const [time, amount] of paid) line.lineTo(x(time), y(sum)), line.lineTo(x(time), y((sum += amount)));
      line.lineTo(width, y(sum));
      Object.assign(pen, { strokeStyle: colours.accent, fillStyle: colours.accent, lineWidth: 1.5 });
      pen.stroke(line);
      line.lineTo(width, 46);
      pen.globalAlpha = 0.12;
      pen.fill(line);
      pen.globalAlpha = 1;
      write("soft", "spent so far", 0, 26);
    }
    for (const each of bars) {
      each.left = x(each.step.start);
      each.width = Math.max(x(each.step.start + (each.step.seconds ?? 0)) - each.left - 1, 2);
      block(each.tone, each.left, each.top, each.width, each.height);
    }
  }

  const under = ({ offsetX, offsetY }) =>
    bars.findLast((b) => offsetX >= b.left - 2 && offsetX <= b.left + b.width + 2 && offsetY >= b.top - 1 && offsetY <= b.top + b.height + 1)?.step;
  canvas.style.height = `${height + 22}px`;
  canvas.onmouseleave = () => (tip.hidden = true);
  canvas.onclick = (event) => under(event)?.calls.length && filter({ target: under(event).target });
  canvas.onmousemove = (event) => {
    const step = under(event), spent = step && totals(step.calls).spent;
    canvas.style.cursor = step?.calls.length ? "pointer" : "";
    if ((tip.hidden = !step)) return;
    const facts = [step.status, step.attempt > 1 && `attempt ${step.attempt}`, duration(step.seconds), spent[REQUESTS] && unit.show(spent)];
    fill(tip, h("strong", step.target), h("div.soft", facts.filter(Boolean).join(" · ")), step.message && h("div", gist(textAt(step.message))));
    Object.assign(tip.style, { left: `${Math.max(Math.min(event.offsetX, canvas.clientWidth - tip.offsetWidth), 0)}px`, top: `${event.offsetY + 16}px` });
  };
  new ResizeObserver(draw).observe(canvas);
  canvas.draw = draw;
  const left = active.length - nodes.length;
  const undrawn = [left > 0 && `${counted(left, "node")} that spent less`, view.undrawn > 0 && `${counted(view.undrawn, "attempt")} that made no call`].filter(Boolean);
  return section(["Timeline", key], h("div.timeline", canvas, tip), undrawn.length > 0 && h("div.more", `Not drawn: ${undrawn.join(", and ")}.`));
}

function niceInterval(seconds) {
  const base = [86400, 3600, 60].find((size) => seconds >= size) ?? 1, power = 10 ** Math.floor(Math.log10(seconds / base));
  return Math.max([1, 2, 5, 10].map((times) => times * power * base).find((size) => size >= seconds), 0.001);
}

const redraw = () => document.querySelector("canvas")?.draw();
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
