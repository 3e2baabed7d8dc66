// Sorts the cohort table by the heading that was clicked. Empty cells go last either way.
const table = document.getElementById("subjects");
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(a, b, direction) {
  if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
  if ("value" in a.dataset) return direction * (a.dataset.value - b.dataset.value);
  return direction * collator.compare(a.textContent, b.textContent);
}

table.tHead.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const column = heading.cellIndex;
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], direction)));
});
