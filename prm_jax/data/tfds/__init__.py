"""TensorFlow Datasets, without TensorFlow. Importing `builders` registers ours with TFDS."""
