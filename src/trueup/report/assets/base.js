"use strict";
// What every page uses. Children given to h and svg as strings become text, never markup.

const DATA = JSON.parse(document.getElementById("data").textContent);
const PAGE_SIZE = 50;

// h("td.num", {title: "…", onclick: f, style: {width: "5%"}}, "text", [more]). The options are optional.
const h = (tag, ...rest) => build("http://www.w3.org/1999/xhtml", tag, rest);
const svg = (tag, ...rest) => build("http://www.w3.org/2000/svg", tag, rest);

function build(namespace, tag, rest) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElementNS(namespace, name);
  const options = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(options)) {
    if (key === "style") Object.assign(element.style, value); // the policy refuses the attribute
    else if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

// Replaces the children. null, undefined and false are left out.
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const CENTS = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const whole = (number) => WHOLE.format(number);
const counted = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;
const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : share < 1 && share >= 0.995 ? ">99%" : `${Math.round(share * 100)}%`);

function dollars(usd) {
  if (usd == null) return "unknown";
  if (usd === 0) return "$0";
  if (usd < 0.00005) return "<$0.0001";
  return `$${usd >= 0.1 ? CENTS.format(usd) : usd.toFixed(4)}`;
}

function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${(seconds / 60).toFixed(1)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

// A tone is good, bad, warn, info, accent or plain.
const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
const section = (title, ...children) => h("section.card", h("h2", title), children);
const stat = (label, value, note) => h("div.stat", h("div.label", label), h("div.value", value), h("div.note", note));

// A bar of parts: [{share, tone, title}], whose shares add up to at most 1.
const bar = (parts) =>
  h("div.bar", parts.filter((part) => part.share > 0).map((part) =>
    h(`i.${part.tone}`, { title: part.title, style: { width: `${part.share * 100}%` } })));

function header(title, ...facts) {
  const root = document.documentElement;
  const turn = () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
    dispatchEvent(new Event("resize")); // a canvas draws itself again
  };
  return h("header", h("div", h("h1", title), h("div.facts", facts)),
    h("button.theme", { onclick: turn, "aria-label": "Switch between light and dark" }, "◐"));
}

// A sortable table that builds one page of rows at a time. `element.show(rows)` gives it others.
// A column is {title, cell(row), value(row) to sort by, kind}, where kind is its class: "num",
// "grow" to take the spare width, or "wide" to be left out of a narrow window.
// `open(row)` makes what a click unfolds under the row, and `pick(row)` is a click's other meaning.
function table(columns, rows, { sort = null, open, pick, size = PAGE_SIZE, empty = "Nothing to show." } = {}) {
  const head = h("tr"), body = h("tbody"), foot = h("div.more");
  const element = h("div.table", h("div.scroll", h("table", h("thead", head), body)), foot);
  let falling = true, sorted = [], shown = 0;

  function line(row) {
    const tr = h("tr", columns.map((column) => h("td", { class: column.kind }, column.cell(row))));
    if (!open && !pick) return tr;
    let detail = null;
    const act = () => {
      if (pick) return pick(row);
      if (detail) detail = void detail.remove();
      else tr.after((detail = h("tr.detail", h("td", { colspan: columns.length }, open(row)))));
      tr.setAttribute("aria-expanded", Boolean(detail));
    };
    tr.tabIndex = 0;
    tr.addEventListener("click", act);
    tr.addEventListener("keydown", (event) => event.key === "Enter" && act());
    return tr;
  }

  function more(number) {
    body.append(...sorted.slice(shown, shown + number).map(line));
    shown = Math.min(shown + number, sorted.length);
    const left = sorted.length - shown;
    fill(foot, !sorted.length && empty,
      left > 0 && h("button", { onclick: () => more(4 * PAGE_SIZE) }, left > 4 * PAGE_SIZE ? `Show ${4 * PAGE_SIZE} more of ${whole(left)}` : `Show ${left} more`));
  }

  element.show = (given) => {
    sorted = rows = given;
    if (sort != null) {
      const keyed = rows.map((row) => [columns[sort].value(row) ?? -Infinity, row]), sign = falling ? -1 : 1;
      sorted = keyed.sort(([a], [b]) => (a < b ? -sign : a > b ? sign : 0)).map(([, row]) => row);
    }
    fill(head, columns.map((column, index) => {
      const onclick = () => {
        falling = index === sort ? !falling : /num/.test(column.kind);
        sort = index;
        element.show(rows);
        head.children[index].firstChild.focus();
      };
      const order = index === sort && (falling ? "descending" : "ascending");
      return h("th", { class: column.kind, "aria-sort": order }, column.value ? h("button", { onclick }, column.title) : column.title);
    }));
    fill(body);
    shown = 0;
    more(size);
  };
  element.show(rows);
  return element;
}

const show = (...children) => fill(document.getElementById("page"), children);
