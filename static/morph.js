// Makes an element's content like that of a fresh copy by changing only what differs, so focus, selection and scroll stay.
// The algorithm is htmx 4's. Requests are still made by htmx 2, which loads next and takes over the name `htmx`.
// The hx-ignore on <body> keeps htmx 4 from acting on attributes.
"use strict";

const morph = (() => {
  let library;

  function isEdited(field) {
    if (field.options) {
      const options = [...field.options];
      if (field.multiple) return options.some((option) => option.selected !== option.defaultSelected);
      return field.selectedIndex > -1 && field.selectedIndex !== Math.max(0, options.findIndex((option) => option.defaultSelected));
    }
    if (field.type === "checkbox" || field.type === "radio") return field.checked !== field.defaultChecked;
    return field.value !== field.defaultValue;
  }

  function isLeftAlone(old, fresh) {
    if (old.hasAttribute("hx-preserve")) return old.id === fresh.id && old.getAttribute("action") === fresh.getAttribute("action");
    return old.matches("input, select, textarea") && old.name === fresh.name && (isEdited(old) || old.name === "request_id");
  }

  // A log loses lines at its start and gains them at its end. Setting the whole text would drop a selection in it.
  function append(text, wanted) {
    const start = wanted.slice(0, Math.min(200, text.length));
    for (let at = text.data.indexOf(start); at > -1; at = text.data.indexOf(start, at + 1)) {
      if (!wanted.startsWith(text.data.slice(at))) continue;
      text.deleteData(0, at);
      return text.appendData(wanted.slice(text.length));
    }
  }

  htmx.registerExtension("live", {
    init: (api) => (library = api),
    htmx_before_morph_node(old, { newNode: fresh }) {
      if (isLeftAlone(old, fresh)) return false;
      if (old.matches("input")) old.checked = fresh.checked;
      if (old.matches(".log > span") && old.firstChild instanceof Text) append(old.firstChild, fresh.textContent);
    },
    // Whether a section is open is the reader's choice. A section that is being inserted is still empty.
    htmx_before_morph_attr: (element, { attrName }) => attrName !== "open" || !element.hasChildNodes(),
  });

  return (element, fresh) => {
    const fragment = new DocumentFragment();
    fragment.append(...fresh.childNodes);
    library.morph(element, fragment, true);
  };
})();
