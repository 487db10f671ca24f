module attributes {kiln.stage = "imported", kiln.opsets = #kiln.dict<{"" = 21}>, kiln.source = {sha256 = "34936989e52e3e64dae63c2c159a9e41f001e7f0dbab31c19669b0faa69f8264", name = "mismatch"}} {
  func.func @main_graph(%arg0: tensor<2x3xf32>, %arg1: tensor<2x4xf32>) -> !kiln.unknown attributes {input_names = ["x", "y"], output_names = ["out"]} {
    %0 = "onnx.Concat"(%arg0, %arg1) {axis = 0} : (tensor<2x3xf32>, tensor<2x4xf32>) -> !kiln.unknown loc("join")
    %1 = "onnx.Relu"(%0) {onnx.hints = [tensor<4x3xf32>]} : (!kiln.unknown) -> !kiln.unknown loc("Relu#1")
    return %1 : !kiln.unknown loc("mismatch")
  } loc("mismatch")
}
