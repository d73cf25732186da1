// Sphinx's own weights, but a hit that names a place in a page comes before any whole page.
var Scorer = {
  score: ([docname, title, anchor, description, score]) =>
    score + (anchor ? 50 : 0) + (docname.startsWith("notebooks/") ? 5 : 0),
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
};
