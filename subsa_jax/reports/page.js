// Explains the chart mark that is pointed at, tapped or reached with the arrow keys.
"use strict";

const REACH = 24; // In pixels: how far from a mark still counts as on it.
const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };

function distance(mark, event) {
  const box = mark.getBoundingClientRect();
  const across = Math.max(box.left - event.clientX, event.clientX - box.right, 0);
  const down = Math.max(box.top - event.clientY, event.clientY - box.bottom, 0);
  return Math.hypot(across, down);
}

function explain(figure) {
  const picture = figure.querySelector("svg");
  const tip = figure.querySelector(".tip");
  const marks = [...picture.querySelectorAll("[data-note]")].reverse(); // Top first.
  let current = null;

  function show(mark) {
    if (mark === current) return;
    current?.classList.remove("current");
    current = mark;
    tip.replaceChildren();
    if (!mark) return;
    mark.classList.add("current");
    const note = tip.appendChild(document.createElement("small"));
    const text = tip.appendChild(document.createElement("p"));
    note.textContent = mark.dataset.note;
    text.textContent = mark.dataset.text ?? "";
    text.dir = "auto";
    place(mark.getBoundingClientRect(), figure.getBoundingClientRect());
  }

  function place(box, frame) {
    tip.style.left = "0"; // So that it is measured at its full width.
    const left = (box.left + box.right - tip.offsetWidth) / 2 - frame.left;
    const above = box.top - tip.offsetHeight - 8;
    tip.style.left = `${Math.max(0, Math.min(left, frame.width - tip.offsetWidth))}px`;
    const fits = above >= Math.max(frame.top - 40, 0);
    tip.style.top = `${(fits ? above : box.bottom + 8) - frame.top}px`;
  }

  function point(event) {
    const distances = marks.map((mark) => distance(mark, event));
    const least = Math.min(...distances);
    show(least <= REACH ? marks[distances.indexOf(least)] : null);
  }

  picture.addEventListener("pointermove", point);
  picture.addEventListener("pointerdown", point);
  picture.addEventListener("pointerleave", (event) => {
    if (event.pointerType === "mouse") show(null); // A finger leaves as it lifts.
  });
  picture.addEventListener("blur", () => show(null));
  picture.addEventListener("keydown", (event) => {
    if (event.key === "Escape") show(null);
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    const next = current ? marks.indexOf(current) + STEPS[event.key] : 0;
    show(marks.at(next % marks.length));
  });
}

document.querySelectorAll("figure").forEach(explain);
