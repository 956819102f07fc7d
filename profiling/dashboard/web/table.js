// A table whose rows and headers report clicks. A row reports the id that it was drawn with.
export default function ({ data, parentElement, setTriggerValue }) {
  const add = (parent, tag, properties = {}) =>
    parent.appendChild(Object.assign(document.createElement(tag), properties));
  const frame = parentElement.querySelector("section") ?? add(parentElement, "section");
  frame.replaceChildren();
  const table = add(frame, "table", { ariaLabel: data.name });

  const header = add(add(table, "thead"), "tr");
  for (const column of data.columns) {
    const cell = add(header, "th", { className: column.kind, title: column.help, scope: "col" });
    if (column.color) add(cell, "i", { style: `background: ${column.color}` });
    if (column.sorted) cell.ariaSort = column.sorted;
    add(cell, "button", { textContent: column.name }).onclick = () =>
      setTriggerValue("sort", column.name);
  }
  if (data.colors) add(header, "th", { className: "bar", ariaLabel: "The shares as a bar" });

  for (const { id, cells, bar, remark, marked } of data.rows) {
    const body = add(table, "tbody");
    if (marked) body.ariaCurrent = "true";
    const row = add(body, "tr");
    cells.forEach((text, index) => {
      const [first, ...others] = text.split("\n");
      const { kind } = data.columns[index];
      const cell = add(row, "td", { className: kind });
      const pieces = kind === "code" ? first.split(new RegExp(data.betweenNames)) : [first];
      for (const piece of pieces) {
        if (cell.firstChild) add(cell, "wbr");
        cell.append(piece);
      }
      for (const line of others) add(cell, "small", { textContent: line });
    });
    if (bar) {
      const stack = add(add(row, "td", { className: "bar" }), "div");
      bar.forEach((share, index) =>
        add(stack, "span", { style: `width: ${share}%; background: ${data.colors[index]}` }),
      );
    }
    if (remark.length) {
      const cell = add(add(body, "tr"), "td", { colSpan: cells.length, className: "remark" });
      remark.forEach((text, index) => add(cell, index % 2 ? "code" : "span", { textContent: text }));
    }
    if (id === null) continue;
    body.tabIndex = 0;
    body.onclick = () => setTriggerValue("click", id);
    body.onkeydown = (event) => event.key === "Enter" && body.click();
  }

  if (data.more) {
    add(frame, "button", { textContent: data.more, className: "more" }).onclick = () =>
      setTriggerValue("more", true);
  }
}
