"""The only code that imports TensorRT. It imports no torch.

What the worker imports needs only numpy and Python 3.8, so that it can run under the Python that owns TensorRT.
"""
