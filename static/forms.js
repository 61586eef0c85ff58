// What every form that posts has in common: it is carried out once, it asks first if its button has data-confirm,
// and it gets back what was typed when the server refuses it.
"use strict";

(() => {
  const DOUBLE_CLICK_MS = 3000;
  const TYPED = "typed";
  const question = document.getElementById("question");
  const sent = new Map(); // by what was sent: its id, and when
  let current = null;

  const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16)).join("-");
  const hidden = ([name, value]) => Object.assign(document.createElement("input"), { type: "hidden", name, value });
  const describe = (value) => (value instanceof File ? [value.name, value.size] : value);

  // The dialog posts a copy, since a live update may replace the form while the question is open.
  function ask(button, action, values) {
    const form = question.querySelector("form");
    form.setAttribute("action", action);
    form.querySelector("[data-values]").replaceChildren(...values.map(hidden));
    form.querySelector("p").textContent = button.dataset.confirm;
    form.querySelector("[data-yes]").textContent = button.textContent;
    question.showModal();
  }

  function rememberTyped(form) {
    const fields = [...form.querySelectorAll("input[id]:not([type=password], [type=file]), select[id]")];
    const typed = fields.map(({ id, value, checked }) => [id, { value, checked }]);
    sessionStorage.setItem(TYPED, JSON.stringify({ page: location.pathname, typed }));
  }

  function restoreTyped() {
    const { page, typed } = JSON.parse(sessionStorage.getItem(TYPED) ?? "{}");
    sessionStorage.removeItem(TYPED);
    if (page !== location.pathname || !document.querySelector("main > .notice.error")) return;
    for (const [id, state] of typed) Object.assign(document.getElementById(id) ?? {}, state);
  }

  document.addEventListener("submit", (event) => {
    const { target: form, submitter: button } = event;
    if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
    const action = button?.getAttribute("formaction") ?? form.getAttribute("action");
    current = null;
    const values = [...new FormData(form, button)];
    if (action && !question.contains(form)) rememberTyped(form); // one that posts to its own page is filled in again
    if (button?.dataset.confirm) {
      event.preventDefault();
      return ask(button, action ?? location.href, values);
    }
    const own = values.filter(([name]) => name !== "csrfmiddlewaretoken");
    const key = JSON.stringify([action, own.map(([name, value]) => [name, describe(value)])]);
    const before = sent.get(key);
    if (before && Date.now() - before.at < DOUBLE_CLICK_MS) return event.preventDefault();
    sent.set(key, { id: before?.id ?? newId(), at: Date.now() });
    current = { form, id: sent.get(key).id };
  });

  // The id is made here, since the server may send one rendering of a form to several people.
  document.addEventListener("formdata", ({ target, formData }) => {
    if (current?.form === target) formData.set("submission", current.id);
  });

  question.querySelector("[data-no]").addEventListener("click", () => question.close());
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    sent.clear();
    question.close();
  });
  restoreTyped();
})();
