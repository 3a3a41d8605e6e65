"""Exported programs in headless Chromium."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from rgtensor import Program, Tensor, Variable, export

from tests import EXAMPLES
from tests.checks import assert_close, import_optional
from tests.exporting import cases, runtimes
from tests.fuzz import exports
from tests.processes import run_python
from tests.stored import every_operation


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with runtimes.chromium(tmp_path_factory.getbasetemp()) as browser:
        yield browser


def outcome(page, body):
    """What an async function that has `load` gives, or its error's message."""
    start = "const { load } = await import('./rgtensor.js');"
    return page.evaluate(f"() => (async () => {{ {start} {body} }})().catch((error) => error.message)")


@pytest.fixture
def page(browser, tmp_path):
    scale, rows, at = Tensor([2, 3]), Variable("n", 1, 4).bind(1), Variable("at", 0, 1).bind(0)
    export(lambda x, at: x * scale[at], Tensor.empty(rows, 2, dtype="int32"), at).save_for_web(tmp_path)
    with browser.open(tmp_path) as page:
        yield page


@pytest.mark.parametrize("case", cases.ALL, ids=lambda case: case.__name__)
def test_each_kind_of_program(browser, case, tmp_path):
    program, calls, expected = case()
    cases.check(browser(program, calls, tmp_path), expected)


def test_the_file_of_version_1(browser, tmp_path):
    found = browser(Program.load(every_operation.FIRST_VERSION), every_operation.CALLS, tmp_path)
    cases.check(found, [every_operation.expected(call) for call in range(2)])


def test_random_programs(browser, tmp_path):
    programs = itertools.filterfalse(exports.has_doubles, map(exports.program_of, itertools.count()))
    assert not list(exports.failures(itertools.islice(programs, 15), tmp_path, None, browser))


def test_a_weight_larger_than_a_binding(browser, tmp_path):
    table = np.zeros((33 << 10, 1 << 10), np.float32)
    table[[0, 32767, 32768, -1], 5] = 1, 2, 3, 4
    weight, rows = Tensor(table), np.int32([32768, 0, len(table) - 1, 7, 32767])
    ((found,),) = browser(export(lambda rows: weight[rows].sum(1), rows), [[rows]], tmp_path)
    assert_close(found, [3, 1, 4, 0, 2])


def test_loading_reports_its_progress(page):
    body = "const seen = []; const { inputs } = await load('./', { onProgress: (own) => seen.push(own) });"
    seen, inputs = outcome(page, f"{body} return [seen, inputs]")
    loaded = [each["loaded"] for each in seen]
    assert loaded == sorted(loaded) and (loaded[0], loaded[-1]) == (0, seen[0]["total"]) and len(loaded) > 2
    assert inputs[0] == {"name": "x", "dtype": "int32", "shape": ["n", 2]}


def test_a_bad_call_is_named_and_the_next_one_works(page):
    calls = {
        "": "takes 2 inputs (x, at), not 0",
        "[1, 2], 0": "x must be { data, shape }",
        "{ data: new Float32Array(2), shape: [1, 2] }, 0": "x has the dtype int32, and needs a Int32Array",
        "{ data: [1, 0.5], shape: [1, 2] }, 0": "cannot hold 0.5",
        "{ data: [1, 2 ** 31], shape: [1, 2] }, 0": "cannot hold 2147483648",
        "{ data: [1], shape: [1, 2] }, 0": "has 1 numbers, and its shape needs 2",
        "{ data: [1, 2], shape: [2, 1] }, 0": "x must have the shape [n, 2] with n = 2 and at = 0, not [2, 1]",
        "{ data: new Int32Array(10), shape: [5, 2] }, 0": "with n from 1 to 4, not [5, 2]",
        "{ data: [1, 2], shape: [1, 2] }, 2": "at must be from 0 to 1, not 2",
    }
    outcome(page, "window.program = await load('./')")
    for inputs, message in calls.items():
        assert message in outcome(page, f"await program.run({inputs})")
    assert outcome(page, "return [...(await program.run({ data: [1, 2], shape: [1, 2] }, 1))[0].data]") == [3, 6]
    assert "disposed" in outcome(page, "await program.dispose(); await program.run()")


def test_a_lost_gpu_is_reported(page):
    body = """const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const program = await load('./', { device }); device.destroy(); await device.lost;
        await program.run({ data: [1, 2], shape: [1, 2] }, 1)"""
    assert "the GPU was lost" in outcome(page, body)


@pytest.mark.parametrize(
    "script", ["delete Navigator.prototype.gpu", "GPU.prototype.requestAdapter = async () => null"]
)
def test_a_browser_without_webgpu_is_told_so(browser, page, tmp_path, script):
    with browser.open(tmp_path, script) as plain:
        assert outcome(plain, "await load('./')").startswith("This browser has no WebGPU")


@pytest.mark.parametrize("pattern", ["program.json", "plan-*", "weights-*"])
def test_damaged_files_are_named(page, tmp_path, pattern):
    whole = (path := next(tmp_path.glob(pattern))).read_bytes()
    for damaged in (whole[:-1], whole + b"1", b"?" + whole[1:]):
        path.write_bytes(damaged)
        assert f"{path.name} is " in outcome(page, "await load('./')")
    path.unlink()
    assert f"{path.name}: the server answered 404" in outcome(page, "await load('./')")


def test_names_stay_text(browser, tmp_path):
    name = '</script>`${window.ran = 1}`"\\\n*/ é'
    weights, rows = {name: Tensor([2.0])}, Variable(name, 1, 2).bind(1)
    export(lambda **named: {name: named[name] * weights[name]}, **{name: Tensor.empty(rows)}).save_for_web(tmp_path)
    body = "const own = await load('./'), [y] = await own.run({ data: [4], shape: [1] });"
    with browser.open(tmp_path) as page:
        found = outcome(page, f"{body} return [own.outputs, y.data[0], window.ran]")
    assert found == [[{"name": name, "dtype": "float32", "shape": [name]}], 8, None]


def test_a_failed_check_is_raised(browser, tmp_path):
    model = cases.onnx_lookup()
    with pytest.raises(Exception, match="not among the 3 entries"):
        browser(export(lambda rows: model(rows=rows), np.array([0])), [[np.array([3])]], tmp_path)


def test_saving_again_leaves_only_the_new_program_and_other_files(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for weight in (Tensor([1.0]), Tensor([2.0, 3.0])):
        export(lambda weight=weight: weight + 1).save_for_web(tmp_path)
    names = sorted(path.name.partition("-")[0] for path in tmp_path.iterdir())
    assert names == ["index.html", "plan", "program.json", "rgtensor.d.ts", "rgtensor.js", "weights"]


def test_the_declarations_type_the_manuals_example(tmp_path):
    if not (shutil.which("tsc") or os.environ.get("REQUIRE_PLAYWRIGHT")):
        pytest.skip("TypeScript is not installed")
    export(lambda: Tensor(1)).save_for_web(tmp_path)
    example = (EXAMPLES.parent / "docs/export.md").read_text("utf-8").partition("```js")[2].partition("```")[0]
    (tmp_path / "page.ts").write_text(f"{example}\n// @ts-expect-error\nprogram.run('text');\nexport {{}};")
    options = ["--noEmit", "--strict", "--skipDefaultLibCheck", "--target", "es2022", "--module", "es2022"]
    checked = subprocess.run(["tsc", *options, "page.ts"], cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def arc(x, y, width, height, start, end):
    angles = np.radians(np.linspace(start, end, 12))
    return list(zip(x + width * np.cos(angles), y - height * np.sin(angles)))


STROKES = {
    0: arc(140, 140, 60, 95, 90, 450),
    1: [(60, 30), (55, 150)],
    7: [(70, 60), (210, 60), (120, 240)],
    3: arc(130, 95, 55, 45, 150, -90) + arc(130, 190, 62, 50, 90, -150),
}


def test_the_digit_page_reads_what_is_drawn(browser, tmp_path):
    run_python(EXAMPLES / "mnist.py", "--steps", "200", "--page", tmp_path)
    with browser.open(tmp_path, viewport={"width": 700, "height": 480}) as page:
        page.get_by_text("runs here on WebGPU").wait_for()
        corner = page.locator("canvas").bounding_box()
        for digit, points in STROKES.items():
            page.get_by_text("Clear").click()
            for at, (x, y) in enumerate(points):
                page.mouse.move(corner["x"] + x, corner["y"] + y)
                if at == 0:
                    page.mouse.down()
            page.mouse.up()
            assert page.locator("#guess[aria-busy=false]").text_content() == str(digit)


@pytest.mark.skipif(not os.environ.get("ALL_EXPORTS"), reason="it takes minutes: run make test-peers")
def test_the_chat_page_answers_as_python_does(browser, tmp_path):
    tokenizer = import_optional("pretrained").Pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").tokenizer()
    questions, options = (
        ["What is the capital of France?", "And of <b>Italy</b>?"],
        ["--quantize", "int8", "--tokens", "12"],
    )
    run_python(EXAMPLES / "chat_page.py", tmp_path, *options)
    import chat

    direct = chat.Conversation(chat.open_model("HuggingFaceTB/SmolLM2-135M-Instruct"), 256, "int8")
    answers = ["".join(direct.reply(text, 12, lambda scores: int(scores.argmax()))) for text in questions]
    with browser.open(tmp_path, viewport={"width": 700, "height": 480}) as page:
        page.set_default_timeout(900_000)
        for text in questions:
            page.get_by_label("Message").fill(text)
            page.get_by_label("Message").press("Enter")
        page.locator("fieldset:enabled").wait_for()
        assert page.locator("#log p").all_text_contents() == [*itertools.chain(*zip(questions, answers))]

        texts = ["It's 2026:  naïve\tcafés,\n\n 你好 🙂 x²  ", Path(__file__).read_text("utf-8")]
        body = """const { Tokenizer } = await import('./tokenizer.js');
            const own = new Tokenizer((await (await fetch('chat.json')).json()).tokenizer);
            return %s.map((text) => [own.encode(text), own.encode(text).map(own.decoder()).join('')])"""
        assert outcome(page, body % json.dumps(texts)) == [[tokenizer.encode(text).ids, text] for text in texts]
