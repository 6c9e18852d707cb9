"""Other people's models come in here: they are loaded, put behind one interface, and run on rows.

torch, ONNX Runtime and MLflow are imported only for a model that needs them.
"""
