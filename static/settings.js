// The settings dialog. Each part marked data-draft follows the server until it is touched, and is then left alone
// until the dialog closes. Only touched parts are saved.
"use strict";

(() => {
  const dialog = document.getElementById("settings");
  const form = document.getElementById("settings-draft");
  const error = document.getElementById("settings-error");
  const runnersError = document.getElementById("runners-error");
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
    error.hidden = runnersError.hidden = true;
  }

  // The button that opens it may be replaced by a live update.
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

  // Notes what the server has now, and says whether the part should show it.
  function follows(part, sent) {
    if (!saved.has(part.id)) return true;
    const fresh = sent.cloneNode(true);
    const changed = fresh.innerHTML !== saved.get(part.id).innerHTML;
    const touched = part.hasAttribute("data-touched");
    saved.set(part.id, fresh);
    // A part that comes back empty was not changed: this person is no longer an editor.
    if (changed && touched && fresh.childElementCount) part.querySelector("[data-overtaken]").hidden = false;
    return changed && !touched;
  }

  form.addEventListener("live:beforePatch", (event) => follows(event.target, event.detail.fresh) || event.preventDefault());
  form.addEventListener("htmx:oobBeforeSwap", ({ target, detail }) => (detail.shouldSwap = follows(target, detail.fragment.firstElementChild)));

  form.addEventListener("htmx:configRequest", ({ detail }) => {
    for (const part of parts("[data-touched]")) detail.formData.append("touched", part.dataset.draft);
  });
  form.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
    if (xhr.status === 200 && !wasSignedOut(xhr)) return dialog.close();
    error.textContent = `Not saved. ${reasonForFailure(xhr)}`;
    error.hidden = false;
  });

  // A machine's tick is saved at once, and is undone if that fails.
  document.getElementById("settings-runners").addEventListener("htmx:afterRequest", ({ detail: { xhr, requestConfig } }) => {
    runnersError.hidden = xhr.status === 200 && !wasSignedOut(xhr);
    if (runnersError.hidden) return;
    requestConfig.elt.checked = requestConfig.elt.defaultChecked;
    runnersError.textContent = `Not saved. ${reasonForFailure(xhr)}`;
  });
})();
