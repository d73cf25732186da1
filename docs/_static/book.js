// On disk a browser would show a notebook's JSON. So the notebook comes as a script that calls this.
function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href*='_sources/'][href$='.ipynb']");
  if (!link) return;
  event.preventDefault();
  document.head.append(Object.assign(document.createElement("script"), { src: `${link.href}.js` }));
});

// A link's target may be folded, and typesetting the formulas above it moves it.
addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  const target = document.querySelector(":target");
  target?.closest("details:not(:target)")?.setAttribute("open", "");
  target?.scrollIntoView({ behavior: "instant" });
});
