// The graph, in layers. An edge that skips layers gets a waypoint in each, so it crosses no node.

const BOX = { width: 188, height: 74 }, WAYPOINT = 10, MAX_WAYPOINTS = 30;

function layers(nodes, edges) {
  const places = new Map(nodes.map((node) => [node.name, { node, rank: 0, before: [], after: [] }]));
  for (const [from, to] of edges) places.get(from).after.push(places.get(to));
  // Consumers can form a loop. An edge that runs against a depth-first order closes one.
  const entered = new Set(edges.map(([, to]) => to)), order = [], seen = new Set();
  for (const root of [...places.values()].sort((a, b) => entered.has(a.node.name) - entered.has(b.node.name))) {
    const path = seen.has(root) ? [] : [[root, 0]];
    seen.add(root);
    while (path.length) {
      const top = path.at(-1), next = top[0].after[top[1]++];
      if (!next) order.push(path.pop()[0]);
      else if (!seen.has(next)) seen.add(next), path.push([next, 0]);
    }
  }
  order.reverse().forEach((place, index) => (place.index = index));
  for (const place of order) for (const next of place.after) if (next.index > place.index) next.rank = Math.max(next.rank, place.rank + 1);
  const ranks = [];
  for (const place of places.values()) (ranks[place.rank] ??= []).push(place);
  const routes = edges.map(([from, to]) => {
    const ends = [places.get(from), places.get(to)], isBack = ends[0].index >= ends[1].index;
    const [start, end] = isBack ? ends.reverse() : ends, points = [start];
    for (let rank = start.rank + 1; rank < end.rank && end.rank - start.rank <= MAX_WAYPOINTS; rank++) {
      points.push({ rank, before: [points.at(-1)] });
      ranks[rank].push(points.at(-1));
    }
    if (start !== end) end.before.push(points.at(-1));
    return { points: [...points, end], isBack };
  });
  return { ranks, routes };
}

function graph(view, unit, filter, isUpright) {
  const { ranks, routes } = layers(view.nodes, view.edges);
  const [length, breadth, gap] = isUpright ? [BOX.height, BOX.width - 24, 34] : [BOX.width, BOX.height, 44];
  const size = (place) => (place.node ? breadth : WAYPOINT) + 14, extent = (rank) => rank.reduce((sum, place) => sum + size(place), 0);
  const across = largest(ranks, extent) + 16, along = ranks.length * (length + gap) - gap;
  for (const rank of ranks) {
    for (const place of rank) place.pull = place.before.reduce((sum, other) => sum + other.middle, 0) / (place.before.length || 1);
    let at = (across - extent(rank)) / 2;
    for (const place of rank.sort((a, b) => a.pull - b.pull)) {
      place.front = place.rank * (length + gap);
      place.middle = at + size(place) / 2;
      at += size(place);
    }
  }
  const xy = (a, b) => (isUpright ? [b, a] : [a, b]), [width, height] = xy(along, across);

  function arrow({ points, isBack }) {
    const shift = isBack ? 16 : 0, [start] = points, end = points.at(-1);
    if (start === end) { // a consumer that answers itself
      const [a, b] = [start.front + length / 2, start.middle - breadth / 2];
      return svg("path.back", { d: `M${xy(a + 14, b)} C${xy(a + 14, b - 18)} ${xy(a - 14, b - 18)} ${xy(a - 14, b)}`, "marker-end": "url(#head)" });
    }
    const level = (place) => place.middle + (place.node ? shift : 0);
    const curves = points.slice(1).map((to, index) => {
      const from = points[index], bend = (from.front + length + to.front) / 2;
      return `C${xy(bend, level(from))} ${xy(bend, level(to))} ${xy(to.front, level(to))}${to === end ? "" : ` L${xy(to.front + length, level(to))}`}`;
    });
    return svg(isBack ? "path.back" : "path", { d: `M${xy(start.front + length, level(start))} ${curves.join(" ")}`, [isBack ? "marker-start" : "marker-end"]: "url(#head)" });
  }

  function box({ node, front, middle }) {
    const [left, top] = xy(front, middle - breadth / 2), [width, height] = xy(length, breadth);
    const style = { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` };
    const spend = node.spent[REQUESTS] ? unit.show(node.spent) : node.hits ? "replayed" : "";
    return h(`button.box.${statusTone(node.status)}`, { style, title: node.name, disabled: !node.calls && "", onclick: () => filter({ node: node.name }) },
      h("span.row", h("strong", node.name), h("span.soft", node.kind !== "node" && node.kind)),
      h("span.toned", node.standing),
      node.calls > 0 && h("span.row", h("span.soft", counted(node.calls, "call")), h("span", spend)));
  }

  const head = svg("marker", { id: "head", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto-start-reverse" }, svg("polygon", { points: "0,0 8,4 0,8" }));
  const drawing = h("div.graph", { style: { width: `${width}px`, height: `${height}px` } },
    svg("svg", { width, height, "aria-hidden": true }, head, routes.map(arrow)),
    ranks.flat().filter((place) => place.node).map(box));
  const frame = h("div.scroll", drawing);
  // It shrinks to fit while its text can still be read, and then scrolls.
  new ResizeObserver(() => (drawing.style.zoom = Math.min(Math.max(frame.clientWidth / width, 0.7), 1))).observe(frame);
  return section("Graph", frame);
}
