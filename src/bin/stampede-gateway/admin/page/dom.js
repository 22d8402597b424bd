// Writes to the page. Text from the server or the user reaches it only as textContent.

/** @import { Cell } from "./types.js" */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function element(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${kind.name} #${id}`);
}

/** A rewrite would end a selection, and make a screen reader repeat it. @type {(node: Node, text: string) => void} */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @type {(id: string, text: string, className?: string) => void} */
export function write(id, text, className) {
  const target = element(id, HTMLElement);
  setText(target, text);
  if (className !== undefined) target.className = className;
}

/** @type {(id: string, visible: boolean) => void} */
export function show(id, visible) {
  element(id, HTMLElement).hidden = !visible;
}

/** @type {(id: string, action: () => void) => void} */
export function onSubmit(id, action) {
  element(id, HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

/** @type {(parent: Element, index: number, tag: string) => Element} */
function child(parent, index, tag) {
  return parent.children[index] ?? parent.appendChild(document.createElement(tag));
}

/** @type {(parent: Element, count: number) => void} */
function keepChildren(parent, count) {
  while (parent.children.length > count) parent.lastElementChild?.remove();
}

/** @type {(target: Element, cell: Cell) => void} */
function fillCell(target, cell) {
  const { text, tone = "", note = "" } = typeof cell === "string" ? { text: cell } : cell;
  target.className = tone;
  setText(child(target, 0, "span"), text);
  setText(child(target, 1, "small"), note);
}

/** @type {(id: string, items: Cell[]) => void} */
export function fillList(id, items) {
  const list = element(id, HTMLUListElement);
  keepChildren(list, items.length);
  for (const [index, item] of items.entries()) fillCell(child(list, index, "li"), item);
}

/** Each cell gets its column's heading, which a phone shows above it. @type {(id: string, rows: Cell[][]) => void} */
export function fillTable(id, rows) {
  const body = element(id, HTMLTableSectionElement);
  const headings = body.closest("table")?.tHead?.rows[0]?.cells;
  keepChildren(body, rows.length);
  for (const [index, cells] of rows.entries()) {
    for (const [column, cell] of cells.entries()) {
      const target = child(child(body, index, "tr"), column, "td");
      target.setAttribute("data-label", headings?.[column]?.textContent ?? "");
      fillCell(target, cell);
    }
  }
}
