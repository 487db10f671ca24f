module attributes {kiln.stage = "inferred", kiln.opsets = #kiln.dict<{"" = 21}>, kiln.source = {sha256 = "1aabd181f743858fa82618602a2d811dec004e92faccb9a13f7d47c487b87be7", name = "sequences"}, kiln.signature = {inputs = [{name = "rows", kind = "sequence", dtype = 1, dims = [3]}], outputs = [{name = "table", kind = "tensor", dtype = 1, dims = ["?n1 + 1", 3]}, {name = "more", kind = "sequence", dtype = 1, dims = [3]}, {name = "count", kind = "tensor", dtype = 7, dims = []}]}} {
  func.func @main_graph(%arg0: !onnx.Seq<tensor<3xf32>>) -> (tensor<?x3xf32, #kiln.dims<"n1 + 1", 3>>, !onnx.Seq<tensor<3xf32>>, tensor<i64>) attributes {input_names = ["rows"], output_names = ["table", "more", "count"]} {
    %0 = "onnx.Constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64> loc("zero")
    %1 = "onnx.SequenceAt"(%arg0, %0) : (!onnx.Seq<tensor<3xf32>>, tensor<i64>) -> tensor<3xf32> loc("SequenceAt#0")
    %2 = "onnx.Neg"(%1) : (tensor<3xf32>) -> tensor<3xf32> loc("Neg#1")
    %3 = "onnx.SequenceInsert"(%arg0, %2) : (!onnx.Seq<tensor<3xf32>>, tensor<3xf32>) -> !onnx.Seq<tensor<3xf32>> loc("SequenceInsert#2")
    %4 = "onnx.ConcatFromSequence"(%3) {axis = 0, new_axis = 1} : (!onnx.Seq<tensor<3xf32>>) -> tensor<?x3xf32, #kiln.dims<"n1 + 1", 3>> loc("ConcatFromSequence#3")
    %5 = "onnx.SequenceLength"(%3) : (!onnx.Seq<tensor<3xf32>>) -> tensor<i64> loc("SequenceLength#4")
    return %4, %3, %5 : tensor<?x3xf32, #kiln.dims<"n1 + 1", 3>>, !onnx.Seq<tensor<3xf32>>, tensor<i64> loc("sequences")
  } loc("sequences")
}
