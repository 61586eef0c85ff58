// Keeps the page current. The server sends the HTML of each part once, and from then on only what changes in it.
// Of the part "page", #live and the elements marked hx-swap-oob are used. Each other part is a region in those.
"use strict";

(() => {
  const path = document.body.dataset.socket;
  if (!path) return;
  const PIECES = /[\s\S][^\n\]]*/g; // as in apps/dashboard/live/delta.py
  const SIGNED_OUT = 4401;
  const NO_ACCESS = 4403;
  const address = () => location.pathname + location.search;
  const offline = document.getElementById("connection");
  const parts = new Map();
  let socket = null;
  let delay = 500;
  let hasEnded = false;

  // The server renders the page as for a GET, which would take a refused form's values and errors away.
  if ("posted" in document.body.dataset) {
    for (const form of document.querySelectorAll("#live form:has(input:not([type=hidden]), select, textarea)")) form.toggleAttribute("hx-preserve", true);
  }

  function applyDelta(old, steps) {
    const pieces = old.match(PIECES) ?? [];
    return steps.map((step) => (typeof step === "string" ? step : pieces.slice(...step).join(""))).join("");
  }

  // Adds what the server left out, since it sent the same HTML to others too.
  function complete(root) {
    for (let empty; (empty = root.querySelector("[data-region]:not([data-filled])")); ) {
      empty.toggleAttribute("data-filled");
      empty.innerHTML = parts.get(empty.dataset.region);
    }
    const token = document.cookie.match(/(?:^|; )sciencediscovery_csrf=(\w+)/)?.[1] ?? "";
    for (const field of root.querySelectorAll("input[name=csrfmiddlewaretoken]")) field.defaultValue = token;
    for (const field of root.querySelectorAll("input[name=request_id]")) field.defaultValue = `req_${crypto.getRandomValues(new Uint32Array(3)).join("")}`;
    return root;
  }

  function patch(fresh) {
    const element = document.getElementById(fresh.id);
    if (!element?.dispatchEvent(new CustomEvent("live:beforePatch", { bubbles: true, cancelable: true, detail: { fresh } }))) return;
    morph(element, fresh);
    htmx.process(element);
  }

  function receive(changes) {
    for (const [name, steps] of Object.entries(changes)) parts.set(name, applyDelta(parts.get(name) ?? "", steps));
    const parse = (html) => complete(new DOMParser().parseFromString(html, "text/html"));
    if ("page" in changes) {
      const page = parse(parts.get("page"));
      document.title = page.title;
      page.querySelectorAll("#live, [hx-swap-oob]").forEach(patch);
    } else {
      for (const name of Object.keys(changes)) patch(parse(`<!doctype html><div id="region-${name}" data-region="${name}"></div>`).body.firstChild);
    }
    document.dispatchEvent(new Event("live:patched"));
  }

  // A browser does not say why a socket was refused, so the page's own address is asked.
  async function checkAccess() {
    const reply = await fetch(address(), { redirect: "manual" }).catch(() => null);
    if (reply?.type === "opaqueredirect") return loadAgain();
    if (reply?.status !== 403 && reply?.status !== 404) return;
    hasEnded = true;
    document.title = "Access has ended · ScienceDiscovery";
    document.getElementById("main").replaceChildren(document.getElementById("access-ended").content);
  }

  // The server sends someone who is signed out to the sign-in page, and from there back here.
  function loadAgain() {
    hasEnded = true;
    location.replace(address());
  }

  function connect() {
    if (socket || hasEnded || document.hidden) return;
    const own = (socket = new WebSocket(`${location.protocol.replace("http", "ws")}//${location.host}${path}`));
    let wasOpen = false;
    own.onopen = () => {
      wasOpen = true;
      own.send(address());
    };
    own.onmessage = ({ data }) => {
      delay = 500;
      offline.hidden = true;
      receive(JSON.parse(data));
    };
    own.onclose = async ({ code }) => {
      socket = null;
      if (code === SIGNED_OUT) loadAgain();
      else if (code === NO_ACCESS || !wasOpen) await checkAccess();
      offline.hidden = hasEnded;
      setTimeout(connect, delay);
      delay = Math.min(2 * delay, 5000);
    };
  }

  // A hidden tab costs the server nothing, and catches up when it is shown.
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden || !socket) return connect();
    socket.onmessage = socket.onclose = null;
    socket.close();
    socket = null;
  });
  connect();
})();
