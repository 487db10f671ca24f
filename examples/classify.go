// Runs classifier.onnxtxt's library. docs/reference/c.md says how to build this.
package main

// #cgo LDFLAGS: -L${SRCDIR} -l:model.so -Wl,-rpath,$ORIGIN
// #include "model.h"
import "C"
import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

func floats(tensor *C.OMTensor) []float32 {
	return unsafe.Slice((*float32)(C.omTensorGetDataPtr(tensor)), C.omTensorGetNumElems(tensor))
}

func classify(points []float32) ([]float32, error) {
	runtime.LockOSThread() // an error's message belongs to the thread
	defer runtime.UnlockOSThread()
	shape := []C.int64_t{C.int64_t(len(points) / 2), 2}
	input := C.omTensorCreateEmpty(&shape[0], 2, C.ONNX_TYPE_FLOAT) // C may not keep Go's memory
	copy(floats(input), points)
	inputs := C.omTensorListCreate(&input, 1)
	defer C.omTensorListDestroy(inputs)
	outputs := C.run_main_graph(inputs)
	if outputs == nil {
		return nil, errors.New(C.GoString(C.kiln_last_error()))
	}
	defer C.omTensorListDestroy(outputs)
	return append([]float32{}, floats(C.omTensorListGetOmtByIndex(outputs, 0))...), nil
}

func main() {
	probabilities, err := classify([]float32{0, 0, 0.2, -0.3, 2, 1})
	if err != nil {
		panic(err)
	}
	fmt.Println(probabilities)
}
