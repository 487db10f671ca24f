// RUN: onnxkiln opt %s --passes loops --target x86-64-v3 --split-input-file --verify-diagnostics | filecheck %s

// The lowering does as it is told.
// CHECK: "kiln.launch"(%c2, {{.*}}{callee = "contract_0"}
// CHECK: func.func @gemm_f32_3x8(
func.func @obeyed(%x: tensor<9x4xf32>, %w: tensor<1x4x16xf32>) -> tensor<9x16xf32> {
  %0 = "kiln.kernel"(%x, %w) ({
  ^bb0(%a: tensor<9x4xf32>, %b: tensor<1x4x16xf32>):
    %1 = "kiln.contract"(%a, %b) {form = "f32", batch = 0, rows = 1, columns = 16} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
    "kiln.yield"(%1) : (tensor<9x16xf32>) -> ()
  }) {tasks = 2, schedules = {"x86-64-v3" = {microkernel = "f32", tile_rows = 3, tile_vectors = 1, depth = 2, span = 1, block_rows = 6, epilogue_lanes = 8}}} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
  return %0 : tensor<9x16xf32>
}

// -----

func.func @another_form(%x: tensor<9x4xf32>, %w: tensor<1x4x16xf32>) -> tensor<9x16xf32> {
  // expected-error @+1 {{on x86-64-v3, the micro-kernel must be one of f32_fma, f32}}
  %0 = "kiln.kernel"(%x, %w) ({
  ^bb0(%a: tensor<9x4xf32>, %b: tensor<1x4x16xf32>):
    %1 = "kiln.contract"(%a, %b) {form = "f32", batch = 0, rows = 1, columns = 16} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
    "kiln.yield"(%1) : (tensor<9x16xf32>) -> ()
  }) {tasks = 2, schedules = {"x86-64-v3" = {microkernel = "u8_i8", tile_rows = 3, tile_vectors = 1, depth = 2, span = 1, block_rows = 6, epilogue_lanes = 8}}} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
  return %0 : tensor<9x16xf32>
}

// -----

// CHECK: {callee = "contract_0"}
// CHECK-NOT: func.call
// CHECK-COUNT-3: math.fma
func.func @tiles_of_its_own(%x: tensor<9x4xf32>, %w: tensor<1x4x16xf32>) -> tensor<9x16xf32> {
  %0 = "kiln.kernel"(%x, %w) ({
  ^bb0(%a: tensor<9x4xf32>, %b: tensor<1x4x16xf32>):
    %1 = "kiln.contract"(%a, %b) {form = "f32", batch = 0, rows = 1, columns = 16} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
    "kiln.yield"(%1) : (tensor<9x16xf32>) -> ()
  }) {tasks = 2, schedules = {"x86-64-v3" = {microkernel = "f32", tile_rows = 3, tile_vectors = 1, depth = 2, span = 1, block_rows = 6, epilogue_lanes = 8, inline_axes = 1}}} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
  return %0 : tensor<9x16xf32>
}

// -----

func.func @too_many_axes(%x: tensor<9x4xf32>, %w: tensor<1x4x16xf32>) -> tensor<9x16xf32> {
  // expected-error @+1 {{`inline_axes` must be 1 to 1}}
  %0 = "kiln.kernel"(%x, %w) ({
  ^bb0(%a: tensor<9x4xf32>, %b: tensor<1x4x16xf32>):
    %1 = "kiln.contract"(%a, %b) {form = "f32", batch = 0, rows = 1, columns = 16} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
    "kiln.yield"(%1) : (tensor<9x16xf32>) -> ()
  }) {tasks = 2, schedules = {"x86-64-v3" = {microkernel = "f32", tile_rows = 3, tile_vectors = 1, depth = 2, span = 1, block_rows = 6, epilogue_lanes = 8, inline_axes = 2}}} : (tensor<9x4xf32>, tensor<1x4x16xf32>) -> tensor<9x16xf32>
  return %0 : tensor<9x16xf32>
}

// -----

func.func @an_axis_twice(%x: tensor<9x4xf32>) -> tensor<9x4xf32> {
  // expected-error @+1 {{the loops must name axes of [9, 4], none twice}}
  %0 = "kiln.kernel"(%x) ({
  ^bb0(%a: tensor<9x4xf32>):
    %1 = "kiln.map"(%a) {fn = "neg"} : (tensor<9x4xf32>) -> tensor<9x4xf32>
    "kiln.yield"(%1) : (tensor<9x4xf32>) -> ()
  }) {tasks = 1, schedules = {"x86-64-v3" = {loops = [[0], [0, 1]], transposed = [], lanes = 8}}} : (tensor<9x4xf32>) -> tensor<9x4xf32>
  return %0 : tensor<9x4xf32>
}
