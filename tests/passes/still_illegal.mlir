// RUN: onnxkiln opt %s --passes form-kernels,loops --verify-diagnostics

// No pass objects to what another should have removed. The end of the stage does, with the reason.
func.func @main_graph(%x: tensor<2xf16>) -> tensor<2xf32> {
  // expected-error @+1 {{a kernel cannot hold f16}}
  %0 = "kiln.map"(%x) {fn = "cast", to = f32} : (tensor<2xf16>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
