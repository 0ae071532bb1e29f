// Everything from the user or the server goes in as text, never as markup.
const form = document.querySelector("form");
const button = form.querySelector("button");
const show = (id, ...parts) => document.getElementById(id).replaceChildren(...parts);
const percent = (share) => `${Math.round(100 * share)}%`;

function element(tag, ...parts) {
  const made = document.createElement(tag);
  made.append(...parts);
  return made;
}

function showAnswer(row, found) {
  const details = [`Score ${percent(found.score)}`];
  if (typeof found.source === "string") details.push(`From ${found.source}`);
  if (found.cut) details.push("The model did not see the whole input");
  if (found.unreadable) details.push("The model cannot read this script");
  show("answer", found.answer ?? "No answer");
  show("details", details.join(". "));
  show("options", ...row.options.map((text, index) => {
    const line = `${text} (${percent(found.probabilities?.[index] ?? 0)})`;
    return element("li", index === found.choice ? element("mark", line) : line);
  }));
  if (found.start !== undefined && found.source === undefined) {
    // Offsets count characters, and a JavaScript string counts halves of an emoji.
    const characters = Array.from(row.context);
    const part = (start, end) => characters.slice(start, end).join("");
    show("passage", part(0, found.start), element("mark", part(found.start, found.end)), part(found.end));
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { question, options, context, token } = Object.fromEntries(new FormData(form));
  const row = { question, context, options: options.split(/\r?\n/).filter((line) => line.trim()) };
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  for (const id of ["error", "answer", "details", "options", "passage"]) show(id);
  button.disabled = true;
  try {
    const reply = await fetch("answer", { method: "POST", headers, body: JSON.stringify(row) });
    const found = await reply.json();
    if (reply.status === 401) document.getElementById("token").hidden = false;
    if (reply.ok) showAnswer(row, found);
    else show("error", reply.status === 401 ? "Enter the server's token." : found.detail);
  } catch (error) {
    show("error", `The server did not answer: ${error.message}`);
  }
  button.disabled = false;
  document.querySelector("section").scrollIntoView({ block: "nearest" });
});
