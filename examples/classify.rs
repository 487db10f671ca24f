// Runs classifier.onnxtxt's library. docs/reference/c.md says how to build this.

use std::ffi::{c_void, CStr};
use std::os::raw::c_char;

type Handle = *mut c_void;
const ONNX_TYPE_FLOAT: i32 = 1;

extern "C" {
    fn omTensorCreate(data: *const f32, shape: *const i64, rank: i64, dtype: i32) -> Handle;
    fn omTensorGetDataPtr(tensor: Handle) -> *const f32;
    fn omTensorGetNumElems(tensor: Handle) -> i64;
    fn omTensorListCreate(tensors: *const Handle, count: i64) -> Handle;
    fn omTensorListGetOmtByIndex(list: Handle, index: i64) -> Handle;
    fn omTensorListDestroy(list: Handle);
    fn run_main_graph(inputs: Handle) -> Handle;
    fn kiln_last_error() -> *const c_char;
}

fn classify(points: &[[f32; 2]]) -> Result<Vec<f32>, String> {
    let shape = [points.len() as i64, 2];
    unsafe {
        let input = omTensorCreate(points.as_ptr().cast(), shape.as_ptr(), 2, ONNX_TYPE_FLOAT);
        let inputs = omTensorListCreate(&input, 1);
        let outputs = run_main_graph(inputs);
        omTensorListDestroy(inputs);
        if outputs.is_null() {
            return Err(CStr::from_ptr(kiln_last_error()).to_string_lossy().into());
        }
        let output = omTensorListGetOmtByIndex(outputs, 0);
        let count = omTensorGetNumElems(output) as usize;
        let values = std::slice::from_raw_parts(omTensorGetDataPtr(output), count).to_vec();
        omTensorListDestroy(outputs);
        Ok(values)
    }
}

fn main() -> Result<(), String> {
    println!("{:?}", classify(&[[0.0, 0.0], [0.2, -0.3], [2.0, 1.0]])?);
    Ok(())
}
