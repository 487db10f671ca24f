module attributes {kiln.stage = "imported", kiln.opsets = #kiln.dict<{"" = 21}>, kiln.source = {sha256 = "1aabd181f743858fa82618602a2d811dec004e92faccb9a13f7d47c487b87be7", name = "sequences"}} {
  func.func @main_graph(%arg0: !onnx.Seq<tensor<3xf32>>) -> (!kiln.unknown, !kiln.unknown, !kiln.unknown) attributes {input_names = ["rows"], output_names = ["table", "more", "count"]} {
    %0 = "onnx.Constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64> loc("zero")
    %1 = "onnx.SequenceAt"(%arg0, %0) : (!onnx.Seq<tensor<3xf32>>, tensor<i64>) -> !kiln.unknown loc("SequenceAt#0")
    %2 = "onnx.Neg"(%1) : (!kiln.unknown) -> !kiln.unknown loc("Neg#1")
    %3 = "onnx.SequenceInsert"(%arg0, %2) {onnx.hints = [!onnx.Seq<tensor<3xf32>>]} : (!onnx.Seq<tensor<3xf32>>, !kiln.unknown) -> !kiln.unknown loc("SequenceInsert#2")
    %4 = "onnx.ConcatFromSequence"(%3) {axis = 0, new_axis = 1, onnx.hints = [tensor<?x3xf32>]} : (!kiln.unknown) -> !kiln.unknown loc("ConcatFromSequence#3")
    %5 = "onnx.SequenceLength"(%3) {onnx.hints = [tensor<i64>]} : (!kiln.unknown) -> !kiln.unknown loc("SequenceLength#4")
    return %4, %3, %5 : !kiln.unknown, !kiln.unknown, !kiln.unknown loc("sequences")
  } loc("sequences")
}
