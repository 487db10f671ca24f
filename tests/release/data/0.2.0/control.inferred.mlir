module attributes {kiln.stage = "inferred", kiln.opsets = #kiln.dict<{"" = 21}>, kiln.source = {sha256 = "24635c27e963fdb0b077cc3fbe8e6641a2d74f3cdd00cce30ebcf60d393d5e0e", name = "control"}, kiln.signature = {inputs = [{name = "x", kind = "tensor", dtype = 1, dims = [2, 3]}, {name = "flip", kind = "tensor", dtype = 9, dims = []}, {name = "n", kind = "tensor", dtype = 7, dims = []}], outputs = [{name = "last", kind = "tensor", dtype = 1, dims = [2, 3]}, {name = "steps", kind = "tensor", dtype = 1, dims = ["?n2", 2, 3]}]}} {
  func.func @main_graph(%arg0: tensor<2x3xf32>, %arg1: tensor<i1>, %arg2: tensor<i64>) -> (tensor<2x3xf32>, tensor<?x2x3xf32, #kiln.dims<"n2", 2, 3>>) attributes {input_names = ["x", "flip", "n"], output_names = ["last", "steps"]} {
    %0 = "onnx.If"(%arg1) ({
      %1 = "onnx.Neg"(%arg0) : (tensor<2x3xf32>) -> tensor<2x3xf32> loc(callsite(callsite("Neg#0" at "then_branch") at "If#0"))
      "onnx.Yield"(%1) : (tensor<2x3xf32>) -> () loc(callsite(callsite("If#0" at "then_branch") at "If#0"))
    }, {
      %2 = "onnx.Abs"(%arg0) : (tensor<2x3xf32>) -> tensor<2x3xf32> loc(callsite(callsite("Abs#0" at "else_branch") at "If#0"))
      "onnx.Yield"(%2) : (tensor<2x3xf32>) -> () loc(callsite(callsite("If#0" at "else_branch") at "If#0"))
    }) {onnx.regions = ["then_branch", "else_branch"]} : (tensor<i1>) -> tensor<2x3xf32> loc("If#0")
    %3 = "onnx.NoValue"() : () -> none loc("Loop#1"("Loop"))
    %4:2 = "onnx.Loop"(%arg2, %3, %0) ({
    ^bb0(%arg3: tensor<i64>, %arg4: tensor<i1>, %arg5: tensor<2x3xf32>):
      %5 = "onnx.Identity"(%arg4) : (tensor<i1>) -> tensor<i1> loc(callsite(callsite("Identity#0" at "body") at "Loop#1"))
      %6 = "onnx.Add"(%arg5, %arg5) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32> loc(callsite(callsite("Add#1" at "body") at "Loop#1"))
      %7 = "onnx.Identity"(%arg5) : (tensor<2x3xf32>) -> tensor<2x3xf32> loc(callsite(callsite("Identity#2" at "body") at "Loop#1"))
      "onnx.Yield"(%5, %6, %7) : (tensor<i1>, tensor<2x3xf32>, tensor<2x3xf32>) -> () loc(callsite(callsite("Loop#1" at "body") at "Loop#1"))
    }) {onnx.regions = ["body"]} : (tensor<i64>, none, tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<?x2x3xf32, #kiln.dims<"n2", 2, 3>>) loc("Loop#1")
    return %4#0, %4#1 : tensor<2x3xf32>, tensor<?x2x3xf32, #kiln.dims<"n2", 2, 3>> loc("control")
  } loc("control")
}
