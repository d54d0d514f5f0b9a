"use strict";
// Building elements. A child that is a string becomes a text node, so no name is ever read as markup.

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// explain shows the lines that describe(event) returns, if any, beside the pointer.
function explain(element, describe) {
  const tip = byId("tip");
  element.addEventListener("pointerleave", () => { tip.hidden = true; });
  element.addEventListener("pointermove", event => {
    const lines = describe(event);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.filter(Boolean).map(line => html("div", {}, line)));
    const beside = (at, size, room) => `${Math.max(0, at + size + 32 < room ? at + 14 : at - size - 14)}px`;
    tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth);
    tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
  });
}

// responsive draws now and whenever the page's width changes. Scaling a chart instead would shrink its text.
function responsive(draw) {
  let width = document.body.clientWidth;
  draw();
  new ResizeObserver(() => {
    if (width === document.body.clientWidth) return;
    width = document.body.clientWidth;
    requestAnimationFrame(draw);
  }).observe(document.body);
}
