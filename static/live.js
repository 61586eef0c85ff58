// The socket only says that something changed. The page then fetches itself, and swaps what is inside #live.
// Elements marked hx-preserve stay as they are, which keeps half-typed input, open sections and drawn charts.
// Outside #live, as in a dialog that must stay open, only elements marked hx-swap-oob are swapped.
"use strict";

(() => {
  const path = document.body.dataset.socket;
  if (!path) return;
  // The browser may share its machine with the measurement, so it redraws sparingly.
  const PAUSE_MS = 700;
  const offline = document.getElementById("connection");
  let wanted = null;
  let busy = false;

  async function refresh(part) {
    wanted = wanted === "live" || !document.getElementById(part) ? "live" : part;
    if (busy) return;
    busy = true;
    while (wanted && !document.hidden) {
      const target = document.getElementById(wanted);
      wanted = null;
      const swap = { target, select: `#${target.id}`, swap: "outerHTML", headers: { "X-Redraw": "1" } };
      await htmx.ajax("GET", target.dataset.source || location.href, swap).catch(() => {});
      await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    }
    busy = false;
  }

  document.addEventListener("visibilitychange", () => wanted && refresh(wanted));

  // A section whose content changes cannot be preserved, so only its state is carried over.
  let opened = [];
  let scrolled = 0;
  let sideways = []; // of wide tables and charts marked data-keep-scroll
  let typed = []; // a field marked data-keep-typed follows the server until someone changes it
  const isChanged = (field) => (field.options ? field.selectedIndex > 0 : field.value !== field.defaultValue);
  document.addEventListener("htmx:beforeSwap", () => {
    typed = [...document.querySelectorAll("[data-keep-typed]")].filter(isChanged).map(({ id, value }) => [id, value]);
    opened = [...document.querySelectorAll("details[id]:not([hx-preserve])")].map(({ id, open }) => [id, open]);
    scrolled = document.getElementById("log")?.scrollTop;
    sideways = [...document.querySelectorAll("[data-keep-scroll]")].map(({ id, scrollLeft }) => [id, scrollLeft]);
  });
  document.addEventListener("htmx:afterSwap", () => {
    for (const [id, open] of opened) document.getElementById(id)?.toggleAttribute("open", open);
    for (const [id, value] of typed) Object.assign(document.getElementById(id) ?? {}, { value });
    document.getElementById("log")?.scrollTo(0, scrolled);
    for (const [id, left] of sideways) document.getElementById(id)?.scrollTo(left, 0);
  });
  // A log grows without any event, so a page that shows a live one asks again by itself.
  setInterval(() => !document.hidden && document.querySelector("#progress[data-growing]") && refresh("progress"), 2000);

  function connect(delay) {
    const socket = new WebSocket(`${location.protocol.replace("http", "ws")}//${location.host}${path}`);
    socket.onopen = () => {
      delay = 500;
      offline.hidden = true;
      refresh("live"); // whatever happened while we were not listening
    };
    socket.onmessage = ({ data }) => {
      if (!JSON.parse(data).kind.startsWith("execution.")) refresh("live");
      else if (!document.querySelector("[data-no-progress]")) refresh("progress");
    };
    socket.onclose = () => {
      offline.hidden = false;
      setTimeout(connect, delay, Math.min(2 * delay, 5000));
    };
  }

  connect(500);
})();
