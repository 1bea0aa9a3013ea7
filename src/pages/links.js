// The pages link to each other's Markdown files, as a git host needs. Rustdoc leaves such links alone, so this
// points each at its page's module. `modules` lists those, and `manual` is the path to their folder.
for (const link of document.currentScript.parentElement.querySelectorAll("a[href]")) {
    const [path, anchor = ""] = link.getAttribute("href").split("#");
    if (path === "" || path.includes(":") || path.endsWith(".html")) continue;
    const name = path.split("/").pop().replace(".md", "").replaceAll("-", "_").toLowerCase();
    const module = modules.find(module => module.slice("p00_".length) === name);
    if (module) link.setAttribute("href", `${manual}${module}/index.html#${anchor}`);
    else link.replaceWith(...link.childNodes); // Rustdoc has no copy of this file.
}
