// A search hit for a whole page opens at the paragraph that has most of the words searched for.
addEventListener("load", () =>
  setTimeout(async () => {
    if (location.hash) return;
    await window.MathJax?.startup?.promise;
    const count = (block) =>
      new Set([...block.querySelectorAll(".highlighted")].map((x) => x.textContent.toLowerCase())).size;
    const blocks = [...document.querySelectorAll("article :is(p, td, h2, h3):has(.highlighted)")];
    blocks.sort((a, b) => count(b) - count(a))[0]?.scrollIntoView({ block: "center" });
  }, 50),
);
