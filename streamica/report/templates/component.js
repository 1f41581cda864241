// A component as a tile, as a card, and in detail.

const getComponentIndex = (node) => +node.closest("[data-component]").dataset.component;

/** Draw a topography. If `named`, label the sensors that fit, largest amplitude first. */
function createTopography(head, component, width, { dotted = false, named = false } = {}) {
  const canvas = createElement("canvas", {
    role: "img",
    ariaLabel: `Map of component ${component}`,
  });
  const field = decodeFractions(head.fields[component]);
  const context = drawHead(canvas, field, width);
  context.fillStyle = "#1b253399";
  for (const [x, y] of dotted ? head.sensors : [])
    context.fillRect(x - 1.9 / width, -y - 1.9 / width, 3.8 / width, 3.8 / width);
  return createElement(
    "div",
    { className: "scalp" },
    canvas,
    named ? createSensorLabels(head, field) : [],
  );
}

function createSensorLabels(head, field) {
  const grid = Math.sqrt(field.length);
  const toGridIndex = (value) => Math.min(Math.floor(((value + 1) / 2) * grid), grid - 1);
  const sensors = head.sensors.map(([x, y], index) => {
    const name = DATA.channels[head.rows[index]]
      .replace(/\.+$/, "")
      .replace(/^(EEG|MEG) ?(?=\w)/, "")
      .slice(0, 12);
    return { x, y, name, size: Math.abs(field[toGridIndex(-y) * grid + toGridIndex(x)] - 0.5) };
  });
  const accepted = [];
  const overlaps = (a, b) =>
    Math.abs(a.y - b.y) < 0.09 && Math.abs(a.x - b.x) < 0.024 * (a.name.length + b.name.length);
  for (const sensor of sensors.sort((a, b) => b.size - a.size)) {
    if (accepted.length < 70 && !accepted.some((other) => overlaps(sensor, other)))
      accepted.push(sensor);
  }
  return accepted.map(({ x, y, name, size }) =>
    createElement(
      "span",
      {
        className: size > 0.36 ? "light" : "",
        style: `left:${50 + x / 0.023}%;top:${50 - y / 0.023}%`,
      },
      name,
    ),
  );
}

function createColorbar(peak, unit) {
  const { length } = STYLE.colormap;
  const stops = STYLE.colormap.map(
    (rgb, index) => `rgb(${rgb}) 0 ${(100 * (index + 1)) / length}%`,
  );
  return createElement(
    "div",
    { className: "scale" },
    createElement("span", {}, formatRounded(-peak)),
    createElement("i", { style: `background:linear-gradient(90deg,${stops})` }),
    createElement("span", {}, `${formatRounded(peak)} ${unit}`),
  );
}

/** Draw the mixing weights of a component whose channels have no positions. */
function createWeightBars(component) {
  const lines = DATA.weights.rows[component].flatMap((channel, index) => {
    const value = DATA.weights.values[component][index];
    const name = DATA.channels[channel];
    const bar = createElement("i", {
      style: `margin-left:${50 + 50 * Math.min(value, 0)}%;width:${50 * Math.abs(value)}%`,
    });
    return [createElement("span", { title: name }, name), createElement("div", {}, bar)];
  });
  const title =
    lines.length < 2 * DATA.channels.length ? "Largest weights" : "Weight in each channel";
  return createElement(
    "figure",
    { className: "weights" },
    createElement("figcaption", {}, title),
    lines,
  );
}

function drawTile(tile) {
  const component = getComponentIndex(tile);
  const [head] = DATA.topographies;
  const [timeSeriesChart] = DATA.charts;
  const bare = { bare: true };
  const figure = head
    ? createTopography(head, component, 70)
    : createStoredChart({ ...timeSeriesChart, title: "", x: bare, y: bare }, component);
  queryOne(".open", tile).append(figure);
}

function drawCard(card) {
  const component = getComponentIndex(card);
  const [head] = DATA.topographies;
  const topography = head
    ? createTopography(head, component, 200, { dotted: true })
    : createWeightBars(component);
  queryOne(".charts", card).append(
    topography,
    ...DATA.charts.map((spec, index) => createStoredChart(spec, component, index ? "" : "wide")),
  );
}

let selectedExcerptIndex = 0;

/** Show a component's strongest and typical excerpts, with its largest channels. */
function createExcerptView(component) {
  if (!DATA.excerpts) return createStoredChart(DATA.charts[0], component, "wide");
  const { components: excerpts, units, searchedFraction } = DATA.excerpts;
  const view = createElement("div");
  const availableIndices = [...excerpts.names.keys()].filter(
    (index) => excerpts.positions[component][index],
  );
  const show = (selected) => {
    selectedExcerptIndex = selected;
    const excerptIndex = availableIndices[selected];
    const rowIndex = component * excerpts.names.length + excerptIndex;
    const source = decodeRow(excerpts.sources, rowIndex);
    const [x, axis] = createTimeAxis(source.length);
    const channels = excerpts.rows[component].map((channel, position, { length }) => {
      const before = decodeRow(excerpts.channels, rowIndex * length + position);
      const weight = excerpts.weights[rowIndex * length + position];
      const after = before.map((value, point) => value - weight * source[point]);
      return { name: DATA.channels[channel], before, after, unit: units[channel] };
    });
    view.replaceChildren(
      createChart(
        {
          title: `From ${excerpts.positions[component][excerptIndex]}`,
          x: axis,
          y: { label: "in SD" },
          traces: [{ x, y: source }],
        },
        "wide course",
      ),
      createElement(
        "figcaption",
        {},
        createElement(
          "span",
          {},
          "Its largest channels",
          createElement("small", {}, "in the fitted band"),
        ),
        createLegendKey("with it", BEFORE_COLOR),
        createLegendKey("without it", PRIMARY_COLOR),
      ),
      createChannelStack(channels),
    );
  };
  const buttons = createTabs(
    availableIndices.map((index) => excerpts.names[index]),
    show,
    selectedExcerptIndex < availableIndices.length ? selectedExcerptIndex : 0,
  );
  const searched =
    searchedFraction < 1 &&
    createElement(
      "small",
      {},
      `among ${formatPercent(searchedFraction)} of the recording, chosen where components peak`,
    );
  return createElement(
    "div",
    { className: "moments" },
    createElement("div", { className: "tools" }, buttons, searched),
    view,
  );
}

/** Draw the ERP image above the average. */
function createErpFigure({ name, trials, time, rows: height, average, image }, component) {
  const values = decodeRow(image, component);
  const width = values.length / height;
  const peak = values.map(Math.abs).sort()[Math.floor(0.98 * values.length)] || 1;
  const figure = paintCanvas(width, height, (trialIndex, timeIndex) =>
    getColormapColor(0.5 + values[trialIndex * width + timeIndex] / peak / 2),
  );
  const mean = createChart({
    x: { label: "s" },
    y: {},
    traces: [{ x: time, y: decodeRow(average, component) }],
    zero: true,
  });
  const caption = createElement(
    "figcaption",
    {},
    createElement("span", {}, name, createElement("small", {}, `${formatNumber(trials)} trials`)),
  );
  return createElement(
    "figure",
    { className: "response" },
    caption,
    figure,
    createColorbar(peak, "SD"),
    mean,
  );
}

function createProbabilityChips(component) {
  const { names, values } = DATA.scores;
  const probable = names
    .map((name, index) => [name, values[component][index]])
    .filter(([, score]) => score >= 0.05);
  return createElement(
    "p",
    { className: "scores" },
    probable
      .sort((a, b) => b[1] - a[1])
      .map(([name, score]) => {
        const [alias, color] = STYLE.labels[name] ?? [name || "other", PRIMARY_COLOR];
        return createElement(
          "span",
          { className: "chip", style: `--color:${color}` },
          `${alias} ${Math.round(100 * score)}%`,
        );
      }),
  );
}

function drawDetail(component) {
  const card = queryOne(`#component-${component}`);
  const article = queryOne("#detail article");
  const header = queryOne("header", card).cloneNode(true);
  queryOne(".open", header).remove();
  const topographies = DATA.topographies.flatMap((head) => [
    DATA.topographies.length > 1 && createElement("h3", {}, head.channelType),
    createTopography(head, component, 360, { dotted: true, named: true }),
    createColorbar(head.peaks[component], `${head.unit} for 1 SD`),
  ]);
  const erps = DATA.excerpts?.erps ?? [];
  const events =
    erps.length > 0 &&
    createElement(
      "section",
      { className: "events" },
      createElement(
        "h3",
        {},
        "Around events",
        createElement(
          "small",
          {},
          "trials from the first, on top, to the last; and their average in SD",
        ),
      ),
      createElement(
        "div",
        { className: "row" },
        erps.map((erp) => createErpFigure(erp, component)),
      ),
    );
  article.dataset.component = component;
  article.style.cssText = card.style.cssText;
  article.replaceChildren(
    header,
    createElement(
      "div",
      { className: "detail" },
      createElement(
        "div",
        { className: "maps" },
        topographies.length ? topographies : createWeightBars(component),
        DATA.scores && createProbabilityChips(component),
      ),
      createElement(
        "div",
        { className: "courses" },
        createExcerptView(component),
        createElement(
          "div",
          { className: "row" },
          DATA.charts.slice(1).map((spec) => createStoredChart(spec, component)),
        ),
        events,
      ),
    ),
  );
}

// Only what comes into view is drawn, and all of it before printing.
const undrawn = new Set(queryAll(".tile, .component"));

function drawLazily(node) {
  if (undrawn.delete(node)) (node.matches(".tile") ? drawTile : drawCard)(node);
}

const observer = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && drawLazily(entry.target)),
  { rootMargin: "600px" },
);
undrawn.forEach((node) => observer.observe(node));
addEventListener("beforeprint", () => undrawn.forEach((node) => node.hidden || drawLazily(node)));
queryOne("#fit .pairs > :nth-child(2)").after(
  ...DATA.fitCharts.map((spec) => createStoredChart(spec, 0, "keyed")),
);
