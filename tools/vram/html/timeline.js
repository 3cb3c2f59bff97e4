/* Zooming a timeline, and listing who held memory at a snapshot. Text from the log only ever goes into text nodes. */
/* exported element, fromTemplate, sizeText, percentText, countText, Timeline */
"use strict";

const WIDTH = 1000000; // of the picture, in its own units
const HEIGHT = 4000;
const NARROWEST_SPAN = 100;
const DRAG_PIXELS = 5;
const OTHERS = {title: "other owners", detail: null, color: 9};

function element(name, className, ...children) {
    const made = document.createElement(name);
    made.className = className;
    made.append(...children.filter((child) => child !== null));
    return made;
}

function fromTemplate(id) {
    return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

function clamp(value, least, most) {
    return Math.min(Math.max(value, least), most);
}

function sizeText(bytes) {
    const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let unit = 0;
    for (; bytes >= 1024; unit++)
        bytes /= 1024;
    const decimals = Number.isInteger(bytes) || bytes >= 99.95 ? 0 : bytes >= 9.995 ? 1 : 2;
    return `${bytes.toFixed(decimals)} ${units[unit]}`;
}

function percentText(part, whole) {
    const percent = 100 * part / whole;
    return percent < 1 ? "<1%" : `${Math.round(percent)}%`;
}

function countText(count) {
    return count.toLocaleString("en", {maximumFractionDigits: 6});
}

// The unit, as [microseconds, name], for times of up to this much.
function timeUnit(microseconds) {
    const units = [[3600e6, "h", 3], [60e6, "min", 5], [1e6, "s", 1], [1e3, "ms", 1]];
    return units.find(([size, , minimum]) => microseconds >= minimum * size) || [1, "\u00B5s"];
}

// 1, 2 or 5 times a power of ten.
function roundStep(least) {
    const power = 10 ** Math.floor(Math.log10(least));
    return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

class Timeline {
    constructor(root) {
        const data = JSON.parse(root.querySelector("script").textContent);
        const xOf = (position) => clamp((position - data.start) / data.span, 0, 1) * WIDTH;
        const snapshotOf = ([position, event, live, reserved, entries]) =>
            ({position, event, live, reserved, entries, x: xOf(position)});
        this.root = root;
        this.data = data;
        this.samples = data.samples.map(snapshotOf);
        this.landmarks = Object.entries(data.landmarks)
            .map(([name, snapshot]) => ({name, snapshot: snapshotOf(snapshot)}));
        this.plot = root.querySelector(".plot");
        this.addMarkers();
        this.addZoomButtons();
        this.addMinimap();
        this.addEntries();
        this.followPointer();
        this.followKeys();
        this.show(0, WIDTH);
        this.choose(this.landmarks[0].snapshot);
        new ResizeObserver(() => this.drawAxis()).observe(this.plot);
    }

    addMarkers() {
        this.namedMarkers = [...this.plot.querySelectorAll(".failure"), ...this.plot.querySelectorAll(".mark")];
        this.cursor = element("i", "marker cursor");
        this.pointer = element("i", "marker pointer");
        this.selection = element("i", "selection");
        this.tip = element("div", "tip");
        this.pointer.hidden = this.selection.hidden = this.tip.hidden = true;
        this.plot.querySelector(".picture").after(this.cursor, this.pointer, this.selection);
        this.plot.append(this.tip);
        this.plot.tabIndex = 0;
        this.plot.setAttribute("role", "application");
        this.root.querySelector(".chart").append(fromTemplate("plot-help"));
    }

    addZoomButtons() {
        this.zoomButtons = fromTemplate("zoom-buttons");
        const factors = {in: 1 / 2, out: 2, all: WIDTH};
        for (const button of this.zoomButtons.children)
            button.addEventListener("click", () => this.zoom(factors[button.dataset.zoom]));
        this.root.querySelector(".heading").append(this.zoomButtons);
    }

    addMinimap() {
        const picture = this.plot.querySelector(".picture");
        const outline = picture.cloneNode(false);
        outline.removeAttribute("class");
        outline.append(picture.querySelector(".live").cloneNode());
        const minimap = element("div", "minimap", outline, element("i", ""));
        const pan = (event) => {
            const box = minimap.getBoundingClientRect();
            if (event.buttons === 1)
                this.show((event.clientX - box.left) / box.width * WIDTH - this.span / 2, this.span);
        };
        minimap.addEventListener("pointerdown", (event) => {
            minimap.setPointerCapture(event.pointerId);
            pan(event);
        });
        minimap.addEventListener("pointermove", pan);
        this.root.querySelector(".axis").after(minimap);
    }

    addEntries() {
        this.entries = fromTemplate("entries");
        for (const landmark of this.landmarks) {
            landmark.button = element("button", "", landmark.name);
            landmark.button.addEventListener("click", () => this.goTo(landmark.snapshot));
            this.entries.querySelector(".buttons").append(landmark.button);
        }
        this.root.append(this.entries);
    }

    // ---- The view

    show(from, span) {
        this.span = clamp(span, NARROWEST_SPAN, WIDTH);
        this.from = clamp(from, 0, WIDTH - this.span);
        this.root.style.setProperty("--from", this.from);
        this.root.style.setProperty("--span", this.span);
        this.plot.querySelector(".picture").setAttribute("viewBox", `${this.from} 0 ${this.span} ${HEIGHT}`);
        this.drawAxis();
    }

    isInView(x) {
        return x >= this.from && x <= this.from + this.span;
    }

    // What is at `x` stays where it is.
    zoom(factor, x = this.isInView(this.chosen.x) ? this.chosen.x : this.from + this.span / 2) {
        const span = clamp(this.span * factor, NARROWEST_SPAN, WIDTH);
        this.show(x - (x - this.from) * span / this.span, span);
    }

    drawAxis() {
        const {start, span, timed} = this.data;
        const first = start + this.from / WIDTH * span;
        const length = this.span / WIDTH * span;
        const [unit, name] = timed ? timeUnit(first + length) : [1, ""];
        const maxTicks = Math.max(this.plot.clientWidth / 90, 2);
        const step = Math.max(roundStep(length / maxTicks / unit) * unit, 1);
        const ticks = [];
        const last = first + 0.97 * length; // a label at the very edge would stick out
        for (let count = Math.ceil(first / step); count * step <= last && ticks.length < maxTicks; count++) {
            const tick = element("span", "tick", `${countText(count * step / unit)} ${name}`);
            tick.style.setProperty("--x", (count * step - start) / span * WIDTH);
            ticks.push(tick);
        }
        this.root.querySelector(".axis").replaceChildren(...ticks);
    }

    // ---- Snapshots

    // Of the states that held within a pixel or two of `x`, the highest, so that a brief peak can be hit.
    snapshotNear(x) {
        const reach = 1.5 * this.span / this.plot.clientWidth;
        let best = this.samples[0];
        for (const sample of this.samples) {
            if (sample.x > x + reach)
                break;
            if (sample.x <= x - reach || sample.live > best.live)
                best = sample;
        }
        return best;
    }

    entriesOf(snapshot) {
        const entries = [];
        let rest = snapshot.live;
        for (let i = 0; i < snapshot.entries.length; i += 2) {
            entries.push({owner: this.data.owners[snapshot.entries[i]], bytes: snapshot.entries[i + 1]});
            rest -= snapshot.entries[i + 1];
        }
        return rest > 0 ? [...entries, {owner: OTHERS, bytes: rest}] : entries;
    }

    describe(snapshot) {
        const [unit, name] = timeUnit(snapshot.position);
        const event = `event ${countText(snapshot.event)}`;
        const when = this.data.timed ? `${Number((snapshot.position / unit).toPrecision(4))} ${name}, ${event}` : event;
        const reserved = snapshot.reserved === null ? "" : `, of ${sizeText(snapshot.reserved)} reserved`;
        return [element("b", "", `${sizeText(snapshot.live)} live`), reserved, element("small", "", `at ${when}`)];
    }

    choose(snapshot) {
        this.chosen = snapshot;
        this.cursor.style.setProperty("--x", snapshot.x);
        this.entries.querySelector(".snapshot").replaceChildren(...this.describe(snapshot));
        this.entries.querySelector("ol").replaceChildren(...this.entriesOf(snapshot).map(({owner, bytes}) => {
            const size = element("span", "", sizeText(bytes), element("small", "", percentText(bytes, snapshot.live)));
            const row = element("li", `owner c${owner.color}`, element("b", "", owner.title), size,
                owner.detail && element("small", "", element("bdi", "", owner.detail)));
            row.title = `${owner.title}\n${owner.detail || ""}`;
            return row;
        }));
        for (const {button, snapshot: its} of this.landmarks)
            button.setAttribute("aria-pressed", its === snapshot);
    }

    goTo(snapshot) {
        this.choose(snapshot);
        if (!this.isInView(snapshot.x))
            this.show(snapshot.x - this.span / 2, this.span);
    }

    step(count) {
        let index = this.samples.indexOf(this.chosen);
        if (index < 0)
            index = Math.max(this.samples.filter(({event}) => event <= this.chosen.event).length - 1, 0);
        this.goTo(this.samples[clamp(index + count, 0, this.samples.length - 1)]);
    }

    // ---- Input

    xAt(event) {
        const box = this.plot.getBoundingClientRect();
        return this.from + clamp((event.clientX - box.left) / box.width, 0, 1) * this.span;
    }

    // The owner whose band is at this height.
    entryAt(snapshot, bytes) {
        const banded = this.entriesOf(snapshot).filter(({owner}) => owner.color !== OTHERS.color);
        let top = 0;
        return banded.sort((a, b) => a.owner.color - b.owner.color).find((entry) => (top += entry.bytes) > bytes);
    }

    hover(event) {
        const box = this.plot.getBoundingClientRect();
        const [left, top] = [event.clientX - box.left, event.clientY - box.top];
        const snapshot = this.snapshotNear(this.xAt(event));
        const entry = this.entryAt(snapshot, (1 - top / box.height) * this.data.top);
        this.tip.replaceChildren(...this.describe(snapshot));
        if (entry) {
            const {owner, bytes} = entry;
            this.tip.append(element("div", `owner c${owner.color}`, `${owner.title}: ${sizeText(bytes)}`,
                element("small", "", owner.detail)));
        }
        const marker = this.namedMarkers.find((near) => Math.abs(near.offsetLeft - left) <= DRAG_PIXELS);
        if (marker)
            this.tip.append(element("div", "", marker.title));
        const onRight = left > box.width / 2;
        this.tip.style.inset = `${top + 14}px ${onRight ? `${box.width - left + 14}px` : "auto"} auto ` +
            (onRight ? "auto" : `${left + 14}px`);
        this.pointer.style.setProperty("--x", this.xAt(event));
    }

    followPointer() {
        let press = null;
        const draggedOver = (event) => press && Math.abs(event.clientX - press.clientX) > DRAG_PIXELS ?
            [Math.min(this.xAt(press), this.xAt(event)), Math.abs(this.xAt(press) - this.xAt(event))] : null;
        const rest = () => {
            press = null;
            this.selection.hidden = this.tip.hidden = this.pointer.hidden = true;
        };
        this.plot.addEventListener("pointerdown", (event) => {
            if (event.button === 0) {
                press = event;
                this.plot.setPointerCapture(event.pointerId);
            }
        });
        this.plot.addEventListener("pointermove", (event) => {
            const range = draggedOver(event);
            this.selection.hidden = !range;
            this.tip.hidden = this.pointer.hidden = Boolean(range);
            if (range)
                this.selection.style.cssText = `--x: ${range[0]}; --width: ${range[1]}`;
            else
                this.hover(event);
        });
        this.plot.addEventListener("pointerup", (event) => {
            const range = draggedOver(event);
            if (range)
                this.show(...range);
            else if (press)
                this.choose(this.snapshotNear(this.xAt(event)));
            rest();
        });
        this.plot.addEventListener("pointerleave", rest);
        this.plot.addEventListener("pointercancel", rest);
        this.plot.addEventListener("dblclick", () => this.show(0, WIDTH));
        this.plot.addEventListener("wheel", (event) => this.turnWheel(event), {passive: false});
    }

    // A plain turn is left to scroll the page. A pinch arrives as a turn with Ctrl.
    turnWheel(event) {
        if (event.ctrlKey || event.metaKey)
            this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), this.xAt(event));
        else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
            this.show(this.from + event.deltaX / this.plot.clientWidth * this.span, this.span);
        else
            return;
        event.preventDefault();
    }

    followKeys() {
        const stride = () => Math.ceil(this.samples.filter(({x}) => this.isInView(x)).length / 20) || 1;
        const actions = {
            "ArrowLeft": (event) => this.step(event.shiftKey ? -stride() : -1),
            "ArrowRight": (event) => this.step(event.shiftKey ? stride() : 1),
            "Home": () => this.step(-Infinity),
            "End": () => this.step(Infinity),
            "+": () => this.zoom(1 / 2),
            "=": () => this.zoom(1 / 2),
            "-": () => this.zoom(2),
            "0": () => this.show(0, WIDTH),
            "Escape": () => this.show(0, WIDTH),
        };
        this.plot.addEventListener("keydown", (event) => {
            if (actions[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey) {
                actions[event.key](event);
                event.preventDefault();
            }
        });
    }
}
