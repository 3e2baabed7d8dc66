// The page's data, and the few ways in which it is put on screen. Users' text only ever becomes text nodes.
const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const data = JSON.parse($("#data").textContent);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS($("#slices").namespaceURI, tag), attributes, children);

const formatted = (subject, number) => subject.numbers[number.name]?.toFixed(number.decimals) ?? "";
const addressOf = (subject) => `#subject=${encodeURIComponent(subject.id)}`;
const urlOf = (path) => path.split("/").map(encodeURIComponent).join("/");
