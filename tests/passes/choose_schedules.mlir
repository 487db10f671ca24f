// RUN: onnxkiln opt %s --passes fused --target x86-64 --elide --split-input-file | filecheck %s

// A CPU gets a schedule of its own only where its code would differ.
// CHECK-LABEL: @product
// CHECK: }) {tasks = 64, schedules = {
// CHECK-SAME: "x86-64-v3" = {microkernel = "f32_fma", tile_rows = 6, tile_vectors = 2, depth = 1024, span = 1, block_rows = 168, epilogue_lanes = 16},
// CHECK-SAME: "x86-64-v4" = {microkernel = "f32_fma", tile_rows = 6, tile_vectors = 4, depth = 512, span = 1, block_rows = 288, epilogue_lanes = 64}}}
func.func @product(%x: tensor<128x384xf32>) -> tensor<*xf32> {
  %w = "kiln.constant"() {value = dense<0.5> : tensor<384x1536xf32>} : () -> tensor<384x1536xf32>
  %0 = "kiln.matmul"(%x, %w) : (tensor<128x384xf32>, tensor<384x1536xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: @bytes
// CHECK: "x86-64-v3" = {microkernel = "u8_i8_pmaddubsw"
// CHECK-SAME: "x86-64-v3+avxvnni" = {microkernel = "u8_i8_vnni"
// CHECK-SAME: "x86-64-v4" = {microkernel = "u8_i8_pmaddubsw"
// CHECK-SAME: "x86-64-v4+avx512vnni" = {microkernel = "u8_i8_vnni"
// CHECK-NOT: avx512bf16
func.func @bytes(%x: tensor<128x64xui8>) -> tensor<*xi32> {
  %w = "kiln.constant"() {value = dense<3> : tensor<64x64xi8>} : () -> tensor<64x64xi8>
  %0 = "kiln.matmul"(%x, %w) : (tensor<128x64xui8>, tensor<64x64xi8>) -> tensor<*xi32>
  return %0 : tensor<*xi32>
}

// -----

// CHECK-LABEL: @transpose
// CHECK: "x86-64-v3" = {loops = {{\[\[0\], \[1\]\]}}, transposed = [0], lanes = 8}
func.func @transpose(%x: tensor<100x200xf32>) -> tensor<*xf32> {
  %0 = "kiln.transpose"(%x) {perm = [1, 0]} : (tensor<100x200xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// Vectors run along a row, and the exponentials are kept for the last pass.
// CHECK-LABEL: @main_graph
// CHECK: "x86-64-v3" = {loops = {{\[\[0\], \[1\]\]}}, lanes = 32, jam = 1, unroll = 0, saves = true}
func.func @main_graph(%x: tensor<100x200xf32>) -> tensor<*xf32> {
  %0 = "onnx.Softmax"(%x) : (tensor<100x200xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
