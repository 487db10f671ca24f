module attributes {kiln.stage = "inferred", kiln.opsets = #kiln.dict<{ai.onnx.ml = 4, "" = 21}>, kiln.source = {sha256 = "4925856249e73b296f769e4b5ca57c0b4542d8c0267a33723e0f41e880d6b551", name = "strings"}, kiln.signature = {inputs = [{name = "words", kind = "tensor", dtype = 8, dims = ["n"]}], outputs = [{name = "loud", kind = "tensor", dtype = 8, dims = ["n + 1"]}, {name = "labels", kind = "tensor", dtype = 7, dims = ["n"]}]}} {
  func.func @main_graph(%arg0: tensor<?x!onnx.String, #kiln.dims<"n">>) -> (tensor<?x!onnx.String, #kiln.dims<"n + 1">>, tensor<?xi64, #kiln.dims<"n">>) attributes {input_names = ["words"], output_names = ["loud", "labels"]} {
    %0 = "onnx.Constant"() {value = dense<["!"]> : tensor<1x!onnx.String>} : () -> tensor<1x!onnx.String> loc("mark")
    %1 = "onnx.Concat"(%arg0, %0) {axis = 0} : (tensor<?x!onnx.String, #kiln.dims<"n">>, tensor<1x!onnx.String>) -> tensor<?x!onnx.String, #kiln.dims<"n + 1">> loc("Concat#0")
    %2 = "onnx.LabelEncoder"(%arg0) {keys_strings = ["red", "grün"], values_int64s = [1, 2], onnx.domain = "ai.onnx.ml"} : (tensor<?x!onnx.String, #kiln.dims<"n">>) -> tensor<?xi64, #kiln.dims<"n">> loc("LabelEncoder#1")
    return %1, %2 : tensor<?x!onnx.String, #kiln.dims<"n + 1">>, tensor<?xi64, #kiln.dims<"n">> loc("strings")
  } loc("strings")
}
