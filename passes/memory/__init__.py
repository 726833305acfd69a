"""The passes that place tiles in shared memory, and put barriers between the threads that share them."""
