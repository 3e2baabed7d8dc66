// Decisions: those of review.csv when the report was made, and over them those kept in this browser.

// All pages on file:// may share one storage, so keys name the study and the report's place.
const PREFIX = `rvae-mri ${JSON.stringify([data.study, location.pathname])} `;
const unstored = new Map(); // what the browser refused to keep

function recall(key) {
  if (unstored.has(key)) return unstored.get(key);
  try {
    return JSON.parse(localStorage.getItem(PREFIX + key));
  } catch {
    return null;
  }
}

function remember(key, value) {
  try {
    if (value === null) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, JSON.stringify(value));
    unstored.delete(key);
  } catch {
    unstored.set(key, value);
  }
}

const filed = new Map(data.reviews.map(([id, decision, comment, own]) => [id, { decision, comment, own: new Map(own) }]));
const everyId = [...new Set([...data.subjects.map((subject) => subject.id), ...filed.keys()])];
const inFile = (id) => filed.get(id) ?? { decision: "", comment: "" };
const signature = (review) => JSON.stringify([review.decision, review.comment.trim()]);

// A draft is a review with `saved`, and with `known`: the signatures that the file has had from this page.
// Each has a key of its own, so that two tabs do not undo each other's work.
const draftOf = (id) => recall(`subject ${id}`);
const keepDraft = (id, draft) => remember(`subject ${id}`, draft);
const reviewOf = (id) => draftOf(id) ?? inFile(id);

function amend(id, change) {
  const { decision, comment, known = [signature(inFile(id))] } = reviewOf(id);
  keepDraft(id, { decision, comment, known, saved: false, ...change });
}

// A draft has done its job once the file has it, or has had it and was then edited elsewhere.
function dropSpentDrafts() {
  for (const id of everyId) {
    const [draft, now] = [draftOf(id), signature(inFile(id))];
    if (draft && (signature(draft) === now || (draft.saved && !draft.known.includes(now)))) keepDraft(id, null);
  }
}

// As `safe_cell` in study/cells.py, then quoted.
function csvCell(text) {
  const formula = /^'*(\s*[=+\-@]|[\t\r])/.test(text) && !/^-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$/.test(text);
  const safe = formula ? `'${text}` : text;
  return /[",;|\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function reviewCsv() {
  const own = [...new Set([...filed.values()].flatMap((review) => [...review.own.keys()]))];
  const rows = everyId.map((id) => {
    const { decision, comment } = reviewOf(id);
    return [id, decision, comment.trim(), ...own.map((name) => filed.get(id)?.own.get(name) ?? "")];
  });
  const table = [["subject", "decision", "comment", ...own], ...rows.filter((row) => row.slice(1).some(Boolean))];
  // Excel needs the byte-order mark to read accents.
  return `\ufeff${table.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("")}`;
}

function saveReviews() {
  const href = URL.createObjectURL(new Blob([reviewCsv()], { type: "text/csv" }));
  html("a", { href, download: "review.csv" }).click();
  for (const id of everyId) {
    const draft = draftOf(id);
    if (draft && !draft.saved) keepDraft(id, { ...draft, saved: true, known: [...draft.known, signature(draft)] });
  }
}

const atRisk = () => [...unstored.values()].some((draft) => draft?.saved === false);

function keepingStatus() {
  const drafts = everyId.map(draftOf).filter(Boolean);
  const unsaved = drafts.filter((draft) => !draft.saved).length;
  if (atRisk()) return "This browser keeps nothing between visits. Save before you reload or leave.";
  if (unsaved) return `Not saved yet: ${unsaved} subject${unsaved > 1 ? "s" : ""}, kept in this browser.`;
  return drafts.length ? "Downloaded. Put it beside this report as review.csv, and run rvae-mri report." : "";
}
