// A hit is a passage in which each word of the query starts a word. Definitions and headings lead.
(() => {
  const query = new URLSearchParams(location.search).get("q") ?? "";
  const stems = (query.match(/[\p{L}\p{N}_]+/gu) ?? []).map((x) => x.replace(/(?<=.{4})s$/, ""));
  if (!stems.length) return;
  const pattern = (source) => new RegExp(`(?<![\\p{L}\\p{N}])(${source})`, "iu");
  const each = stems.map(pattern);
  const any = pattern(stems.join("|"));
  const phrase = pattern(stems.join("\\w*\\W+"));
  const score = (x) => 4 * phrase.test(x.names) + 2 * phrase.test(x.text) + x.link.startsWith("notebooks/");
  const hits = passages.filter((x) => each.every((word) => word.test(x.text)));
  hits.sort((a, b) => score(b) - score(a));
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  for (const { link, place, text } of hits.slice(0, 100)) {
    const start = text.lastIndexOf(" ", text.search(phrase.test(text) ? phrase : any) - 90) + 1;
    const excerpt = (start ? "… " : "") + text.slice(start, start + 260) + (text.length > start + 260 ? " …" : "");
    const item = element("li");
    item.append(element("a", { href: link, textContent: place }), element("p", { className: "context" }));
    item.lastChild.append(...excerpt.split(any).map((x, i) => (i % 2 ? element("mark", { textContent: x }) : x)));
    document.getElementById("hits").append(item);
  }
  document.getElementById("search-count").textContent =
    `Passages that hold “${query}”: ${hits.length}${hits.length > 100 ? ", of which these are the first 100" : ""}.`;
  document.querySelector(".bd-search-container input").value = query;
})();
