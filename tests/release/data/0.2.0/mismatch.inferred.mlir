module attributes {kiln.stage = "inferred", kiln.opsets = #kiln.dict<{"" = 21}>, kiln.source = {sha256 = "34936989e52e3e64dae63c2c159a9e41f001e7f0dbab31c19669b0faa69f8264", name = "mismatch"}, kiln.signature = {inputs = [{name = "x", kind = "tensor", dtype = 1, dims = [2, 3]}, {name = "y", kind = "tensor", dtype = 1, dims = [2, 4]}], outputs = [{name = "out", kind = "tensor", dtype = 1, dims = [4, "?n2"]}]}} {
  func.func @main_graph(%arg0: tensor<2x3xf32>, %arg1: tensor<2x4xf32>) -> !kiln.poison attributes {input_names = ["x", "y"], output_names = ["out"]} {
    %0 = "onnx.Concat"(%arg0, %arg1) {axis = 0} : (tensor<2x3xf32>, tensor<2x4xf32>) -> !kiln.poison loc("join")
    %1 = "onnx.Relu"(%0) : (!kiln.poison) -> !kiln.poison loc("Relu#1")
    return %1 : !kiln.poison loc("mismatch")
  } loc("mismatch")
}
