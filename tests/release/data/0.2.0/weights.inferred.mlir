module attributes {kiln.stage = "inferred", kiln.opsets = #kiln.dict<{"" = 21}>, kiln.source = {sha256 = "de64fbbd71c8be5391d6fae57437f70c2aa366fc400f729c6b3faeea5a5a6c30", name = "weights"}, kiln.signature = {inputs = [{name = "x", kind = "tensor", dtype = 1, dims = ["batch", 3]}], outputs = [{name = "y", kind = "tensor", dtype = 1, dims = ["batch", 2]}, {name = "half", kind = "tensor", dtype = 10, dims = ["batch", 2]}]}} {
  func.func @main_graph(%arg0: tensor<?x3xf32, #kiln.dims<"batch", 3>>) -> (tensor<?x2xf32, #kiln.dims<"batch", 2>>, tensor<?x2xf16, #kiln.dims<"batch", 2>>) attributes {input_names = ["x"], output_names = ["y", "half"]} {
    %0 = "onnx.Constant"() {value = dense<[[0.5, -1.0], [2.0, 0.25], [-3.0, 1.5]]> : tensor<3x2xf32>} : () -> tensor<3x2xf32> loc("w")
    %1 = "onnx.Constant"() {value = dense<[1.0, -1.0]> : tensor<2xf32>} : () -> tensor<2xf32> loc("b")
    %2 = "onnx.Constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32> loc("scale")
    %3 = "onnx.Constant"() {value = dense<1> : tensor<1xi64>} : () -> tensor<1xi64> loc("one")
    %4 = "onnx.Constant"() {value = dense<9223372036854775807> : tensor<1xi64>} : () -> tensor<1xi64> loc("end")
    %5 = "onnx.Gemm"(%arg0, %0, %1) : (tensor<?x3xf32, #kiln.dims<"batch", 3>>, tensor<3x2xf32>, tensor<2xf32>) -> tensor<?x2xf32, #kiln.dims<"batch", 2>> loc("Gemm#0")
    %6 = "onnx.Relu"(%5) : (tensor<?x2xf32, #kiln.dims<"batch", 2>>) -> tensor<?x2xf32, #kiln.dims<"batch", 2>> loc("Relu#1")
    %7 = "onnx.Slice"(%arg0, %3, %4, %3) : (tensor<?x3xf32, #kiln.dims<"batch", 3>>, tensor<1xi64>, tensor<1xi64>, tensor<1xi64>) -> tensor<?x2xf32, #kiln.dims<"batch", 2>> loc("Slice#2")
    %8 = "onnx.Mul"(%7, %2) : (tensor<?x2xf32, #kiln.dims<"batch", 2>>, tensor<f32>) -> tensor<?x2xf32, #kiln.dims<"batch", 2>> loc("Mul#3")
    %9 = "onnx.Cast"(%8) {to = 10} : (tensor<?x2xf32, #kiln.dims<"batch", 2>>) -> tensor<?x2xf16, #kiln.dims<"batch", 2>> loc("Cast#4")
    return %6, %9 : tensor<?x2xf32, #kiln.dims<"batch", 2>>, tensor<?x2xf16, #kiln.dims<"batch", 2>> loc("weights")
  } loc("weights")
}
