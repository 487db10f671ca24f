module attributes {kiln.stage = "imported", kiln.opsets = #kiln.dict<{my = 1, "" = 21}>, kiln.source = {sha256 = "db5107f1b27d38692fcedef6b6fdaf3ba3480cd865b31d74f6adc278a674c0a5", name = "functions"}} {
  func.func @main_graph(%arg0: tensor<?x3xf32, #kiln.dims<"n", 3>>) -> (!kiln.unknown, !kiln.unknown) attributes {input_names = ["x"], output_names = ["given", "default"]} {
    %0 = "onnx.Leak"(%arg0) {slope = 0.25 : f32, onnx.domain = "my", onnx.hints = [tensor<?x3xf32, #kiln.dims<"n", 3>>]} : (tensor<?x3xf32, #kiln.dims<"n", 3>>) -> !kiln.unknown loc("Leak#0")
    %1 = "onnx.Leak"(%arg0) {onnx.domain = "my", onnx.hints = [tensor<?x3xf32, #kiln.dims<"n", 3>>]} : (tensor<?x3xf32, #kiln.dims<"n", 3>>) -> !kiln.unknown loc("Leak#1")
    return %0, %1 : !kiln.unknown, !kiln.unknown loc("functions")
  } loc("functions")
  func.func @"my::Leak"(%arg0: !kiln.unknown) -> !kiln.unknown attributes {input_names = ["a"], output_names = ["c"], onnx.name = "Leak", onnx.domain = "my", onnx.overload = "", onnx.attributes = [], kiln.opsets = #kiln.dict<{my = 1, "" = 21}>, onnx.defaults = {slope = 0.5 : f32}} {
    %0 = "onnx.LeakyRelu"(%arg0) {alpha = {ref = "slope"}} : (!kiln.unknown) -> !kiln.unknown loc("LeakyRelu#0")
    %1 = "onnx.Twice"(%0) {onnx.domain = "my"} : (!kiln.unknown) -> !kiln.unknown loc("Twice#1")
    return %1 : !kiln.unknown loc("Leak")
  } loc("Leak")
  func.func @"my::Twice"(%arg0: !kiln.unknown) -> !kiln.unknown attributes {input_names = ["a"], output_names = ["b"], onnx.name = "Twice", onnx.domain = "my", onnx.overload = "", onnx.attributes = [], kiln.opsets = #kiln.dict<{"" = 21}>, onnx.defaults = {}} {
    %0 = "onnx.Add"(%arg0, %arg0) : (!kiln.unknown, !kiln.unknown) -> !kiln.unknown loc("Add#0")
    return %0 : !kiln.unknown loc("Twice")
  } loc("Twice")
}
