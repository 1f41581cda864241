// The selection (component indices and repair tokens), and the parts of the page that depend on it.

const INITIAL_SELECTION = [...DATA.review.drop, ...Object.keys(DATA.review.repairs)];
const STORAGE_KEY = `streamica ${DATA.fit}`;
// A selection in localStorage is discarded once a newer review has been stored.
const REVIEW_VERSION = JSON.stringify([INITIAL_SELECTION, DATA.review.marks]);
const detail = queryOne("#detail");
let selection = new Set(loadSelection());

function loadSelection() {
  try {
    const { version, ticks: selection } = JSON.parse(localStorage.getItem(STORAGE_KEY));
    return version === REVIEW_VERSION ? selection : INITIAL_SELECTION;
  } catch {
    return INITIAL_SELECTION;
  }
}

/** Return whether localStorage is writable. */
function saveSelection() {
  try {
    localStorage.setItem(
      STORAGE_KEY,
      JSON.stringify({ version: REVIEW_VERSION, ticks: [...selection] }),
    );
    return true;
  } catch {
    return false;
  }
}

const getDroppedComponents = () =>
  [...DATA.labels.keys()].filter((component) => selection.has(component));
const getSelectedRepairs = () =>
  Object.keys(DATA.review.repairs).filter((token) => selection.has(token));

function compareWithInitial() {
  return {
    added: getDroppedComponents().filter((component) => !INITIAL_SELECTION.includes(component)),
    restored: DATA.review.drop.filter((component) => !selection.has(component)),
    repairsChanged: getSelectedRepairs().length < Object.keys(DATA.review.repairs).length,
    isUnchanged: !selection.size,
  };
}

function createCommands() {
  const { python, mark, clean } = DATA.commands;
  const drop = getDroppedComponents();
  // Leaving an artifact unticked is a decision too.
  const keep = [...DATA.labels.keys()].filter(
    (component) =>
      !selection.has(component) &&
      (DATA.review.artifacts.includes(component) ||
        (!DATA.review.marks.stale && DATA.review.marks.keep.includes(component))),
  );
  const formatOption = (name, tokens) =>
    !tokens.length ? "" : python ? `, ${name}=${JSON.stringify(tokens)}` : ` --${name} ${tokens}`;
  const end = python ? ")" : "";
  const marking = mark + formatOption("drop", drop) + formatOption("keep", keep) + end;
  // A repair's token is also a label, which excludes only the components that are marked to keep.
  const first = keep.some((component) => selection.has(DATA.labels[component]))
    ? marking + (python ? "; " : " && ")
    : "";
  return {
    mark: marking,
    clean: first + clean + formatOption("drop", [...drop, ...getSelectedRepairs()]) + end,
  };
}

/** The end of the methods paragraph. */
function describeRemoval(fraction) {
  const labels = getDroppedComponents().map((component) => DATA.labels[component]);
  const distinctLabels = [...new Set(labels)];
  const counts = distinctLabels.map(
    (distinctLabel) =>
      `${STYLE.labels[distinctLabel]?.[0] ?? "unlabelled"}: ${labels.filter((label) => label === distinctLabel).length}`,
  );
  const removed = labels.length
    ? `Of the ${COMPONENT_COUNT} components, ${labels.length} ${labels.length > 1 ? "were" : "was"} removed (${counts.join("; ")}), with ${formatPercent(fraction)} of the variance in the fitted band.`
    : "No component was removed.";
  const methods = [
    ...distinctLabels.map((distinctLabel) => DATA.removals[distinctLabel]),
    ...getSelectedRepairs().map((token) => DATA.repairs[token]),
  ];
  return [removed, ...new Set(methods)].filter(Boolean).join(" ");
}

function updatePage(saved = true) {
  for (const box of queryAll(".drop input")) box.checked = selection.has(getComponentIndex(box));
  for (const box of queryAll(".repairs input")) box.checked = selection.has(box.value);
  for (const [name, text] of Object.entries(createCommands()))
    queryOne(`#${name}`).textContent = text;
  const drop = getDroppedComponents();
  const fraction = drop.reduce((sum, component) => sum + DATA.varianceFractions[component], 0);
  const difference = compareWithInitial();
  const changed = difference.added.length + difference.restored.length > 0;
  const { marks } = DATA.review;
  const isStored = marks.reviewed && String(marks.drop) === String(drop);
  const state = isStored ? "as stored" : saved ? "not stored yet" : "lost on reload";
  queryOne("#tally").replaceChildren(
    createElement("b", {}, `${drop.length} to drop`),
    ` · ${formatPercent(fraction)} of the variance · ${state}`,
  );
  queryOne("#reset").hidden = !changed && !difference.repairsChanged;
  queryOne("#removed").textContent = describeRemoval(fraction);
  drawPreview(difference);
}

function toggleSelection(token) {
  if (!selection.delete(token)) selection.add(token);
  updatePage(saveSelection());
}

function openDetail(component) {
  drawDetail((component + COMPONENT_COUNT) % COMPONENT_COUNT);
  queryOne(".drop input", detail).checked = selection.has(
    (component + COMPONENT_COUNT) % COMPONENT_COUNT,
  );
  if (!detail.open) detail.showModal();
}

const moveDetail = (offset) => openDetail(getComponentIndex(queryOne("article", detail)) + offset);

async function copyToClipboard(button) {
  const source = queryOne(`#${button.dataset.copy}`);
  const label = (button.dataset.label ??= button.textContent);
  getSelection().selectAllChildren(source);
  try {
    await navigator.clipboard.writeText(source.innerText);
    button.textContent = "Copied";
  } catch {
    source.scrollIntoView({ block: "center" });
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = label), 1500);
}

addEventListener("click", (event) => {
  const { target } = event;
  // A double click is one decision.
  if (target.closest(".drop") && event.detail > 1) event.preventDefault();
  else if (target.closest(".open, .charts")) openDetail(getComponentIndex(target));
  else if (target.dataset.copy) copyToClipboard(target);
  else if (target === detail) detail.close();
});
addEventListener("change", ({ target }) => {
  if (target.closest(".drop")) toggleSelection(getComponentIndex(target));
  else if (target.closest(".repairs")) toggleSelection(target.value);
  else if (target.id === "every-channel") drawPreview(compareWithInitial());
  // Cards stay while they are unticked, so that no other slides under the pointer.
  else if (target.id === "only-ticked")
    for (const card of queryAll(".component"))
      card.hidden = target.checked && !selection.has(getComponentIndex(card));
});
addEventListener("keydown", (event) => {
  if (!detail.open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "ArrowLeft" || event.key === "ArrowRight")
    moveDetail(event.key === "ArrowLeft" ? -1 : 1);
  if (event.key.toLowerCase() === "d")
    toggleSelection(getComponentIndex(queryOne("article", detail)));
});
// Another tab has the same report, or the browser has restored stale checkbox states.
for (const name of ["storage", "pageshow"]) {
  addEventListener(name, () => {
    selection = new Set(loadSelection());
    updatePage();
  });
}
queryOne("#previous").onclick = () => moveDetail(-1);
queryOne("#next").onclick = () => moveDetail(1);
queryOne("#close").onclick = () => detail.close();
queryOne("#reset").onclick = () => {
  selection = new Set(INITIAL_SELECTION);
  updatePage(saveSelection());
};
if (DATA.excerpts) {
  queryOne("#scenes").append(
    ...createTabs(
      DATA.excerpts.preview.windows.map((previewWindow) => previewWindow.title),
      (selected) => {
        selectedWindowIndex = selected;
        drawPreview(compareWithInitial());
      },
    ),
  );
}
