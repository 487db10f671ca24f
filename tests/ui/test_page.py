"""Jobs and what they hand over, in a browser against a real server."""

import json
import re
import subprocess
import sys
import zipfile
from itertools import pairwise

import onnx
import pytest
from playwright.sync_api import expect

from support.page import (
    BRANCHES,
    HEADER,
    SMALL,
    binary,
    button,
    choose,
    copied,
    download,
    expect_status,
    node,
    open_tab,
    paste,
    run,
    snippet,
    start_new_job,
    unpack_bundle,
)
from support.programs import require_program
from support.server import Server
from support.server_jobs import start_frozen

# It refuses sizes of 1 and has an input of strings.
CHOOSY = f"""{HEADER}g (float[n, 1, h, w] x, string[n] s) => (float[n, 1, ?, ?] y, string[n] t) {{
  k = Constant<value = float[1, 1, 3, 3] {{1, 2, 3, 4, 5, 6, 7, 8, 9}}>()
  y = Conv(x, k)
  t = StringConcat(s, s)
}}"""


def test_sizes_and_target_change_without_an_upload(page):
    paste(page, SMALL)
    button(page, "Sizes and target").click()
    page.get_by_label("n", exact=True).fill("many")
    button(page, "Compile again").click()
    expect(page.get_by_role("alert")).to_contain_text("'many' is not a size")
    button(page, "Close").click()
    page.get_by_label("n", exact=True).fill("7")
    page.get_by_role("combobox", name="Target").select_option("aarch64")
    page.get_by_role("combobox", name="Platform").select_option("linux-musl")
    page.get_by_role("combobox", name="Precision").select_option("strict")
    with page.expect_request(lambda request: "from=" in request.url) as sent:
        button(page, "Compile again").click()
    assert sent.value.post_data is None
    expect(page.locator(".facts")).to_contain_text("aarch64 · linux-musl · strict · n=7")
    expect(page.locator("table")).to_contain_text("f32[7, 4]")
    expect(button(page, "pasted-aarch64-linux-musl-strict-n_7.so")).to_be_visible()


def test_only_with_debug_does_a_library_hold_the_exporters_paths(page, tmp_path):
    graph = "g (float[n] x, float[m] z) => (float[?] y) { y = Add(x, z) }"
    model = onnx.parser.parse_model(HEADER + graph)
    trace = 'File "/home/ann/secret/net.py", line 41, in forward\n    return x + z'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    choose(page, {"net.onnx": model.SerializeToString()})
    for has_debug, name in (True, "net-debug.so"), (False, "net.so"):
        button(page, "Sizes and target").click()
        expect(page.get_by_label("Debug")).to_be_checked(checked=not has_debug)
        page.get_by_label("Debug").set_checked(has_debug)
        start_new_job(page, button(page, "Compile again"))
        assert (b"secret/net.py" in download(page, name, tmp_path).read_bytes()) == has_debug


def test_the_snippets_run_as_they_are(page, server, tmp_path):
    choose(page, {"it's small.onnx": binary(CHOOSY)})
    library = download(page, "it_s_small.so", tmp_path).read_bytes()
    unpack_bundle(page, tmp_path)
    assert download(page, "Python wheel", tmp_path).match("it_s_small-0+h*-py3-none-*.whl")
    with zipfile.ZipFile(download(page, "For ONNX Runtime", tmp_path)) as archive:
        assert sorted(archive.namelist()) == ["model.onnx", "model.so"]
        archive.extractall(tmp_path / "op")
    printed = run(tmp_path / "op", sys.executable, "-c", snippet(page, "ONNX Runtime"))
    assert printed == "y (1, 1, 14, 14)\nt (1,)\n"

    only_numpy = "import sys; sys.modules.update(onnxkiln=None, ml_dtypes=None)\n"
    printed = run(tmp_path, sys.executable, "-c", only_numpy + snippet(page, "Python"))
    assert printed == "y (1, 1, 14, 14)\nt (1,)\n"
    require_program("cc")
    (tmp_path / "main.c").write_text(code := snippet(page, "C"))
    assert run(tmp_path, "sh", "-c", code.split("\n")[1].removeprefix("//")) == "196 elements\n"

    require_program("curl")
    (tmp_path / "it_s_small.so").unlink()
    run(tmp_path, "sh", "-c", commands := snippet(page, "curl"))
    server.http.delete(f"/v1/jobs/{re.search(r'jobs/(.{32})', page.url)[1]}")
    with pytest.raises(subprocess.CalledProcessError):
        run(tmp_path, "sh", "-c", commands)
    assert (tmp_path / "it_s_small.so").read_bytes() == library


def test_the_snippet_for_webassembly_runs_in_node(page, server, tmp_path):
    node = require_program("node")
    job = server.finished(server.submit(CHOOSY, target="wasm32"))
    page.goto(f"{server.url}/#/jobs/{job['id']}")
    expect(button(page, "model-wasm32.wasm")).to_be_visible()
    unpack_bundle(page, tmp_path)
    (tmp_path / "main.mjs").write_text(snippet(page, "JavaScript"))
    assert run(tmp_path, node, "main.mjs") == "y [ 1, 1, 14, 14 ]\nt [ 1 ]\n"


def test_try_it_out_gives_the_library(page, server):
    page.goto(f"{server.url}/docs")
    page.get_by_text("Compile a model, and wait").click()
    button(page, "Try it out").click()
    expect(page.locator(".parameter__name", has_text="tolerance")).to_have_count(1)
    model = {"name": "m.onnx", "mimeType": "", "buffer": binary(SMALL)}
    page.locator("tr[data-property-name=model] input[type=file]").set_input_files(model)
    with page.expect_response(re.compile("v1/compile")) as reply:
        button(page, "Execute").click()
    assert reply.value.status == 200, reply.value.text()
    expect(page.get_by_role("link", name="Download file")).to_have_attribute("download", "m.so")


def test_the_text_example_of_try_it_out_compiles(page, server):
    page.goto(f"{server.url}/docs")
    page.get_by_text("Compile a model, and wait").click()
    button(page, "Try it out").click()
    page.get_by_label("Request content type").select_option("text/plain")
    expect(page.locator("textarea.body-param__text")).to_have_value(re.compile("^<ir_version"))
    with page.expect_response(re.compile("v1/compile")) as reply:
        button(page, "Execute").click()
    assert reply.value.status == 200, reply.value.text()


def test_a_snippet_passes_no_zeros_as_divisors_or_shapes(page, tmp_path):
    ports = "(float[2, 3] x, int64[2] s, int32[3] a, int64[3] d) => (float[?, ?] y, int32[3] q)"
    paste(page, f"{HEADER}g {ports} {{ y = Reshape(x, s) e = Cast<to = 6>(d) q = Div(a, e) }}")
    unpack_bundle(page, tmp_path)
    assert (
        run(tmp_path, sys.executable, "-c", code := snippet(page, "Python")) == "y (1, 6)\nq (3,)\n"
    )
    assert '"a": np.zeros' in code and '"d": np.resize(np.array([1]' in code


def test_a_download_says_if_a_later_compiler_made_it(page, tmp_path):
    headers = {"Onnxkiln-Warning": "recompiled by onnxkiln 9"}
    page.route("**/artifacts/so", lambda route: route.fulfill(body="x", headers=headers), times=1)
    paste(page, SMALL)
    download(page, "pasted.so", tmp_path)
    expect(page.locator(".toast")).to_contain_text("was recompiled by onnxkiln 9")


def test_namesakes_are_told_apart_and_a_job_is_kept(page, server):
    job = server.finished(server.submit(files={"model": ("model.onnx", binary(SMALL))}))
    server.http.post(f"/v1/jobs/{job['id']}/share")
    page.reload()
    expect(page.locator(".job-row").first).to_contain_text(re.compile(r"shared.*x f32\[n, 4\]"))
    page.locator(".job-row").first.click()
    expect(button(page, f"model-{job['id'][-6:]}.so")).to_be_visible()
    prompts = []
    page.once("dialog", lambda dialog: (prompts.append(dialog.message), dialog.dismiss()))
    button(page, "Delete").click()
    assert "x f32[n, 4]" in prompts[0]
    button(page, "Keep past").click()
    expect(button(page, "Kept")).to_have_attribute("aria-pressed", "true")
    assert server.job(job["id"])["kept"]


def test_the_options_of_a_cancelled_job_open_at_once_and_start_with_the_target(page, server):
    inputs = ", ".join(f"float[n] past{n}" for n in range(60))
    text = f"{HEADER}g ({inputs}) => (float[n] y) {{ y = Neg(past0) }}"
    blocker, _ = start_frozen(server)
    id = server.submit(text, emit="tensor", dim="n=3")
    page.goto(f"{server.url}/#/jobs/{id}")
    expect(page.locator(".facts")).to_contain_text("n=3")
    button(page, "Cancel").click()
    button(page, "Sizes and target").click()
    expect(page.get_by_label("n", exact=True)).to_have_value("3")
    server.http.delete(f"/v1/jobs/{blocker}")
    expect(page.get_by_text("54 more")).to_be_visible()
    expect(page.get_by_role("combobox", name="Target")).to_be_in_viewport()


def test_the_preparation_of_a_platform_is_a_step_before_the_link(page, server):
    job = server.finished(server.submit(SMALL, emit="tensor"))
    job |= {"status": "running", "stage": "preparing windows"}
    page.route(f"**/{job['id']}", lambda route: route.fulfill(json=job), times=1)
    page.route(f"**/{job['id']}/events", lambda it: it.fulfill(body=f"data: {json.dumps(job)}\n\n"))
    page.goto(f"{server.url}/#/jobs/{job['id']}")
    expect(page.locator(".steps li:not(.done)")).to_have_text(["preparing windows", "obj", "so"])


def test_an_upload_that_is_cancelled_after_its_last_byte_leaves_no_job(page, server):
    held = []
    page.route("**/v1/jobs?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/jobs?*"):
        paste(page, SMALL)
    button(page, "Cancel").click()
    with page.expect_response(lambda reply: reply.request.method == "DELETE") as removal:
        held[0].continue_()
    assert server.http.get(removal.value.url).status_code == 404


def test_the_profile_leads_to_the_nodes(page):
    button(page, "Custom operator").click()
    open_tab(page, "Profile")
    button(page, "Verify and profile").click()
    expect(page.locator(".reports .chip")).to_have_text("matches")
    start_new_job(page, button(page, "Profile again"))
    expect(page.locator(".facts")).not_to_contain_text("cache")
    open_tab(page, "Result")
    expect(page.locator("#panel-result .notice")).to_contain_text("has timers")
    open_tab(page, "Profile")
    page.locator(".kernels button").filter(has=page.locator('[title*="mean"]')).first.click()
    expect(page.locator(".inspector")).to_contain_text("mean")


def test_what_cannot_be_shown_says_why(page, server):
    choose(page, {"model.onnx": b"\x00\x01 not a model"})
    expect(page.locator(".problem.error")).to_be_visible()
    expect(page.get_by_text("There is no graph to draw")).to_be_visible()
    address = page.url
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.locator(".drop-zone")).to_be_visible()
    page.goto(address)
    expect(page.get_by_text("Job not found")).to_be_visible()

    page.route("**/v1/jobs?*", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="See the recent jobs").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    server.submit(SMALL, emit="imported")
    button(page, "Try again").click()
    expect(page.locator(".job-row").first).to_be_visible()


def test_it_fits_a_narrow_window_and_keeps_its_theme(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    button(page, "Dark theme").click()
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    button(page, "Light theme").wait_for()
    assert background() != light
    paste(page, SMALL)
    for name in ("Result", "Graph", "Stages", "Profile", "Precision", "Edit"):
        open_tab(page, name)
        expect(page.locator(".spinner:visible")).to_have_count(0)
        for part in ("body", "main"):
            assert page.locator(part).evaluate("part => part.scrollWidth") <= 360, name


def test_a_token_is_asked_for_and_a_job_shared_with_another(page, tmp_path):
    token, other = "a-token-for-this-test", "that-of-a-colleague"
    with Server(tmp_path / "data", tokens=f"{token},{other}") as guarded:
        page.goto(guarded.url)
        for attempt in ("wrong", token):
            page.get_by_label("API token").fill(attempt)
            page.keyboard.press("Enter")
            shown = "No jobs yet" if attempt == token else "refused that token"
            expect(page.get_by_text(shown)).to_be_visible()
        page.reload()
        paste(page, BRANCHES)
        expect(page.locator(".node.failed")).to_be_visible()
        expect(page.locator(".token-function").first).to_be_visible()
        node(page, "w").click()
        address = copied(page, "Share")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.body.scrollWidth") <= 360
        button(page, "Sign out").click()
        page.get_by_label("API token").fill(other)
        page.keyboard.press("Enter")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        page.goto(address)
        expect(page.locator(".node.selected .title")).to_have_text("w")
        expect(page.locator(".facts")).to_contain_text("shared with you")
        expect(page.get_by_role("button", name="Delete")).to_have_count(0)


def test_a_running_job_shows_its_stage_and_is_cancelled(page, server):
    # Each layer has a size of its own, so that this is a thousand kernels: a long compile.
    layers = "\n".join(
        f"c{b} = Concat<axis = 0>(v{a}, v0) v{b} = Softmax(c{b})" for a, b in pairwise(range(1000))
    )
    choose(page, {"slow.onnx": binary(f"{HEADER}g (float[n] v0) => (float[?] v999) {{{layers}}}")})
    expect(page.locator(".steps .done").first).to_have_text("imported")
    address = page.url
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator(".job-row .chip").first).to_have_text("running")
    server.http.post(f"/v1/jobs/{address.rpartition('/')[2]}/cancel")
    expect(page.locator(".job-row .chip").first).to_have_text("cancelled")
    page.goto(address)
    button(page, "Sizes and target").click()
    expect(page.get_by_label("n", exact=True)).to_be_visible()
    start_new_job(page, page.get_by_role("dialog").get_by_role("button", name="Compile again"))
    page.locator("main").get_by_role("button", name="Cancel").click()
    expect_status(page, "cancelled")
