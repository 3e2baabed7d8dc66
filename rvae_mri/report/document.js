// Going from subject to subject, and the keys. The address names the open subject, so a reload returns to it.
const seen = new Set();

function follow() {
  const subject = data.subjects.find((subject) => addressOf(subject) === location.hash.replaceAll("%27", "'"));
  if ((subject ?? null) === current) return;
  if (!subject) showReviews(); // no sooner, since laying out a long table would slow every key
  if (subject) {
    seen.add(subject);
    $("#place").textContent = `${listed.indexOf(subject) + 1} of ${listed.length}`;
  }
  openSubject(subject);
}

function goTo(subject) {
  location.hash = subject ? addressOf(subject) : "subject="; // an empty address would scroll to the top
  follow();
}

// Those that were passed over come round again once the rest have been seen.
function goToMostDoubtful() {
  const undecided = mostDoubtfulFirst.filter((subject) => !reviewOf(subject.id).decision);
  if (undecided.every((subject) => seen.has(subject))) seen.clear();
  goTo(undecided.find((subject) => !seen.has(subject) && subject !== current) ?? undecided[0]);
}

const goAlong = (step) => goTo(listed[listed.indexOf(current) + step] ?? current);

function showProgress() {
  const decisions = mostDoubtfulFirst.map((subject) => reviewOf(subject.id).decision);
  const [accepted, rejected, left] = ["accept", "reject", ""].map((kind) => decisions.filter((d) => d === kind).length);
  const status = keepingStatus();
  for (const tally of $$(".tally")) tally.textContent = `${accepted} accepted, ${rejected} rejected, ${left} to review`;
  for (const part of $$(".bar .accept")) part.style.width = `${(100 * accepted) / decisions.length}%`;
  for (const part of $$(".bar .reject")) part.style.width = `${(100 * rejected) / decisions.length}%`;
  for (const line of $$(".kept")) line.textContent = status;
  $("main .next").disabled = !left;
  showDecision();
}

function decide(change) {
  amend(current.id, change);
  showProgress();
}

function save() {
  saveReviews();
  showProgress();
}

function showReviews() {
  data.subjects.forEach(showReviewCell);
  showProgress();
}

const COHORT_KEYS = { n: goToMostDoubtful, s: save };
const VIEWER_KEYS = {
  ...COHORT_KEYS,
  a: () => decide({ decision: "accept" }),
  r: () => decide({ decision: "reject" }),
  u: () => decide({ decision: "" }),
  c: () => $("#comment").focus(),
  o: toggleOverlay,
  z: toggleZoom,
  l: () => changeStack(nextLesionSlice),
  arrowup: () => scrollSlices(1),
  arrowdown: () => scrollSlices(-1),
  pageup: () => scrollSlices(10),
  pagedown: () => scrollSlices(-10),
  arrowleft: () => goAlong(-1),
  arrowright: () => goAlong(1),
  escape: () => goTo(null),
  ...Object.fromEntries(BACKGROUNDS.map((background, index) => [index + 1, () => changeLook({ background })])),
};

function actionFor(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return undefined;
  if (!event.target.matches("#comment, #study")) return (current ? VIEWER_KEYS : COHORT_KEYS)[event.key.toLowerCase()];
  const finished = event.key === "Escape" || (event.key === "Enter" && !event.shiftKey);
  return finished ? () => $("#screen").focus() : undefined;
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.length > 1) action();
});
addEventListener("hashchange", follow);
addEventListener("storage", showReviews);
addEventListener("beforeunload", (event) => {
  if (atRisk()) event.preventDefault();
});

for (const button of $$(".next")) button.onclick = goToMostDoubtful;
for (const button of $$(".save")) button.onclick = save;
for (const button of $$("#decide button")) {
  button.onclick = () => decide({ decision: button.ariaPressed === "true" ? "" : button.className });
}
$("#comment").oninput = (event) => decide({ comment: event.target.value });
$("#previous").onclick = () => goAlong(-1);
$("#following").onclick = () => goAlong(1);
$("#close").onclick = $("#viewer").oncancel = () => goTo(null);
$("#study").value = recall("folder") ?? "";
$("#study").oninput = (event) => {
  remember("folder", event.target.value);
  showCommands(current);
};

dropSpentDrafts();
$("#subjects thead tr").append(...COLUMNS.map(headingOf));
showReviews();
showRows();
follow();
