/* Tables, the choice of a device, and the theme. */
/* global element, fromTemplate, FlameGraph, Timeline */
"use strict";

const MIN_ROWS_TO_FILTER = 2;

function sortBy(table, heading) {
    const body = table.tBodies[0];
    const cellOf = (row) => row.cells[heading.cellIndex];
    const numeric = [...body.rows].some((row) => "value" in cellOf(row).dataset);
    const current = heading.getAttribute("aria-sort");
    const descending = current ? current === "ascending" : numeric;
    const collator = new Intl.Collator("en", {numeric: true});
    const compare = numeric ?
        (a, b) => (a.dataset.value || 0) - (b.dataset.value || 0) :
        (a, b) => collator.compare(a.textContent, b.textContent);

    body.append(...[...body.rows].sort((a, b) => (descending ? -1 : 1) * compare(cellOf(a), cellOf(b))));
    for (const other of heading.parentElement.cells)
        other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

function addSorting(table) {
    for (const heading of table.tHead.rows[0].cells) {
        heading.append(element("button", "", ...heading.childNodes));
        heading.addEventListener("click", () => sortBy(table, heading));
    }
}

// A row stays if it has every word.
function addFilter(table) {
    const rows = [...table.tBodies[0].rows];
    const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
    const filter = fromTemplate("filter");
    filter.addEventListener("input", (event) => {
        const words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
        rows.forEach((row, index) => {
            row.hidden = !words.every((word) => texts[index].includes(word));
        });
        const shown = rows.filter((row) => !row.hidden).length;
        filter.querySelector("output").value = words.length ? `${shown} of ${rows.length}` : "";
    });
    if (rows.length >= MIN_ROWS_TO_FILTER)
        table.closest(".card").querySelector(".heading").append(filter);
}

// One device is shown at a time, and its charts start only then.
function switchPanels() {
    const panels = [...document.querySelectorAll(".panel")];
    const links = [...document.querySelectorAll(".overview a")];
    const charts = new Map();
    const open = (hash) => {
        const chosen = panels.find((panel) => `#${panel.id}` === hash) || panels[0];
        for (const panel of panels)
            panel.hidden = panel !== chosen;
        for (const link of links)
            link.closest("tr").classList.toggle("current", link.hash === `#${chosen.id}`);
        const flame = chosen.querySelector(".flame");
        if (!charts.has(chosen))
            charts.set(chosen, [new Timeline(chosen.querySelector(".timeline")), flame && new FlameGraph(flame)]);
    };
    for (const link of links)
        link.closest("tr").addEventListener("click", () => open(link.hash));
    window.addEventListener("hashchange", () => open(location.hash));
    open(location.hash);
}

function switchThemes() {
    const button = document.getElementById("theme");
    let dark = matchMedia("(prefers-color-scheme: dark)").matches;
    const offerTheOther = () => {
        button.textContent = dark ? "Light theme" : "Dark theme";
    };
    button.addEventListener("click", () => {
        dark = !dark;
        document.documentElement.dataset.theme = dark ? "dark" : "light";
        offerTheOther();
    });
    offerTheOther();
    button.hidden = false;
}

for (const table of document.querySelectorAll("table")) {
    addSorting(table);
    addFilter(table);
}
switchPanels();
switchThemes();
