// A form marked data-upload sends all its chosen files end to end as one, with a list of their paths and sizes.
// A browser's own upload would drop the folders from their names, and cost the server an open file for each.
"use strict";

(() => {
  const inputs = (form) => [...form.querySelectorAll("input[name=files]")];
  const chosen = (form) => inputs(form).flatMap((input) => [...input.files]);

  document.addEventListener("change", ({ target: { form } }) => {
    if (!form?.matches("[data-upload]")) return;
    const files = chosen(form);
    const bytes = files.reduce((sum, file) => sum + file.size, 0);
    const fits = files.length <= Number(form.dataset.maxFiles) && bytes <= Number(form.dataset.maxBytes);
    inputs(form)[0].setCustomValidity(fits ? "" : `That is too much. ${form.dataset.upload}`);
  });

  document.addEventListener("formdata", ({ target: form, formData }) => {
    if (!form.matches("[data-upload]")) return;
    const files = chosen(form);
    formData.set("manifest", JSON.stringify(files.map((file) => [file.webkitRelativePath || file.name, file.size])));
    formData.set("files", new Blob(files), "files");
  });
})();
