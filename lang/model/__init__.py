"""The front end for int8 neural networks in `.tflite` files. `front_end` is the list of its passes."""
