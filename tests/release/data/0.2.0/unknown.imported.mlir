module attributes {kiln.stage = "imported", kiln.opsets = #kiln.dict<{my = 1, "" = 21}>, kiln.source = {sha256 = "931f57a7b8b94b4892f5bbe9a7ba9ac2171e69a43bcd251fda02abf659bb55d2", name = "unknown"}} {
  func.func @main_graph(%arg0: tensor<2xf32>) -> !kiln.unknown attributes {input_names = ["x"], output_names = ["out"]} {
    %0 = "onnx.Mystery"(%arg0) {strength = 3, onnx.domain = "my"} : (tensor<2xf32>) -> !kiln.unknown loc("mystery")
    %1 = "onnx.Relu"(%0) {onnx.hints = [tensor<2xf32>]} : (!kiln.unknown) -> !kiln.unknown loc("Relu#1")
    return %1 : !kiln.unknown loc("unknown")
  } loc("unknown")
}
