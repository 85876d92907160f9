// Everything from a run reaches the page as a text node, never as markup.
const byId = (id) => document.getElementById(id);
const { figures, episodes, texts } = JSON.parse(byId("data").textContent);
const PAGE = 50;
let shown = PAGE;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function plot(place, { data, layout }) {
  Plotly.newPlot(place, data, layout, { displayModeBar: false, responsive: true });
}

const number = (value) => (value === null ? "–" : value.toFixed(3));

function row(episode) {
  const link = element("button", episode.id);
  link.dataset.episode = episode.id;
  const scores = [episode.reward, episode.pre, episode.post, episode.gain].map(number);
  const cells = [link, episode.family, episode.status, ...scores, (episode.cause ?? episode.error ?? "").slice(0, 120)];
  return element("tr", ...cells.map((cell) => element("td", cell)));
}

function list() {
  const search = byId("search").value.toLowerCase();
  const order = byId("order").value;
  const found = episodes.filter(
    (each) =>
      ["family", "status"].every((key) => [each[key], ""].includes(byId(key).value)) &&
      [each.id, each.model, each.cause, each.error].join(" ").toLowerCase().includes(search),
  );
  if (order) found.sort((a, b) => (b[order] ?? -1e9) - (a[order] ?? -1e9));
  byId("episodes").replaceChildren(...found.slice(0, shown).map(row));
  byId("count").textContent = `${found.length} of ${episodes.length} episodes`;
  byId("more").hidden = found.length <= shown;
}

async function folded([title, index], open) {
  const bytes = Uint8Array.from(atob(texts[index]), (each) => each.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const text = await new Response(stream).text();
  return Object.assign(element("details", element("summary", title), element("pre", text)), { open });
}

function series({ series, submitted }) {
  const line = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  const rows = series.map((job, place) => {
    const name = `${place + 1}${place + 1 === submitted ? " (submitted)" : ""}`;
    const seconds = job.seconds?.toFixed(0) ?? "–";
    return line("td", [name, job.status, number(job.pre), number(job.post), seconds, job.error ?? ""]);
  });
  const head = line("th", ["experiment", "status", "development pre", "post", "seconds", "error"]);
  return Object.assign(element("table", head, ...rows), { id: "series" });
}

async function show(episode) {
  const facts = ["reward", "pre", "post", "gain", "overlap"].map((key) => `${key} ${number(episode[key])}`);
  const parts = Object.entries(episode.score_parts).map(([name, value]) => `${name} ${number(value)}`);
  const curves = Object.entries({ "mean reward": episode.curve, ...episode.curves }).filter(([, y]) => y.length);
  const curve = Object.assign(element("div"), { id: "curve", hidden: !curves.length });
  const files = episode.files.map((each) => folded(each, ["job.toml", "taskset.py"].includes(each[0])));
  const transcript = episode.transcript.map((each, place) => folded(each, place > 1));
  if (byId("curve")) Plotly.purge("curve");
  byId("details").replaceChildren(
    element("h3", `${episode.id} · ${episode.family} · ${episode.status}`),
    element("p", [...facts, ...parts, `submissions ${episode.submissions}`].join(" · ")),
    episode.error ? element("pre", episode.error) : "",
    episode.cause ? element("p", element("strong", `${episode.cause}: `), episode.diagnosis) : "",
    episode.series.length ? series(episode) : "",
    curve,
    ...(await Promise.all(episode.evidence.map((each) => folded(each, each[0] === "crash")))),
    element("h3", "Job"),
    ...(await Promise.all(files)),
    element("h3", "Transcript"),
    ...(await Promise.all(transcript)),
  );
  byId("episode").showModal();
  if (!curve.hidden) {
    const title = { text: "The job's training, step by step", font: { size: 14 } };
    const layout = { title, margin: { l: 45, r: 10, t: 35, b: 25 } };
    // Plotly reads some markup in a name, and a job names its own rewards.
    const data = curves.map(([name, y]) => ({ x0: 1, y, name: name.replaceAll("<", "&lt;") }));
    plot(curve, { data, layout: { ...layout, showlegend: true } });
  }
}

for (const key of ["family", "status"]) {
  byId(key).append(...[...new Set(episodes.map((each) => each[key]))].map((each) => new Option(each, each)));
}
byId("filters").addEventListener("input", () => {
  shown = PAGE;
  list();
});
byId("more").addEventListener("click", () => {
  shown += 4 * PAGE;
  list();
});
document.addEventListener("click", ({ target }) => {
  if (target.dataset.episode) show(episodes.find((each) => each.id === target.dataset.episode));
});
list();
for (const [section, each] of Object.entries(figures)) {
  const places = each.map(() => Object.assign(element("div"), { className: "plot" }));
  byId(section).append(...places);
  // One at a time, so that the page answers while it draws.
  each.forEach((figure, place) => setTimeout(plot, 0, places[place], figure));
}
