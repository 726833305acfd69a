"""The last passes, which turn indices into the offsets that C and CUDA need."""
