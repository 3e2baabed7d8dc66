// The commands that open a subject in another viewer, for a POSIX shell or, on Windows, PowerShell.
const ON_WINDOWS = navigator.userAgent.includes("Windows");

function quoted(path) {
  const word = path.startsWith("-") ? `./${path}` : path;
  if (/^[\w./][\w./-]*$/.test(word)) return word;
  if (ON_WINDOWS) return `'${word.replace(/['\u2018-\u201b]/g, "$&$&")}'`;
  return `'${word.replaceAll("'", "'\\''")}'`;
}

// The page holds no absolute path, so the user names the study's folder, and the browser remembers it.
function scanWord(scan) {
  if (!scan) return "SCAN";
  const path = `${($("#study").value.trim() || "STUDY").replace(/[/\\]+$/, "")}/${scan}`;
  return path.startsWith("~/") && !ON_WINDOWS ? `~/${quoted(path.slice(2))}` : quoted(path);
}

function showCommands(subject) {
  const { scan, mask } = subject.files;
  $("#open").hidden = !mask;
  if (!mask) return;
  $("#study").parentNode.hidden = !scan;
  $("#itksnap").textContent = `itksnap -g ${scanWord(scan)} -s ${quoted(mask)}`;
  $("#fsleyes").textContent = `fsleyes ${scanWord(scan)} ${quoted(mask)} -cm red -a 50`;
  const shell = ON_WINDOWS ? "PowerShell" : "a shell";
  const blank = scan ? "" : `, with the subject's ${subject.reference.toUpperCase() || "scan"} for SCAN`;
  $("#hint").textContent = `Run in ${shell} in this report's folder${blank}:`;
}
