/* A flame graph of call stacks, outermost on top. Only the boxes in view exist, so any number of stacks is quick. */
/* global element, fromTemplate, sizeText, percentText, countText */
/* exported FlameGraph */
"use strict";

const NARROWEST_BOX_PIXELS = 5;
const WIDEST_CROWD_PIXELS = 48; // so that a click on boxes too narrow to draw always zooms in
const HUES = [215, 32, 170, 265, 345, 195, 85, 305];

// "solve /src/app/solver.c:41" is drawn as "solve" and "solver.c:41". A tag or a remark is left whole.
function frameOf(text, hueOf) {
    const parts = /^[[(]/.test(text) ? null : /^(.*?) ?(\S+(?::\d+|\+0x[\da-f]+))$/.exec(text);
    const [, name = text, location = ""] = parts || [];
    const file = location.slice(location.lastIndexOf("/") + 1);
    return {text, name: name || file, file: name ? file : "", lowerCase: text.toLowerCase(),
        hue: location ? hueOf(name || file.replace(/:\d+$|\+0x.*/, "")) : null};
}

// Each stack is [frames shared with the one before, bytes, blocks, its other frames...].
function treeOf(stacks, frames) {
    const nodeOf = (frame, parent) =>
        ({frame, parent, depth: parent ? parent.depth + 1 : 0, children: [], bytes: 0, blocks: 0, start: 0});
    const path = [nodeOf(frameOf("(all)"), null)];
    const nodes = [path[0]]; // parents come before their children
    for (const [shared, bytes, blocks, ...others] of stacks) {
        path.length = shared + 1;
        for (const number of others) {
            const node = nodeOf(frames[number], path[path.length - 1]);
            node.parent.children.push(node);
            path.push(node);
            nodes.push(node);
        }
        for (const node of path) {
            node.bytes += bytes;
            node.blocks += blocks;
        }
    }
    for (const node of nodes) {
        let start = node.start;
        for (const child of node.children.sort((a, b) => b.bytes - a.bytes)) {
            child.start = start;
            start += child.bytes;
        }
    }
    return nodes;
}

class FlameGraph {
    constructor(root) {
        const data = JSON.parse(root.querySelector("script").textContent);
        const hues = new Map();
        const hueOf = (name) => hues.get(name) || hues.set(name, HUES[hues.size % HUES.length]).get(name);
        const frames = data.frames.map((text) => frameOf(text, hueOf));
        root.hidden = false;
        root.querySelector(".heading").append(fromTemplate("flame-controls"));
        root.append(fromTemplate("flame-body"));
        this.root = root;
        this.boxes = root.querySelector(".boxes");
        this.input = root.querySelector("input");
        this.snapshots = data.snapshots.map(({name, stacks}) =>
            ({nodes: treeOf(stacks, frames), button: element("button", "", name)}));
        for (const snapshot of this.snapshots) {
            snapshot.button.addEventListener("click", () => this.open(snapshot));
            root.querySelector(".buttons").append(snapshot.button);
        }
        this.followInput();
        this.open(this.snapshots[0]);
        new ResizeObserver(() => this.boxes.clientWidth !== this.width && requestAnimationFrame(() => this.draw()))
            .observe(this.boxes);
    }

    open(snapshot) {
        for (const {button} of this.snapshots)
            button.setAttribute("aria-pressed", button === snapshot.button);
        this.nodes = snapshot.nodes;
        this.view = this.chosen = this.nodes[0];
        this.search();
    }

    // ---- Drawing. The view and each box are a node, or a crowd: siblings that are too narrow to tell apart.

    zoom(view) {
        this.view = view;
        this.chosen = view.first || view;
        this.draw();
    }

    draw() {
        this.width = this.boxes.clientWidth;
        this.drawn = new Map();
        this.rows = 0;
        this.drawFrom(this.nodes[0]);
        this.boxes.replaceChildren(...this.drawn.keys());
        this.boxes.style.setProperty("--rows", this.rows);
        this.describe(this.chosen);
    }

    pixelsOf(bytes) {
        return bytes / this.view.bytes * this.width;
    }

    drawFrom(node) {
        const {start, bytes} = this.view;
        const {name, file, hue} = node.frame;
        const box = this.addBox(node, hue === null ? "remark" : "");
        box.style.setProperty("--hue", hue);
        if (this.pixelsOf(node.bytes) > 6 * NARROWEST_BOX_PIXELS)
            box.append(name, element("small", "", file), element("small", "", sizeText(node.bytes)));

        let crowd = null;
        for (const child of node.children) {
            if (child.start >= start + bytes || child.start + child.bytes <= start)
                continue;
            if (this.pixelsOf(child.bytes) >= NARROWEST_BOX_PIXELS) {
                this.drawFrom(child);
                continue;
            }
            if (crowd && this.pixelsOf(crowd.bytes + child.bytes) > WIDEST_CROWD_PIXELS) {
                this.addBox(crowd, "crowd");
                crowd = null;
            }
            crowd = crowd || {first: child, parent: node, depth: child.depth, start: child.start, bytes: 0, blocks: 0,
                count: 0};
            crowd.bytes += child.bytes;
            crowd.blocks += child.blocks;
            crowd.count++;
            crowd.found = crowd.found || child.found || child.leads;
        }
        if (crowd)
            this.addBox(crowd, "crowd");
    }

    addBox(item, kind) {
        const left = Math.max(item.start - this.view.start, 0) / this.view.bytes;
        const box = element("div", kind);
        box.classList.toggle("outer", item.depth < this.view.depth);
        box.classList.toggle("found", Boolean(item.found));
        box.classList.toggle("leads", Boolean(item.leads));
        box.classList.toggle("chosen", item === this.chosen);
        const part = Math.min(item.bytes / this.view.bytes, 1);
        box.style.cssText = `--left: ${left}; --part: ${part}; --row: ${item.depth}`;
        this.rows = Math.max(this.rows, item.depth + 1);
        this.drawn.set(box, item);
        return box;
    }

    describe(item) {
        const text = item.count > 1 ? `${countText(item.count)} narrow frames` : (item.first || item).frame.text;
        const blocks = `${countText(item.blocks)} block${item.blocks === 1 ? "" : "s"}`;
        this.root.querySelector(".pointed").replaceChildren(element("b", "", sizeText(item.bytes)),
            ` ${percentText(item.bytes, this.nodes[0].bytes)}, ${blocks}`, element("code", "", text));
    }

    // ---- Input

    // A frame is found if it has every word. What lies under one that is found counts only once.
    search() {
        const words = this.input.value.toLowerCase().split(/\s+/).filter(Boolean);
        this.found = [];
        for (const node of this.nodes) {
            const {parent, frame} = node;
            node.found = Boolean(parent && words.length) && words.every((word) => frame.lowerCase.includes(word));
            node.isUnderFound = Boolean(parent) && (parent.found || parent.isUnderFound);
            node.leads = false;
            if (node.found && !node.isUnderFound)
                this.found.push(node);
            for (let above = node.found && parent; above && !above.leads; above = above.parent)
                above.leads = true;
        }
        this.found.sort((a, b) => b.bytes - a.bytes);
        const bytes = this.found.reduce((sum, node) => sum + node.bytes, 0);
        const share = percentText(bytes, this.nodes[0].bytes);
        const sum = `${countText(this.found.length)} found: ${sizeText(bytes)}, ${share}`;
        this.root.querySelector("output").value = !words.length ? "" : bytes ? sum : "None found";
        this.boxes.classList.toggle("searched", words.length > 0);
        this.draw();
    }

    move(node) {
        if (!node)
            return;
        const isDrawn = [...this.drawn.values()].includes(node) && node.depth >= this.view.depth;
        this.view = isDrawn ? this.view : node;
        this.chosen = node;
        this.draw();
    }

    followInput() {
        const sibling = (step) => {
            const siblings = this.chosen.parent ? this.chosen.parent.children : [];
            return siblings[siblings.indexOf(this.chosen) + step];
        };
        const actions = {
            "ArrowUp": () => this.move(this.chosen.parent),
            "ArrowDown": () => this.move(this.chosen.children[0]),
            "ArrowLeft": () => this.move(sibling(-1)),
            "ArrowRight": () => this.move(sibling(1)),
            "Enter": () => this.zoom(this.chosen),
            "Escape": () => this.zoom(this.nodes[0]),
        };
        this.boxes.addEventListener("keydown", (event) => {
            if (actions[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey) {
                actions[event.key]();
                event.preventDefault();
            }
        });
        const itemAt = (event) => this.drawn.get(event.target.closest("div"));
        this.boxes.addEventListener("click", (event) => itemAt(event) && this.zoom(itemAt(event)));
        this.boxes.addEventListener("pointerover", (event) => this.describe(itemAt(event) || this.chosen));
        this.boxes.addEventListener("pointerleave", () => this.describe(this.chosen));
        this.input.addEventListener("input", () => this.search());
        this.input.addEventListener("keydown", (event) => {
            if (event.key === "Enter" && this.found.length)
                this.zoom(this.found[(this.found.indexOf(this.view) + 1) % this.found.length]);
        });
    }
}
