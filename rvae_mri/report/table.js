// The cohort's table, sorted by the heading that was last clicked. Empty cells go last either way.
const STATES = ["failed", "flagged", "ok"];
const collator = new Intl.Collator(undefined, { numeric: true });
const DECIDED = { accept: "accepted", reject: "rejected" };

const byDoubt = (a, b) =>
  (b.numbers.doubt ?? -Infinity) - (a.numbers.doubt ?? -Infinity) ||
  STATES.indexOf(a.state) - STATES.indexOf(b.state) ||
  collator.compare(a.id, b.id);
const mostDoubtfulFirst = data.subjects.filter((subject) => subject.state !== "failed").sort(byDoubt);
const listed = [...data.subjects.filter((subject) => subject.state === "failed"), ...mostDoubtfulFirst];

const pill = (kind, text) => html("span", { class: `pill ${kind}` }, text);
const small = (text) => html("small", {}, text);

function reviewCell(subject) {
  const { decision, comment } = reviewOf(subject.id);
  const marks = [decision && pill(decision, DECIDED[decision]), subject.edited && pill("", "corrected")];
  return [...marks, comment && small(comment)].filter(Boolean);
}

const trainedCell = ({ trained }) => (trained === null ? undefined : trained ? "yes" : "no");

const COLUMNS = [
  { heading: "Subject", kind: "subject", value: (s) => s.id, cell: (s) => [html("a", { href: addressOf(s) }, s.id)] },
  { heading: "Review", kind: "review", value: (s) => reviewOf(s.id).decision || undefined, cell: reviewCell },
  {
    heading: "Status",
    kind: "status",
    value: (s) => STATES.indexOf(s.state),
    cell: (s) => [html("span", { class: s.state }, s.state), ...s.remarks.map(small)],
  },
  ...data.numbers.filter((number) => number.listed).map((number) => ({
    heading: number.heading,
    kind: "number",
    value: (s) => s.numbers[number.name],
    cell: (s) => [formatted(s, number)],
  })),
  { heading: "Trained on", kind: "number", value: trainedCell, cell: (s) => [trainedCell(s) ?? ""] },
];

const rowOf = new Map(data.subjects.map((subject) => [
  subject,
  html("tr", {}, ...COLUMNS.map((column) => html("td", { class: column.kind }, ...column.cell(subject)))),
]));

const showRows = () => $("#subjects tbody").replaceChildren(...listed.map((subject) => rowOf.get(subject)));
const showReviewCell = (subject) => rowOf.get(subject).querySelector(".review").replaceChildren(...reviewCell(subject));

function compare(a, b, direction) {
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
}

function headingOf(column) {
  const heading = html("th", { class: column.kind }, html("button", {}, column.heading));
  heading.onclick = () => {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const values = new Map(listed.map((subject) => [subject, column.value(subject)]));
    listed.sort((a, b) => compare(values.get(a), values.get(b), direction));
    showRows();
  };
  return heading;
}
