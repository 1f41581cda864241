// The channels before and after cleaning.

const DEFAULT_CHANNEL_COUNT = 6;
const formatList = (components) => components.join(", ");
let selectedWindowIndex = 0;

/** Return a window's cleaned channels, adjusted for changes to the initial selection. */
function computeCleanedChannels(previewWindow, { added, restored, isUnchanged }) {
  if (isUnchanged) return decodeRows(previewWindow.before);
  const after = decodeRows(previewWindow.after);
  for (const [components, sign] of [
    [added, -1],
    [restored, 1],
  ]) {
    for (const component of components) {
      const source = decodeRow(previewWindow.sources, component);
      const topography = decodeRow(previewWindow.mixing, component);
      after.forEach((values, channel) =>
        source.forEach(
          (value, index) => (values[index] += sign * topography[channel] * (value || 0)),
        ),
      );
    }
  }
  return after;
}

function describePreview({ added, restored, isUnchanged, repairsChanged }) {
  if (!DATA.excerpts.preview.isExact) {
    return (
      "An approximation: the recording was not at hand, so this shows the fitted band, with each ticked component " +
      "subtracted whole. Name the recording with streamica report --recording to see what clean writes."
    );
  }
  if (isUnchanged) return "Nothing is ticked, so clean writes the channels as they were recorded.";
  const changes = [
    added.length && `${formatList(added)} subtracted whole`,
    restored.length && `${formatList(restored)} added back whole`,
  ].filter(Boolean);
  if (!changes.length && !repairsChanged)
    return "Exactly what clean writes with these ticks, beside the channels as recorded.";
  return [
    "An approximation: what clean writes with the ticks that this report began with",
    changes.length ? `, and then, in the fitted band, ${changes.join(" and ")}.` : ".",
    repairsChanged ? " The change of repairs is not shown." : "",
    " Store the review and report again to see it exactly.",
  ].join("");
}

function drawPreview(change) {
  if (!DATA.excerpts) return;
  const { names, units, scales, windows: previewWindows } = DATA.excerpts.preview;
  const previewWindow = previewWindows[selectedWindowIndex];
  const before = decodeRows(previewWindow.before);
  const after = computeCleanedChannels(previewWindow, change);
  const channels = names.map((name, index) => ({
    name,
    before: before[index].map((value) => value * scales[index]),
    after: after[index].map((value) => value * scales[index]),
    unit: units[index],
    changed: before[index].reduce(
      (sum, value, point) => sum + ((value - after[index][point]) ** 2 || 0),
      0,
    ),
  }));
  channels[names.indexOf(previewWindow.channel)].changed = Infinity;
  const shownChannels = [...channels]
    .sort((a, b) => b.changed - a.changed)
    .slice(0, queryOne("#every-channel").checked ? Infinity : DEFAULT_CHANNEL_COUNT);
  const title = createElement(
    "span",
    {},
    `From ${previewWindow.position}`,
    shownChannels.length < names.length &&
      createElement("small", {}, "the channels that change most"),
  );
  queryOne("#scene").replaceChildren(
    createElement(
      "figcaption",
      {},
      title,
      createLegendKey("before", BEFORE_COLOR),
      createLegendKey("after", PRIMARY_COLOR),
    ),
    createChannelStack(channels.filter((channel) => shownChannels.includes(channel))),
  );
  queryOne("#every-channel").parentNode.hidden = names.length <= DEFAULT_CHANNEL_COUNT;
  queryOne("#exactness").textContent = describePreview(change);
}
