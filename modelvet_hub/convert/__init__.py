"""Converting a PyTorch checkpoint to safetensors, without torch and without unpickling it.

`values` follows a pickle's opcodes to the tensors that it describes, and `checkpoint` finds that
pickle in a file. `writer` lays the tensors out as safetensors, and `gathering` puts the elements
of a strided view in order. `index` rewrites the index of a sharded model. The names of the results
are in model/converted_names.py, and the gate's step is gate/converting.py.
"""
