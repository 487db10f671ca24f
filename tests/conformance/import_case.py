"""Writes cases as text: python tests/conformance/import_case.py FOLDER...

A folder has model.onnx, ONNX's test_data_set_N folders, and a case.json with `about`, `expect`
(`run` or `runtime_error`), and perhaps `oracle` and `query`. support/cases.py describes the result.
Where a run must fail, fill in its `error` afterwards.
"""

import difflib
import json
import sys
from pathlib import Path
from urllib.parse import parse_qs

import onnx

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.cases import FOLDER, tensor_words

WIDTH = 100


def import_case(folder):
    facts = json.loads((folder / "case.json").read_text("utf-8"))
    if facts["expect"] not in ("run", "runtime_error"):
        sys.exit(f"{folder.name} does not compile, so it belongs with the tests of diagnostics")
    model = onnx.load(folder / "model.onnx")
    text = onnx.printer.to_text(model).replace(" \n", "\n")
    lines = [f"{key} = {quoted(facts[key])}" for key in ("about", "oracle") if key in facts]
    for name, values in parse_qs(facts.get("query", "")).items():
        lines.append(
            f"options.{name} = {quoted(values if name in ('shape', 'dim') else values[0])}"
        )
    lines += ["model = '''", text, "'''"]
    for data in numbered(folder.glob("test_data_set_*")):
        lines += ["", "[[runs]]", *tensor_list(data, "input")]
        lines += tensor_list(data, "output") if facts["expect"] == "run" else ['error = "FILL IN"']
    path = FOLDER / f"{folder.name}.toml"
    path.write_text("\n".join([*lines, ""]), "utf-8")
    if lost := list(differences(model, onnx.parser.parse_model(text))):
        print(f"{path}: ONNX's printer lost this, so add it by hand:", *lost, sep="\n")
    return not lost


def quoted(value):
    return json.dumps(value, ensure_ascii=False)


def numbered(paths):
    return sorted(paths, key=lambda path: int(path.stem.rpartition("_")[2]))


def tensor_list(data, kind):
    lines = [f"{kind}s = ["]
    for file in numbered(data.glob(f"{kind}_*.pb")):
        first, *words = tensor_words(onnx.numpy_helper.to_array(onnx.load_tensor(file)))
        rows = [first]
        for word in words:
            if len(rows[-1]) + len(word) > WIDTH - 12:
                rows.append("   ")
            rows[-1] += f" {word}"
        text = "\n".join(rows)
        quote = "'''" if len(rows) > 1 or "'" in text else "'"
        lines.append(f"  {quote}{text}{quote},")
    return [*lines, "]"]


def differences(*models):
    """Between two models, but for empty fields and the field that holds a tensor's elements."""
    dumps = [str(normalised(model)).splitlines() for model in models]
    for line in difflib.ndiff(*dumps):
        if line[0] in "+-" and not line.endswith(': ""'):
            yield line


def normalised(message):
    if isinstance(message, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(message)
        message.CopyFrom(onnx.numpy_helper.from_array(array, message.name))
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                normalised(part)
    return message


if __name__ == "__main__":
    complete = [import_case(Path(folder)) for folder in sys.argv[1:]]
    sys.exit(not all(complete))
