// Counts up each element marked data-counting="SECONDS", in the words of the template filter `duration`.
"use strict";

(() => {
  const starts = new WeakMap();

  function duration(seconds) {
    if (seconds < 120) return `${Math.round(seconds)} s`;
    const minutes = Math.round(seconds / 60);
    return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  }

  // The server sends a length of time and not a moment, so the two clocks need not agree.
  function count() {
    for (const element of document.querySelectorAll("[data-counting]")) {
      const sent = element.dataset.counting;
      if (starts.get(element)?.sent !== sent) starts.set(element, { sent, at: Date.now() - 1000 * sent });
      const text = duration((Date.now() - starts.get(element).at) / 1000);
      if (element.textContent !== text) element.textContent = text;
    }
  }

  document.addEventListener("live:patched", count);
  setInterval(count, 1000);
  count();
})();
