module attributes {kiln.stage = "imported", kiln.opsets = #kiln.dict<{ai.onnx.ml = 4, "" = 21}>, kiln.source = {sha256 = "4925856249e73b296f769e4b5ca57c0b4542d8c0267a33723e0f41e880d6b551", name = "strings"}} {
  func.func @main_graph(%arg0: tensor<?x!onnx.String, #kiln.dims<"n">>) -> (!kiln.unknown, !kiln.unknown) attributes {input_names = ["words"], output_names = ["loud", "labels"]} {
    %0 = "onnx.Constant"() {value = dense<["!"]> : tensor<1x!onnx.String>} : () -> tensor<1x!onnx.String> loc("mark")
    %1 = "onnx.Concat"(%arg0, %0) {axis = 0, onnx.hints = [tensor<?x!onnx.String>]} : (tensor<?x!onnx.String, #kiln.dims<"n">>, tensor<1x!onnx.String>) -> !kiln.unknown loc("Concat#0")
    %2 = "onnx.LabelEncoder"(%arg0) {keys_strings = ["red", "grün"], values_int64s = [1, 2], onnx.domain = "ai.onnx.ml", onnx.hints = [tensor<?xi64, #kiln.dims<"n">>]} : (tensor<?x!onnx.String, #kiln.dims<"n">>) -> !kiln.unknown loc("LabelEncoder#1")
    return %1, %2 : !kiln.unknown, !kiln.unknown loc("strings")
  } loc("strings")
}
