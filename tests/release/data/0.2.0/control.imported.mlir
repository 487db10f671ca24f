module attributes {kiln.stage = "imported", kiln.opsets = #kiln.dict<{"" = 21}>, kiln.source = {sha256 = "24635c27e963fdb0b077cc3fbe8e6641a2d74f3cdd00cce30ebcf60d393d5e0e", name = "control"}} {
  func.func @main_graph(%arg0: tensor<2x3xf32>, %arg1: tensor<i1>, %arg2: tensor<i64>) -> (!kiln.unknown, !kiln.unknown) attributes {input_names = ["x", "flip", "n"], output_names = ["last", "steps"]} {
    %0 = "onnx.If"(%arg1) ({
      %1 = "onnx.Neg"(%arg0) {onnx.hints = [tensor<2x3xf32>]} : (tensor<2x3xf32>) -> !kiln.unknown loc(callsite(callsite("Neg#0" at "then_branch") at "If#0"))
      "onnx.Yield"(%1) : (!kiln.unknown) -> () loc(callsite(callsite("If#0" at "then_branch") at "If#0"))
    }, {
      %2 = "onnx.Abs"(%arg0) {onnx.hints = [tensor<2x3xf32>]} : (tensor<2x3xf32>) -> !kiln.unknown loc(callsite(callsite("Abs#0" at "else_branch") at "If#0"))
      "onnx.Yield"(%2) : (!kiln.unknown) -> () loc(callsite(callsite("If#0" at "else_branch") at "If#0"))
    }) {onnx.regions = ["then_branch", "else_branch"]} : (tensor<i1>) -> !kiln.unknown loc("If#0")
    %3 = "onnx.NoValue"() : () -> none loc("Loop#1"("Loop"))
    %4:2 = "onnx.Loop"(%arg2, %3, %0) ({
    ^bb0(%arg3: tensor<i64>, %arg4: tensor<i1>, %arg5: tensor<2x3xf32>):
      %5 = "onnx.Identity"(%arg4) {onnx.hints = [tensor<i1>]} : (tensor<i1>) -> !kiln.unknown loc(callsite(callsite("Identity#0" at "body") at "Loop#1"))
      %6 = "onnx.Add"(%arg5, %arg5) {onnx.hints = [tensor<2x3xf32>]} : (tensor<2x3xf32>, tensor<2x3xf32>) -> !kiln.unknown loc(callsite(callsite("Add#1" at "body") at "Loop#1"))
      %7 = "onnx.Identity"(%arg5) {onnx.hints = [tensor<2x3xf32>]} : (tensor<2x3xf32>) -> !kiln.unknown loc(callsite(callsite("Identity#2" at "body") at "Loop#1"))
      "onnx.Yield"(%5, %6, %7) : (!kiln.unknown, !kiln.unknown, !kiln.unknown) -> () loc(callsite(callsite("Loop#1" at "body") at "Loop#1"))
    }) {onnx.regions = ["body"], onnx.hints = [tensor<2x3xf32>, tensor<?x2x3xf32>]} : (tensor<i64>, none, !kiln.unknown) -> (!kiln.unknown, !kiln.unknown) loc("Loop#1")
    return %4#0, %4#1 : !kiln.unknown, !kiln.unknown loc("control")
  } loc("control")
}
