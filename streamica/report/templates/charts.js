// Charts are SVG that stretches with its box, under labels that stay text.

const DATA = readJsonScript("data");
const COMPONENT_COUNT = DATA.labels.length;
const BEFORE_COLOR = "#e39a78";
const PRIMARY_COLOR = "#2f4b6e";
const WIDTH = 2400;
const HEIGHT = 300;

/** Decode one row of a quantized array. */
function decodeRow(packed, index) {
  packed.values ??= decodeFractions(packed.bytes);
  const low = packed.ends[2 * index];
  const range = packed.ends[2 * index + 1] - low;
  return packed.values
    .subarray(index * packed.width, (index + 1) * packed.width)
    .map((value) => low + value * range);
}

const decodeRows = (packed) =>
  Array.from({ length: packed.ends.length / 2 }, (_, index) => decodeRow(packed, index));
const formatNumber = (value) =>
  (+value.toPrecision(8)).toLocaleString("en", { maximumSignificantDigits: 8 }).replace("-", "−");
const formatRounded = (value) => formatNumber(+value.toPrecision(2));

/** Return the times of an excerpt's points since its start, and their axis. */
function createTimeAxis(count) {
  const x = Array.from(
    { length: count },
    (_, index) => (index * DATA.excerpts.stride) / (DATA.rate ?? 1),
  );
  return [x, { label: DATA.rate ? "s" : "samples" }];
}

function findExtent(arrays) {
  let low = Infinity;
  let high = -Infinity;
  for (const values of arrays) {
    for (const value of values) {
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low < high ? [low, high] : low === high ? [low, low + 1] : [0, 1];
}

/** Return the mapping of an axis to [0, 1], and at most `maxTicks` ticks. */
function createScale(axis, arrays, maxTicks, margin) {
  const [minimum, maximum] = findExtent(arrays);
  const padding = margin * (maximum - minimum);
  const low = axis.low ?? minimum - padding;
  const high = Math.max(axis.high ?? maximum + padding, low + 1e-30);
  const minStep = (high - low) / maxTicks;
  const power = 10 ** Math.floor(Math.log10(minStep));
  let step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep * 0.999);
  if (axis.is_logarithmic) step = Math.ceil(step);
  const ticks = [];
  for (let index = Math.ceil(low / step - 1e-9); index * step <= high + 1e-9 * step; index++)
    ticks.push(index * step + 0);
  if (ticks.length < 2 && !axis.is_logarithmic && maxTicks < 12)
    return createScale(axis, arrays, 1.3 * maxTicks, margin);
  const text = (value) =>
    !axis.is_logarithmic
      ? formatNumber(value)
      : value < -2 && value > -10
        ? `10⁻${"³⁴⁵⁶⁷⁸⁹"[-value - 3]}`
        : formatNumber(10 ** value);
  return { position: (value) => (value - low) / (high - low), ticks, text };
}

function createSvgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Return a trace's SVG paths, with a gap at each NaN. */
function createPaths({ x, y, style, color }, xScale, yScale) {
  const toPixelX = (value) => Math.round(xScale(value) * WIDTH);
  const toPixelY = (value) => ((1 - yScale(value)) * HEIGHT).toFixed(1);
  const strokeColor = color || "var(--color)";
  const floor = `V${HEIGHT}H${toPixelX(x[0])}Z`;
  if (style === "bars") {
    const steps = Array.from(
      y,
      (value, index) => `V${toPixelY(value || 0)}H${toPixelX(x[index + 1])}`,
    ).join("");
    return [
      createSvgElement("path", {
        d: `M${toPixelX(x[0])} ${HEIGHT}${steps}${floor}`,
        fill: strokeColor,
        "fill-opacity": 0.7,
      }),
    ];
  }
  const d = Array.from(y, (value, index) =>
    isNaN(value)
      ? ""
      : `${isNaN(y[index - 1]) ? "M" : "L"}${toPixelX(x[index])} ${toPixelY(value)}`,
  ).join("");
  const line = createSvgElement("path", { d, fill: "none", stroke: strokeColor });
  return style === "area" && d
    ? [createSvgElement("path", { d: d + floor, fill: strokeColor, "fill-opacity": 0.1 }), line]
    : [line];
}

const createLegendKey = (name, color) =>
  createElement("span", { className: "key", style: `--color:${color}` }, name);

/** Draw a chart. An axis that is `bare` gets no ticks. */
function createChart(
  { title, x, y, traces, excludedIntervals = [], changePoints = [], zero },
  className = "",
) {
  const xScale = createScale(
    x,
    traces.map((trace) => trace.x),
    className.includes("wide") ? 10 : 6,
    0,
  );
  const yScale = createScale(
    y,
    traces.map((trace) => trace.y),
    4.2,
    0.05,
  );
  const createVerticalMarker = (className, tick, width) =>
    createElement("i", {
      className,
      style: `left:${100 * xScale.position(tick)}%;width:${100 * width}%`,
    });
  // Below the width that all labels need, every other one is hidden.
  const requiredWidth =
    50 +
    xScale.ticks.length *
      (7 * Math.max(...xScale.ticks.map((tick) => xScale.text(tick).length)) + 8) +
    14 * (x.label?.length ?? 0);
  const plot = createElement(
    "div",
    {
      className: `plot needs-${[200, 260, 340, 480].find((width) => width >= requiredWidth) ?? 900}`,
    },
    y.bare
      ? []
      : yScale.ticks.map((tick) =>
          createElement(
            "div",
            { className: "y", style: `bottom:${100 * yScale.position(tick)}%` },
            createElement("span", {}, yScale.text(tick)),
          ),
        ),
    x.bare
      ? []
      : xScale.ticks.map((tick, index, { length }) =>
          createElement(
            "span",
            {
              className: `x${(length - index) % 2 ? "" : " minor"}`,
              style: `left:${100 * xScale.position(tick)}%;--at:${xScale.position(tick)}`,
            },
            xScale.text(tick),
            index === length - 1 && ` ${x.label}`,
          ),
        ),
    excludedIntervals.map(([start, stop]) =>
      createVerticalMarker("span", start, xScale.position(stop) - xScale.position(start)),
    ),
    zero && createVerticalMarker("zero", 0, 0),
    createSvgElement(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": title ?? "",
      },
      ...traces.flatMap((trace) => createPaths(trace, xScale.position, yScale.position)),
    ),
    changePoints.map((tick) => createVerticalMarker("jump", tick, 0)),
  );
  const legendKeys = traces
    .filter((trace) => trace.name)
    .map((trace) => createLegendKey(trace.name, trace.color));
  if (className.includes("keyed"))
    legendKeys.push(
      excludedIntervals.length > 0 && createLegendKey("left out", "#e9b949"),
      changePoints.length > 0 && createLegendKey("jump", "#c2410c"),
    );
  const caption =
    title &&
    createElement(
      "figcaption",
      {},
      createElement("span", {}, title, y.label && createElement("small", {}, y.label)),
      legendKeys,
    );
  return createElement("figure", { className: `chart ${className}` }, caption, plot);
}

/** Draw an embedded chart specification, for one component if it holds them all. */
function createStoredChart(spec, component = 0, className = "") {
  const shift = spec.xOffsets?.[component] ?? 0;
  const traces = spec.traces.map((trace) => ({
    ...trace,
    x: trace.x.map((x) => x + shift),
    y: decodeRow(trace.y, component),
  }));
  return createChart({ ...spec, traces }, className);
}

/** Stack channels before and after cleaning, each scaled to fill its row. */
function createChannelStack(channels) {
  const [x, axis] = createTimeAxis(channels[0].before.length);
  const lines = channels.map(({ name, before, after, unit }, index) => {
    const [low, high] = findExtent([before, after]);
    const size = createElement("small", {}, `↕ ${formatRounded(high - low)} ${unit}`);
    const traces = [
      { x, y: before, color: BEFORE_COLOR },
      { x, y: after, color: PRIMARY_COLOR },
    ];
    return createElement(
      "div",
      { className: "channel" },
      createElement("span", { title: name }, createElement("b", {}, name), size),
      createChart(
        { x: { ...axis, bare: index < channels.length - 1 }, y: { bare: true }, traces },
        "wide",
      ),
    );
  });
  return createElement("div", { className: "stack" }, lines);
}

/** Return a group of toggle buttons, and show the content of the `first`. */
function createTabs(names, show, first = 0) {
  const selectTab = (selected) => {
    buttons.forEach((button, index) => (button.ariaPressed = index === selected));
    show(selected);
  };
  const buttons = names.map((name, index) =>
    createElement("button", { onclick: () => selectTab(index) }, name),
  );
  selectTab(first);
  return buttons;
}
