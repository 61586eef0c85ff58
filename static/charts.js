// Draws the figures that the server put into the page, in the colours of the current theme.
"use strict";

(() => {
  const drawn = new WeakMap();
  const dark = matchMedia("(prefers-color-scheme: dark)");

  function draw(holder) {
    const chart = holder.querySelector(".chart");
    const source = holder.querySelector("script").textContent;
    if (holder.closest("details:not([open])") || drawn.get(chart) === source + dark.matches) return;
    drawn.set(chart, source + dark.matches);

    const style = getComputedStyle(document.body);
    const colour = (name) => style.getPropertyValue(`--${name}`).trim();
    const { data, layout } = JSON.parse(source);
    for (const trace of data) {
      if (trace.type === "icicle") {
        // The theme's colours have six digits, so two more make one translucent.
        trace.marker = { colors: trace.ids.map(() => `${colour(trace.meta)}44`), line: { color: colour("card") } };
        Object.assign(trace, { leaf: { opacity: 1 }, textfont: { color: colour("text") } });
        continue;
      }
      if (trace.type === "parcoords") {
        trace.line.colorscale = [[0, colour("accent")], [0.5, colour("pass")], [1, colour("warn")]];
        trace.unselected = { line: { color: colour("muted"), opacity: 0.15 } };
        trace.labelfont = trace.tickfont = { color: colour("text") };
        continue;
      }
      if (!trace.meta) continue; // one of many lines, which Plotly tells apart by its own colours
      for (const part of ["marker", "line", "error_x", "error_y"]) trace[part] = { ...trace[part], color: colour(trace.meta) };
    }
    for (const shape of layout.shapes || []) shape.line = { color: colour("warn"), width: 1.5, dash: "dash" };
    // Dragging zooms a curve, but only with a mouse: a finger must still scroll the page.
    const zooms = Boolean(holder.closest(".curves")) && matchMedia("(pointer: fine)").matches;
    const axis = { gridcolor: colour("line"), zerolinecolor: colour("muted"), automargin: true, fixedrange: !zooms };
    Plotly.react(
      chart,
      data,
      {
        uirevision: "kept", // new points leave the zoom, and what the legend hides, as they are
        ...layout,
        xaxis: { ...axis, showgrid: false, zeroline: false, ...layout.xaxis },
        yaxis: { ...axis, ...layout.yaxis },
        font: { family: style.fontFamily, color: colour("muted"), size: 12 },
        hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") } },
        legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
        margin: { l: 8, r: 8, t: 28, b: 8, ...layout.margin },
        paper_bgcolor: "rgba(0,0,0,0)",
        plot_bgcolor: "rgba(0,0,0,0)",
      },
      { displayModeBar: false, responsive: true },
    );
  }

  const drawAll = () => document.querySelectorAll("[data-chart]").forEach(draw);
  document.addEventListener("htmx:afterSettle", drawAll);
  document.addEventListener("live:patched", drawAll);
  document.addEventListener("toggle", drawAll, true);
  dark.addEventListener("change", drawAll);
  drawAll();
})();
