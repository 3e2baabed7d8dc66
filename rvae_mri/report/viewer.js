// The view of one subject: its pictures, what is known of it, and the decision on it.
let current = null;

function showAbsence(text) {
  $("#absent").hidden = !text;
  $("#absent").textContent = text;
}

const notFound = (path) =>
  `The pictures are in ${path}, which is missing or damaged. Keep the subjects folder beside this report to see them.`;

async function showPictures(subject) {
  const { scan_layers, preview } = subject.files;
  showStack(null);
  showAbsence("");
  $("#still").hidden = true;
  const loaded = scan_layers ? await loadStack(subject.files) : null;
  if (subject !== current) return;
  if (loaded) {
    showStack(loaded, subject.sided);
    if (!subject.files.lesion_layers) showAbsence("The lesions have not been drawn. Run rvae-mri detect again.");
    if (loaded.unread.length) showAbsence(`Outlines are left out: ${loaded.unread.join(", ")} cannot be read.`);
  } else if (preview) {
    showStill(subject);
  } else {
    showAbsence(scan_layers ? notFound(scan_layers) : "This subject has no pictures.");
  }
}

function showStill(subject) {
  const [still, path] = [$("#still"), subject.files.preview];
  still.onload = still.onerror = ({ type }) => {
    if (subject !== current) return;
    still.hidden = type === "error";
    const remark = "Red is the automatic mask, and cyan any true one. Run rvae-mri detect again to scroll through all slices.";
    showAbsence(still.hidden ? notFound(path) : remark);
  };
  still.src = urlOf(path);
}

function showFacts(subject) {
  const repeated = (number) => number.name === "automatic_volume_ml" && !subject.edited;
  const numbers = data.numbers.filter((number) => number.name in subject.numbers && !repeated(number));
  const fact = (number) => html("div", {}, html("dt", {}, number.heading), html("dd", {}, formatted(subject, number)));
  $("#name").replaceChildren(subject.id, ...(subject.edited ? [" ", html("span", { class: "pill" }, "corrected")] : []));
  $("#facts").replaceChildren(...numbers.map(fact));
  $("#remarks").replaceChildren(
    ...subject.remarks.map((text) => html("p", { class: subject.state }, text)),
    ...subject.notes.map((text) => html("p", { class: "aside" }, text)),
  );
  $("#reference").textContent = subject.reference.toUpperCase() || "Scan";
}

function showDecision() {
  if (!current) return;
  const { decision, comment } = reviewOf(current.id);
  for (const button of $$("#decide button")) button.ariaPressed = button.className === decision;
  if ($("#comment").value !== comment) $("#comment").value = comment;
}

// Shows the subject, or the cohort for none.
function openSubject(subject) {
  current = subject ?? null;
  if (!current) return $("#viewer").close();
  showFacts(subject);
  showDecision();
  showCommands(subject);
  showPictures(subject);
  if (!$("#viewer").open) $("#viewer").showModal();
  $("#screen").focus();
}
