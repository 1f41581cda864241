const FIELDS =
  `name joined state report files seconds length components artifacts labels maps mapLabels
  bad share reviewed cleaned notes remarks`.split(/\s+/);
const PAGE_ROW_COUNT = 200;
const messages = readJsonScript("messages");
const rows = readJsonScript("rows").map((values) => {
  const row = {};
  FIELDS.forEach((field, index) => (row[field] = values[index]));
  return row;
});
const createSmall = (...children) => createElement("small", {}, ...children);
const formatCount = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Each column's title, class, the value that it sorts by, and its content.
const COLUMNS = [
  [
    "Recording",
    "name",
    (row) => row.name,
    (row) => [
      row.report ? createElement("a", { href: row.report }, row.name) : row.name,
      row.joined > 1 && createSmall(formatCount(row.joined, "file")),
    ],
  ],
  [
    "State",
    "state",
    (row) => row.state,
    (row) => createElement("span", { className: "chip" }, row.state),
  ],
  [
    "Length",
    "length",
    (row) => row.seconds,
    (row) => [row.length, row.report && createSmall(formatCount(row.components, "component"))],
  ],
  ["Artifacts", "artifacts", (row) => row.artifacts, createArtifactCell],
  [
    "Bad channels",
    "bad",
    (row) => (row.report ? row.bad.length : null),
    (row) => row.bad.join(", "),
  ],
  ["Variance", "share", (row) => row.share, createVarianceCell],
  ["Review", "review", (row) => 2 * row.reviewed + row.cleaned, createReviewCell],
  ["Needs a look", "notes", (row) => row.notes.length, createWarningCell],
];

function createArtifactCell(row) {
  if (!row.maps.length) return row.labels;
  const topographies = row.maps.map((field, index) => {
    const canvas = createElement("canvas");
    const [token, color] = STYLE.labels[row.mapLabels[index]];
    drawHead(canvas, decodeFractions(field), 46);
    return createElement("span", { style: `--color:${color}` }, canvas, token);
  });
  const rest = row.artifacts - topographies.length;
  return createElement(
    "div",
    { className: "maps", title: row.labels },
    topographies,
    rest > 0 && createSmall(`+${rest}`),
  );
}

function createVarianceCell(row) {
  if (row.share === null) return [];
  const bar = createElement("div", { className: "bar", style: `--share:${100 * row.share}%` });
  return [formatPercent(row.share), bar, createSmall(row.cleaned ? "removed" : "in artifacts")];
}

function createReviewCell(row) {
  const links = row.files.flatMap((href, index) => {
    const text = row.files.length > 1 ? index + 1 : "cleaned";
    return [" ", createElement("a", { href, title: href.split("/").pop() }, text)];
  });
  return [
    row.reviewed && createElement("p", {}, "reviewed"),
    row.cleaned && row.files.length !== 1 && "cleaned",
    ...links,
  ];
}

function createWarningCell(row) {
  const summary = createElement("summary", {}, formatCount(row.remarks.length, "remark"));
  return [
    ...row.notes.map((warning) => createElement("p", {}, messages[warning])),
    row.remarks.length > 0 &&
      createElement(
        "details",
        {},
        summary,
        row.remarks.map((index) => createSmall(messages[index])),
      ),
  ];
}

function createTableRow(row) {
  const className =
    row.state === "failed"
      ? "failed"
      : row.report && !/queued|running|cancelled/.test(row.state)
        ? "finished"
        : "";
  const cells = COLUMNS.map(([, className, , content]) =>
    createElement("td", { className }, content(row)),
  );
  return createElement("tr", { className }, cells);
}

let matching = [];

function showMore() {
  const body = queryOne("tbody");
  const shown = body.rows.length;
  body.append(...matching.slice(shown, shown + PAGE_ROW_COUNT).map(createTableRow));
  const rest = matching.length - body.rows.length;
  Object.assign(queryOne("#more"), {
    hidden: !rest,
    textContent: `Show more (${formatCount(rest, "other")})`,
  });
}

function applyFilters() {
  const tokens = queryOne("#search").value.toLowerCase().split(" ").filter(Boolean);
  const [needsReview, unreviewed] = [
    queryOne("#doubtful").checked,
    queryOne("#unreviewed").checked,
  ];
  const matchesToken = (row, token) =>
    (row.text ??= [row.name, row.state, row.bad].join(" ").toLowerCase()).includes(token);
  matching = rows.filter(
    (row) =>
      (!needsReview || row.notes.length) &&
      !(unreviewed && row.reviewed) &&
      tokens.every((token) => matchesToken(row, token)),
  );
  queryOne("tbody").replaceChildren();
  showMore();
}

/** The first click sorts text ascending and numbers descending. Null values come last. */
function sortRows(head, key) {
  const isText = typeof key(rows[0]) === "string";
  const { compare } = new Intl.Collator("en", { numeric: true });
  const isAscending = head.ariaSort ? head.ariaSort === "descending" : isText;
  for (const other of queryAll("th")) other.ariaSort = null;
  head.ariaSort = isAscending ? "ascending" : "descending";
  rows.sort((first, second) => {
    const a = key(first);
    const b = key(second);
    return (a === null) - (b === null) || (isAscending ? 1 : -1) * (isText ? compare(a, b) : a - b);
  });
  applyFilters();
}

for (const [title, , key] of COLUMNS) {
  const head = createElement(
    "th",
    {},
    createElement("button", { onclick: () => rows.length && sortRows(head, key) }, title),
  );
  queryOne("thead tr").append(head);
}
queryOne(".tools").oninput = applyFilters;
queryOne("#more").onclick = showMore;
applyFilters();
