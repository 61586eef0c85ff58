// What every htmx request does when it fails.
"use strict";

// A request of someone who is signed out is redirected, and the sign-in page comes with a 200.
const wasSignedOut = (xhr) => Boolean(xhr.responseURL) && new URL(xhr.responseURL).pathname === document.body.dataset.signIn;

function reasonForFailure(xhr) {
  if (!xhr.status) return "The server did not answer. Try again.";
  if (wasSignedOut(xhr)) return "You are signed out. Copy what you have typed, and load the page again.";
  if (xhr.getResponseHeader("Content-Type") === "application/json") return JSON.parse(xhr.responseText).error;
  if (xhr.status >= 500) return "The server failed. Its log has the cause.";
  return "The server refused it. You may have been signed out, or lost your role. Copy what you have typed, and load the page again.";
}

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (wasSignedOut(detail.xhr)) Object.assign(detail, { shouldSwap: false, isError: true });
});

// A part that is fetched when it is opened would otherwise say "Loading…" for ever.
document.addEventListener("htmx:afterRequest", ({ detail: { successful, requestConfig, target, xhr } }) => {
  if (!successful && requestConfig.verb === "get" && target.matches(".details")) target.textContent = `Not loaded. ${reasonForFailure(xhr).replace("Try again", "Load the page again")}`;
});
