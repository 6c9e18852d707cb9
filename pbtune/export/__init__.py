"""A certified network as one ONNX file. Only `onnx_export` reads a bound row, once the file's graph is final."""
