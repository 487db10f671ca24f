"""The onnxkiln service: storage, jobs, HTTP interface, web page and command line."""
