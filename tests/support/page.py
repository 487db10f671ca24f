"""Small models, and the steps that a user of the web page takes."""

import base64
import re
import subprocess
import zipfile
from contextlib import suppress

import numpy as np
import onnx
from onnx import numpy_helper
from playwright.sync_api import expect

from support.server import clean_environment, wait_until

WEIGHT = np.arange(200, dtype=np.float32)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "mine" : 1]>\n'
SMALL = f"""{HEADER}g (float[n, 4] x) => (float[n, 4] y) {{
  [flip] t = Neg(x)
  [squash] y = Softmax<axis = 1>(t)
}}"""
BRANCHES = f"""{HEADER}g (bool c, float[2, 11] x, float[13, 4] w) => (float[?, ?] y) {{
  [choose] y = If<
    then_branch = a () => (float[?, ?] p) {{ [keep] p = Abs(x) }},
    else_branch = b () => (float[?, ?] q) {{
      [product] q = MatMul(x, w)
    }}
  >(c)
}}"""
_DROP_ENTRIES = """(dropped) => {
    const file = ({ name, content }) => new File([Uint8Array.fromBase64(content)], name);
    const entry = (folder) => (it) => ({
        name: it.name,
        fullPath: `${folder}/${it.name}`,
        isFile: !it.children,
        isDirectory: Boolean(it.children),
        file: (take) => take(file(it)),
        createReader: () => {
            const unread = it.children.map(entry(`${folder}/${it.name}`));
            return { readEntries: (take) => take(unread.splice(0)) };
        },
    });
    const items = dropped.map((it) => ({
        webkitGetAsEntry: () => entry("")(it),
        getAsFile: () => it.children ? null : file(it),
    }));
    const event = Object.assign(new Event("drop"), { dataTransfer: { types: ["Files"], items } });
    document.dispatchEvent(event);
}"""


def binary(text):
    return onnx.parser.parse_model(text).SerializeToString()


def button(page, name):
    return page.get_by_role("button", name=name).first


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def node(page, name):
    return page.locator(".node").filter(has=page.locator(f'title:text-is("{name}")'))


def marked(scope, kind="marked"):
    return scope.locator(f".line.{kind}:visible")


def expect_status(page, status):
    expect(page.locator(".title-bar > span.chip")).to_have_text(status)


def choose(page, files):
    page.locator("#model").set_input_files(
        [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    )


def paste(page, text):
    page.get_by_label("Model text").fill(text)
    button(page, "Compile text").click()


def start_new_job(page, control):
    job = re.search(r"jobs/\w+", page.url)[0]
    control.click()
    expect(page).not_to_have_url(re.compile(job))
    expect(page).to_have_url(re.compile("jobs/"))


def download(page, name, folder):
    if is_firefox(page):  # whose events Playwright ignores for a download from a blob
        button(page, name).click()
        saved = wait_until(lambda: _whole_file_in(page.downloads))
        return saved.replace(folder / saved.name)
    with page.expect_download() as started:
        button(page, name).click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def _whole_file_in(folder):
    """Firefox writes a `.part`, which then takes the place of an empty file."""
    with suppress(FileNotFoundError):
        whole = (each for each in folder.iterdir() if each.suffix != ".part")
        return next((each for each in whole if each.stat().st_size), None)


def copied(page, name):
    """What the button puts on the clipboard."""
    control = page.get_by_role("button", name=name, exact=True)
    control.click()
    expect(control).not_to_have_attribute("aria-busy", "true")
    return page.evaluate("navigator.clipboard.readText()")


def editor(page, side=0):
    return page.locator(".code-editor").nth(side)


def text_in(editor):
    editor.locator(".ace_line").first.wait_for(state="attached")
    return editor.evaluate("it => it.env.editor.getValue()")


def replace(editor, old, new):
    """Selects `old`, and types over it."""
    wait_until(lambda: old in text_in(editor))
    editor.evaluate("(it, old) => { it.env.editor.find(old); it.env.editor.focus(); }", old)
    editor.page.keyboard.insert_text(new)


def with_weights(text, *names):
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(WEIGHT, name) for name in names)
    return model


def is_firefox(page):
    return page.context.browser.browser_type.name == "firefox"


def drop(page, *paths):
    """Through the browser itself, as only that can drop a folder; on the bar, which stays."""
    if is_firefox(page):  # WebDriver has no such command, so the entries are stand-ins
        page.evaluate(_DROP_ENTRIES, list(map(_entry, paths)))
        return
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": type, "x": 400, "y": 20, "data": data})


def _entry(path):
    if path.is_dir():
        return {"name": path.name, "children": list(map(_entry, path.iterdir()))}
    return {"name": path.name, "content": base64.b64encode(path.read_bytes()).decode()}


def job_of(page):
    return re.search(r"jobs/(\w+)", page.url)[1]


def snippet(page, title):
    page.get_by_role("button", name=title, exact=True).click()
    return copied(page, "Copy")


def unpack_bundle(page, folder):
    with zipfile.ZipFile(download(page, "Bundle", folder)) as bundle:
        bundle.extractall(folder)


def run(folder, *command):
    return subprocess.check_output(command, cwd=folder, env=clean_environment(), text=True)
