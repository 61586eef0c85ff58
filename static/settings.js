// The settings dialog. Each part marked data-draft follows the server until it is touched, and is then left alone
// until the dialog closes. Only touched parts are saved.
"use strict";

(() => {
  const dialog = document.getElementById("settings");
  const form = document.getElementById("settings-draft");
  const error = document.getElementById("settings-error");
  const parts = (filter = "") => [...form.querySelectorAll(`[data-draft]${filter}`)];
  // Each part as the server last sent it.
  const saved = new Map(parts().map((part) => [part.id, part.cloneNode(true)]));
  let added = 0;

  function touch(element) {
    element.closest("[data-draft]").toggleAttribute("data-touched", true);
  }

  function addConnector(button) {
    const row = document.getElementById("new-connector").innerHTML;
    touch(button);
    button.insertAdjacentHTML("beforebegin", row.replaceAll("__row__", `added-${++added}`));
    button.previousElementSibling.querySelector("input[type=text]").focus();
  }

  function removeConnector(button) {
    touch(button);
    button.closest(".connector").remove();
    document.getElementById("add-connector").focus();
  }

  function dropDraft() {
    for (const part of parts("[data-touched]")) part.replaceWith(saved.get(part.id).cloneNode(true));
    error.hidden = true;
  }

  function reasonFor(xhr) {
    if (!xhr.status) return "The server did not answer. Try again.";
    if (xhr.getResponseHeader("Content-Type") === "application/json") return JSON.parse(xhr.responseText).error;
    if (xhr.status >= 500) return "The server failed. Its log has the cause.";
    return "The server did not take it. You may have been signed out: copy your draft, and load the page again.";
  }

  // The button that opens it is replaced by each live update.
  document.addEventListener("click", ({ target }) => {
    if (target.id !== "open-settings") return;
    dropDraft();
    dialog.showModal();
  });
  dialog.addEventListener("close", () => {
    if (dialog.open) return; // the event comes late, and it has been opened again
    dropDraft();
    document.getElementById("open-settings")?.focus();
  });
  dialog.querySelector("[data-close]").addEventListener("click", () => dialog.close());

  form.addEventListener("input", ({ target }) => touch(target));
  form.addEventListener("click", ({ target }) => {
    if (target.id === "add-connector") addConnector(target);
    if (target.matches("[data-remove]")) removeConnector(target);
  });

  form.addEventListener("htmx:oobBeforeSwap", ({ target: part, detail }) => {
    if (!saved.has(part.id)) return;
    const fresh = detail.fragment.firstElementChild.cloneNode(true);
    const changed = fresh.innerHTML !== saved.get(part.id).innerHTML;
    const touched = part.hasAttribute("data-touched");
    saved.set(part.id, fresh);
    detail.shouldSwap = changed && !touched;
    // A part that comes back empty was not changed: this person is no longer an editor.
    if (changed && touched && fresh.childElementCount) part.querySelector("[data-overtaken]").hidden = false;
  });

  form.addEventListener("htmx:configRequest", ({ detail }) => {
    for (const part of parts("[data-touched]")) detail.formData.append("touched", part.dataset.draft);
  });
  form.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
    // The sign-in page also comes with a 200, from another address.
    if (xhr.status === 200 && new URL(xhr.responseURL).pathname === form.getAttribute("hx-post")) return dialog.close();
    error.textContent = `Not saved. ${reasonFor(xhr)}`;
    error.hidden = false;
  });
})();
